"""A generator on the fused kernels, for long runs of inference on a GPU."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn

from ganfuse.kernels.graphs import capturing
from ganfuse.kernels.launch import why_no_triton
from ganfuse.kernels.runtime import Runtime
from ganfuse.kernels.weights import Weights

# Each graph keeps its activations, so only this many shapes are kept.
_MOST_GRAPHS = 4


def accelerate(generator: nn.Module) -> nn.Module:
    """The same generator in float16, with one CUDA graph for each input shape.

    A new shape costs seconds of tuning the first time that this machine meets it.
    """
    return _Accelerated(generator)


class _Accelerated(nn.Module):
    def __init__(self, generator: nn.Module) -> None:
        super().__init__()
        device = next(generator.parameters()).device
        self.runtime = Runtime(device, torch.float16, triton=not why_no_triton())
        self.net = copy.deepcopy(generator).eval().requires_grad_(False)
        Weights(self.net, self.runtime)
        self._replays: dict[tuple[torch.Size, ...], Callable[[list[Tensor]], Tensor]] = {}

    @torch.no_grad()
    def forward(self, x: Tensor, keys: Tensor | None = None) -> Tensor:
        inputs = [x] if keys is None else [x, keys]
        shapes = tuple(tensor.shape for tensor in inputs)
        if shapes not in self._replays:
            if len(self._replays) == _MOST_GRAPHS:
                del self._replays[next(iter(self._replays))]
            self._replays[shapes] = self._capture([tensor.clone() for tensor in inputs])
        return self._replays[shapes](inputs)

    def _capture(self, fixed: list[Tensor]) -> Callable[[list[Tensor]], Tensor]:
        with self.runtime.active():
            self.runtime.prepare(lambda: self.net(*fixed))
            self.net(*fixed)
            with capturing() as graph:
                out = self.net(*fixed)

        def replay(inputs: list[Tensor]) -> Tensor:
            for buffer, tensor in zip(fixed, inputs, strict=True):
                buffer.copy_(tensor)
            graph.replay()
            return out.clone()

        return replay
