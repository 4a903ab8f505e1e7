"""The tail of `tail.py` on a CPU, for bf16 maps in one part. It makes no float32 copy of them.

It takes one group of images at a time, which stays in the cache from one operator to the next. A
group's norm is torch's batch norm, whose channels-last kernels are many times faster than those of
its group norm. They keep running totals in float32, which would be too coarse for float32 maps.
"""

import torch
from torch import Tensor

from ganfuse.kernels.block import EPSILON
from ganfuse.kernels.norm_torch import activate
from ganfuse.kernels.tail import Form, Gradients, Saved, Tail

aten = torch.ops.aten


def suits(form: Form, dtype: torch.dtype) -> bool:
    """Whether it can run this tail. Maps so small that the calls would outlast them are left."""
    _, height, width, channels = form.shape
    plain = not (form.given or form.dropout or form.exact or form.activation == "tanh")
    large = height * width * channels >= 2**12
    return dtype == torch.bfloat16 and plain and large and form.padded == channels


def forward(parts: Tensor, tail: Tail) -> Saved:
    """Write `tail.out` and `tail.skip`."""
    (z,), form, moments = parts, tail.form, []
    for group in _groups(form):
        h = z[group]
        if form.group:
            h, *pair = aten.native_batch_norm(
                h.movedim(3, 1), tail.scale, tail.shift, None, None, True, 0.0, EPSILON
            )
            h = h.movedim(1, 3)
            moments += pair
        elif tail.shift is not None:
            h = h + tail.shift.to(h.dtype)
        activate(h, form, tail.out[group])
        if tail.skip is not None:
            torch.clamp_min(tail.out[group], 0, out=tail.skip[group])
    if not form.group:
        return Saved()
    statistics = torch.stack(moments).unflatten(0, (-1, 2))
    statistics[:, 1].pow_(-2).sub_(EPSILON).clamp_min_(0)
    return Saved(z, statistics)


def backward(
    grads: Tensor, skip_grads: Tensor | None, saved: Saved, tail: Tail, dtype: torch.dtype
) -> Gradients:
    """`dtype` is that of the result's `z`, and of the gradients given."""
    form, scales, shifts = tail.form, [], []
    z = grads.new_empty(form.shape, dtype=dtype)
    for number, group in enumerate(_groups(form)):
        g, y = grads[0, group], tail.out[group]
        if skip_grads is not None:
            g = aten.threshold_backward(skip_grads[0, group], y, 0).add_(g)
        g = aten.leaky_relu_backward.grad_input(g, y, form.slope, True, grad_input=z[group])
        if saved.z is not None and saved.statistics is not None:
            mean, variance = saved.statistics[number]
            maps = g.movedim(3, 1), saved.z[group].movedim(3, 1)
            through, scale, shift = aten.native_batch_norm_backward(
                *maps, tail.scale, None, None, mean, (variance + EPSILON).rsqrt(),
                True, EPSILON, [True] * 3,
            )  # fmt: skip
            g.copy_(through.movedim(1, 3))
            scales.append(scale)
            shifts.append(shift)
        elif form.shifted:
            shifts.append(g.sum((0, 1, 2)))
    return Gradients(z, *(torch.stack(sums) if sums else None for sums in (scales, shifts)))


def _groups(form: Form) -> list[slice]:
    size = form.group or 1
    return [slice(first, first + size) for first in range(0, form.shape[0], size)]
