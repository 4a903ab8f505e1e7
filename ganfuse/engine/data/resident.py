"""The loader for data that fits on the device: decoded once, and cropped inside the step."""

import numpy as np
import torch
from torch import Tensor

from ganfuse.engine.data import batches
from ganfuse.engine.data.examples import Examples
from ganfuse.engine.data.geometry import Geometry
from ganfuse.engine.data.threads import in_threads
from ganfuse.engine.images import Picture
from ganfuse.engine.sampling import Sampler


class ResidentSource:
    """All images of a layer lie end to end in one tensor, so they may differ in size."""

    def __init__(
        self,
        examples: Examples,
        geometry: Geometry,
        device: torch.device,
        decoded: dict[int, list[Picture]],
    ) -> None:
        self.geometry, self.count = geometry, geometry.count
        self.assemble = batches.Assembler(examples, geometry.size, device)
        self.starts = np.r_[0, geometry.loaded().prod(1).cumsum()]
        total = int(self.starts[-1])
        self.pixels = [batches.empty((total,), side, device=device) for side in examples.stored]

        def load(pair: int) -> None:
            layers = batches.prepare(examples, geometry, pair, decoded.pop(pair, None))
            for pixels, layer in zip(self.pixels, layers, strict=True):
                place = pixels[self.starts[pair] : self.starts[pair + 1]]
                flat = np.require(layer, requirements=["C", "W"]).reshape(place.shape)
                if place.is_cuda:
                    place.copy_(torch.from_numpy(flat))
                else:
                    # torch's own copy would start a team of threads inside each of ours.
                    place.numpy()[:] = flat

        for _ in in_threads(load, range(len(examples))):
            pass

    def plan(self, index: np.ndarray, keys: np.ndarray) -> np.ndarray:
        pair, top, left, flip = self.geometry.windows(index, keys)
        stride = self.geometry.loaded(pair)[..., 1]
        first = self.starts[pair] + top * stride + left
        return batches.window_rows(first, stride, flip, self.geometry.size[1])

    def batch(self, rows: Tensor) -> tuple[Tensor, ...]:
        return self.assemble(self.pixels, rows)

    def stream(self, sampler: Sampler, first_step: int) -> None:
        return None
