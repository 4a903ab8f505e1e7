"""The `torch` loader: threads decode the coming steps' crops into pinned tensors.

It reads every format. Threads need no shared memory, start at once and die with the process.
"""

import itertools
import math
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ganfuse.engine.data import batches
from ganfuse.engine.data.examples import Examples
from ganfuse.engine.data.geometry import Geometry
from ganfuse.engine.data.scratch import Scratch
from ganfuse.engine.data.threads import in_threads
from ganfuse.engine.images import read_plain
from ganfuse.engine.sampling import Sampler

# How many steps the threads work ahead of the host, and the host ahead of the device.
_STEPS_AHEAD = 3
_STEPS_DRAWN = 64


class Job(NamedTuple):
    """One crop, and the arrays to write it to, by layer."""

    pair: int
    top: int
    left: int
    out: dict[int, np.ndarray]

    def write(self, layer: int, pixels: np.ndarray) -> None:
        """Cut the crop from a layer's whole image."""
        height, width = self.out[layer].shape[:2]
        self.out[layer][:] = pixels[self.top : self.top + height, self.left : self.left + width]


class Step(NamedTuple):
    """One step's crops on the host, by layer, and what `fetch` returned for each example."""

    crops: dict[int, Tensor]
    fetched: list[Any]


class StreamedSource:
    """Each step's crops are copied, unmirrored, into fixed buffers on the device.

    `plain` marks the layers that any 8-bit decoder gives as they are needed.
    """

    def __init__(
        self, examples: Examples, geometry: Geometry, device: torch.device, plain: Sequence[bool]
    ) -> None:
        self.examples, self.geometry, self.device = examples, geometry, device
        self.count = geometry.count
        self.assemble = batches.Assembler(examples, geometry.size, device)
        self.origins = examples.pairing.origins(examples.pairs[0])
        self.plain = [layer for layer, marked in enumerate(plain) if marked]
        self.others = [layer for layer, marked in enumerate(plain) if not marked]
        # The layers that the threads decode.
        self.on_host = list(range(len(examples.stored)))
        self.scratch = Scratch(examples, geometry)
        self._buffers: dict[int, list[Tensor]] = {}

    def plan(self, index: np.ndarray, keys: np.ndarray) -> np.ndarray:
        flip = self.geometry.windows(index, keys)[-1]
        height, width = self.geometry.size
        return batches.window_rows(np.arange(index.shape[-1]) * height * width, width, flip, width)

    def batch(self, rows: Tensor) -> tuple[Tensor, ...]:
        return self.assemble([buffer.flatten(0, 2) for buffer in self.buffers(len(rows))], rows)

    def stream(self, sampler: Sampler, first_step: int) -> Generator[None, None, None]:
        buffers = self.buffers(len(sampler.places))
        copies: deque[torch.cuda.Event] = deque()
        with closing(self.deliver(self._steps(sampler, first_step), buffers)) as steps:
            for step in steps:
                for layer, crops in step.crops.items():
                    buffers[layer].copy_(crops, non_blocking=True)
                if self.device.type == "cuda":
                    # Pinned memory is held until its copy has run, so the host may not race ahead.
                    copies.append(torch.cuda.current_stream(self.device).record_event())
                    if len(copies) > _STEPS_AHEAD:
                        copies.popleft().synchronize()
                yield

    def buffers(self, places: int) -> list[Tensor]:
        """Each layer's N×H×W×C buffer on the device."""
        if places not in self._buffers:
            shape = (places, *self.geometry.size)
            made = [batches.empty(shape, side, device=self.device) for side in self.examples.stored]
            for buffer in made:
                buffer.view(torch.uint8).zero_()
            self._buffers[places] = made
        return self._buffers[places]

    def fetch(self, job: Job) -> Any:
        """In a thread: write one example's crops."""
        if self.scratch.in_use or not self.plain:
            for layer, pixels in enumerate(self.scratch.prepared(job.pair)):
                job.write(layer, pixels)
            return
        self.fetch_others(job)
        paths, decoded = self.examples.pairs[job.pair].images, {}
        for layer in self.plain:
            file, channels = self.origins[layer], job.out[layer].shape[2]
            if (file, channels) not in decoded:
                decoded[file, channels] = read_plain(paths[file], channels)
            pixels = decoded[file, channels]
            if self.origins.count(file) == 2:
                pixels = self.examples.pairing.half(pixels, layer)
            job.write(layer, batches.resized(pixels, self.geometry.load))

    def fetch_others(self, job: Job) -> None:
        """Write the crops of the layers that are not plain."""
        if self.others:
            for layer, pixels in self.examples.some_layers(job.pair, self.others).items():
                side = self.examples.stored[layer]
                job.write(layer, batches.prepare_layer(side, pixels, self.geometry))

    def deliver(
        self, steps: Generator[Step, None, None], buffers: list[Tensor]
    ) -> Generator[Step, None, None]:
        """A subclass fills the buffers of the other layers here."""
        return steps

    def _steps(self, sampler: Sampler, first_step: int) -> Generator[Step, None, None]:
        places = len(sampler.places)
        shape, pinned = (places, *self.geometry.size), self.device.type == "cuda"
        under_way: deque[dict[int, Tensor]] = deque()

        def jobs() -> Iterator[Job]:
            drawn = math.ceil(_STEPS_DRAWN / places)
            for start in itertools.count(first_step, drawn):
                for windows in np.stack(self.geometry.windows(*sampler.draw(start, drawn))[:3], 2):
                    crops = {
                        layer: batches.empty(shape, self.examples.stored[layer], pin_memory=pinned)
                        for layer in self.on_host
                    }
                    under_way.append(crops)
                    arrays = {layer: tensor.numpy() for layer, tensor in crops.items()}
                    for place, (pair, top, left) in enumerate(windows.tolist()):
                        yield Job(pair, top, left, {k: a[place] for k, a in arrays.items()})

        with closing(in_threads(self.fetch, jobs(), _STEPS_AHEAD * places)) as results:
            while True:
                fetched = list(itertools.islice(results, places))
                yield Step(under_way.popleft(), fetched)
