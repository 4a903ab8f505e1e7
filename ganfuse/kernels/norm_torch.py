"""The tail of `tail.py`, in torch.

This is also the CPU's path in fp32, so it makes few passes over memory and keeps to operators that
are vectorised for channels-last maps, as `var_mean` and `where` are not.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ganfuse.kernels.block import EPSILON
from ganfuse.kernels.parts import total
from ganfuse.kernels.random import dropout
from ganfuse.kernels.tail import Form, Gradients, Saved, Tail

aten = torch.ops.aten


def forward(parts: Tensor, tail: Tail) -> Saved:
    """Write `tail.out` and `tail.skip`."""
    form, saved = tail.form, Saved()
    h = _total(parts)[..., : form.shape[3]]
    if form.group:
        h, saved = _normalise(h.to(parts.dtype), tail)
    elif tail.shift is not None:
        h = h + tail.shift[: form.shape[3]]
    if tail.keys is None and h.dtype == tail.out.dtype:
        activate(h, form, tail.out)
    else:
        h = _exact(h)
        tail.out.copy_(_drop(activate(h, form, torch.empty_like(h)), tail))
    if tail.skip is not None:
        torch.clamp_min(tail.out, 0, out=tail.skip)
    return saved


def backward(
    grads: Tensor, skip_grads: Tensor | None, saved: Saved, tail: Tail, dtype: torch.dtype
) -> Gradients:
    """`dtype` is that of the result's `z`. The activation's slope is read from `tail.out`."""
    form, y = tail.form, tail.out
    g = _exact(_total(grads))
    if skip_grads is not None:
        g = g + aten.threshold_backward(_total(skip_grads), y, 0)
    if tail.keys is not None:
        # ReLU's slope is already zero at every dropped element.
        g = g / (1 - form.dropout) if form.activation == "relu" else _drop(g, tail)
    if form.activation == "tanh":
        g = aten.tanh_backward(g, _exact(y) * (1 - form.dropout))
    else:
        g = aten.leaky_relu_backward(g, _exact(y), form.slope, True)
    if form.group:
        z, scale, shift = _normalise_backward(g, saved, tail)
        return Gradients(z.to(dtype), scale, shift)
    if form.padded > form.shape[3]:
        g = F.pad(g, (0, form.padded - form.shape[3]))
    bias = g.sum((0, 1, 2))[None] if form.shifted else None
    return Gradients(g.to(dtype).contiguous(), None, bias)


def _normalise(z: Tensor, tail: Tail) -> tuple[Tensor, Saved]:
    assert tail.scale is not None and tail.shift is not None
    groups, statistics = _grouped(z, tail), tail.statistics
    mean = groups.mean(1, keepdim=True) if statistics is None else statistics[:, :1]
    centred = groups - mean
    if statistics is None:
        statistics = torch.cat([mean, (centred * centred).mean(1, keepdim=True)], 1)
    gain = tail.scale * (statistics[:, 1:] + EPSILON).rsqrt()
    h = torch.addcmul(tail.shift, centred, gain, out=centred)
    return h.view(tail.form.shape), Saved(z, statistics)


def _normalise_backward(g: Tensor, saved: Saved, tail: Tail) -> tuple[Tensor, Tensor, Tensor]:
    """Overwrites `g`."""
    assert saved.z is not None and saved.statistics is not None and tail.scale is not None
    mean, variance = saved.statistics.split(1, 1)
    inverse = (variance + EPSILON).rsqrt()
    g, centred = _grouped(g, tail), _grouped(saved.z, tail) - mean
    shift, scale = g.sum(1, keepdim=True), (g * centred).sum(1, keepdim=True) * inverse
    gain = tail.scale * inverse
    share = gain / -g.shape[1]
    torch.addcmul(share * shift, g, gain, out=g).addcmul_(centred, share * scale * inverse)
    return g.view(tail.form.shape).contiguous(), scale[:, 0], shift[:, 0]


def activate(h: Tensor, form: Form, out: Tensor) -> Tensor:
    """Write the activation of `h` to `out`."""
    if form.activation == "tanh":
        return torch.tanh(h, out=out)
    if form.activation == "relu":
        return torch.clamp_min(h, 0, out=out)
    return aten.leaky_relu.out(h, form.slope, out=out)


def _total(parts: Tensor) -> Tensor:
    """A single part stays in 16 bits, which saves converting it."""
    exact = torch.promote_types(parts.dtype, torch.float32)
    return total(parts, exact if len(parts) > 1 else parts.dtype)


def _exact(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _grouped(x: Tensor, tail: Tail) -> Tensor:
    return _exact(x).reshape(len(x) // tail.form.group, -1, x.shape[3])


def _drop(x: Tensor, tail: Tail) -> Tensor:
    if tail.keys is None:
        return x
    return dropout(x.movedim(3, 1), tail.keys, tail.stream, tail.form.dropout).movedim(1, 3)
