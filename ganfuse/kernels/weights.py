"""A net's parameters in one flat buffer, beside a working copy in the runtime's dtype.

Convolution weights lie channels-last. For Triton, a stack's thin ends are padded with zeros to a
multiple of 8 channels, so that a pixel is one 16-byte load. Their gradients are zero, so they stay
zero. Each parameter remains a view of its true shape.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ganfuse.kernels.runtime import Runtime
from ganfuse.kernels.update import State

_ALIGNMENT = 64


@dataclass(eq=False)
class Slot:
    """One parameter's place in the flat buffers.

    An operator reads `low` (or `master`), and in backward hands over the gradient in place of
    returning it to autograd: on `runtime.aside`, after its own last read of the parameter, it
    calls `receive(slot, parts)` with S partial sums, each of `shape`. If `state` is set it may
    instead apply the update itself, and then calls `receive(slot, None)`.
    """

    name: str
    parameter: nn.Parameter
    span: slice
    # The stored shape: padded, and for a convolution with its second axis last.
    shape: tuple[int, ...]
    master: Tensor
    low: Tensor
    runtime: Runtime
    receive: Callable[["Slot", Tensor | None], None]
    state: State | None = None

    def view(self, stored: Tensor) -> Tensor:
        """Show values that are laid out like this slot in the parameter's own shape."""
        stored = stored.view(self.shape)
        logical = stored.permute(0, 3, 1, 2) if stored.ndim == 4 else stored
        return logical[tuple(slice(size) for size in self.parameter.shape)]


def slot_of(parameter: Tensor) -> Slot | None:
    """The parameter's slot, or None while its net is plain torch."""
    return getattr(parameter, "slot", None)


class Weights:
    """Takes over a net and moves it to the runtime's device. Gradients go to `.grad` at first."""

    def __init__(self, net: nn.Module, runtime: Runtime) -> None:
        net.to(runtime.device, runtime.exact)
        padded: dict[Tensor, tuple[int, ...]] = {}
        for module in net.modules():
            if runtime.triton and hasattr(module, "padded_shapes"):
                padded |= module.padded_shapes(8)  # type: ignore[operator]
        places, end = [], 0
        for name, parameter in net.named_parameters():
            shape = padded.get(parameter, tuple(parameter.shape))
            shape = (shape[0], *shape[2:], shape[1]) if len(shape) == 4 else shape
            places.append((name, parameter, slice(end, end + math.prod(shape)), shape))
            end += math.prod(shape) + -math.prod(shape) % _ALIGNMENT
        self.master = torch.zeros(end, dtype=runtime.exact, device=runtime.device)
        self.low = self.master.to(runtime.dtype)
        self.slots = []
        for name, parameter, span, shape in places:
            master, low = self.master[span].view(shape), self.low[span].view(shape)
            slot = Slot(name, parameter, span, shape, master, low, runtime, _keep_gradient)
            parameter.data = slot.view(master).copy_(parameter.data)
            parameter.slot = slot  # type: ignore[attr-defined]
            self.slots.append(slot)
        self.refresh()

    def refresh(self) -> None:
        """Bring the working copy up to date after the parameters were set from outside."""
        self.low.copy_(self.master)


def _keep_gradient(slot: Slot, parts: Tensor | None) -> None:
    assert parts is not None
    slot.parameter.grad = slot.view(parts.sum(0, dtype=slot.master.dtype).contiguous())
