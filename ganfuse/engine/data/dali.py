"""The `dali` loader: NVIDIA DALI decodes, resizes and crops, on the GPU where there is one.

Order and windows come from the sampler and not from DALI's readers, so they are those of the
other loaders. Layers that DALI would not decode exactly, such as label maps, stay with the threads.
"""

from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import torch
from nvidia.dali import fn, pipeline_def, types
from nvidia.dali.plugin.pytorch import feed_ndarray
from torch import Tensor

from ganfuse.engine.data.examples import Examples
from ganfuse.engine.data.geometry import Geometry
from ganfuse.engine.data.streamed import Job, Step, StreamedSource
from ganfuse.engine.data.threads import workers
from ganfuse.engine.images import read_bytes
from ganfuse.errors import GanfuseError


class DaliSource(StreamedSource):
    """DALI takes the plain layers."""

    def __init__(
        self, examples: Examples, geometry: Geometry, device: torch.device, plain: Sequence[bool]
    ) -> None:
        super().__init__(examples, geometry, device, plain)
        self.on_host = self.others
        self.files = sorted({self.origins[layer] for layer in self.plain})

    def fetch(self, job: Job) -> list[np.ndarray]:
        """The crop's corner, and the bytes of each file that DALI decodes."""
        self.fetch_others(job)
        paths = self.examples.pairs[job.pair].images
        encoded = [np.frombuffer(read_bytes(paths[file]), np.uint8) for file in self.files]
        return [np.array([job.top, job.left], np.int32), *encoded]

    def deliver(
        self, steps: Generator[Step, None, None], buffers: list[Tensor]
    ) -> Generator[Step, None, None]:
        fed: deque[Step] = deque()

        def feed() -> Iterator[list[list[np.ndarray]]]:
            for step in steps:
                fed.append(step)
                yield [list(column) for column in zip(*step.fetched, strict=True)]

        on_gpu = self.device.type == "cuda"
        pipeline = self.pipeline(
            feed(), len(buffers[0]), buffers[0].device.index if on_gpu else None
        )
        pipeline.build()
        with closing(steps):
            while True:
                stream = torch.cuda.current_stream(self.device) if on_gpu else None
                try:
                    outputs = pipeline.run()
                except RuntimeError as error:
                    raise GanfuseError(
                        f"DALI failed, and --loader torch avoids it. It said: {error}"
                    ) from error
                for layer, crops in zip(self.plain, outputs, strict=True):
                    feed_ndarray(crops.as_tensor(), buffers[layer], cuda_stream=stream)
                yield fed.popleft()

    def pipeline(self, feed: Iterator[Any], batch_size: int, device_id: Any) -> Any:
        """The one definition, unbuilt. Only the decoder's device differs between CPU and GPU."""
        geometry, examples = self.geometry, self.examples

        @pipeline_def(batch_size=batch_size, num_threads=workers(), device_id=device_id)
        def define() -> tuple[Any, ...]:
            corner, *encoded = fn.external_source(feed, num_outputs=1 + len(self.files))
            decoded, outputs = {}, []
            for layer in self.plain:
                file, grey = self.origins[layer], examples.stored[layer].channels == 1
                if (file, grey) not in decoded:
                    decoded[file, grey] = fn.decoders.image(
                        encoded[self.files.index(file)],
                        device="cpu" if device_id is None else "mixed",
                        output_type=types.DALIImageType.GRAY if grey else types.DALIImageType.RGB,
                        # Interpolated chroma, as libjpeg gives the other loaders.
                        jpeg_fancy_upsampling=True,
                    )
                image: Any = decoded[file, grey]
                if self.origins.count(file) == 2:
                    half = examples.pairing.columns(layer)
                    image = fn.slice(image, rel_start=[half / 2], rel_shape=[0.5], axes=[1])
                if geometry.load is not None:
                    image = fn.resize(
                        image,
                        size=geometry.load,
                        interp_type=types.DALIInterpType.INTERP_CUBIC,
                        antialias=True,
                    )
                outputs.append(fn.slice(image, start=corner, shape=geometry.size, axes=[0, 1]))
            return tuple(outputs)

        return define()
