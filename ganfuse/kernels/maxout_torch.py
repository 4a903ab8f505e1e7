"""The passes of `maxout_passes.py`, from torch's operators.

Comparisons are made in place on floats, which the CPU vectorises; `max` with indices it does not.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from ganfuse.kernels.block import SLOPES, activate
from ganfuse.kernels.maxout_layer import Masks, MaxoutSpec, as_rows, dropout, kept
from ganfuse.kernels.update import State


def stage(batches: Sequence[Tensor], masks: Masks, out: Tensor) -> None:
    exact = torch.promote_types(out.dtype, torch.float32)
    rows = [as_rows(x, out.shape[1], exact) for x in batches]
    out.copy_(dropout(torch.cat(rows) if len(rows) > 1 else rows[0], *masks))


def forward(
    spec: MaxoutSpec,
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    masks: Masks,
    out: Tensor,
    saved: Tensor,
) -> None:
    # Rounding the pieces to 16 bits would make false ties.
    h = torch.addmm(bias, x.to(bias.dtype), weight.to(bias.dtype).T)
    finish(spec, h, masks, out, saved)


def finish(spec: MaxoutSpec, h: Tensor, masks: Masks, out: Tensor, saved: Tensor) -> None:
    """Forward's work after the linear layer, whose result `h` is overwritten."""
    if spec.pieces > 1:
        pieces = h.unflatten(1, (spec.pieces, spec.units))
        y = pieces.amax(1)
        note = pieces.eq_(y[:, None]).mul_(_codes(spec, h)).amax(1)
    elif spec.activation == "sigmoid":
        y = h.sigmoid_()
        note = y * (1 - y)
    elif spec.activation == "none":
        y, note = h, torch.ones_like(h)
    else:
        y = activate(h, spec.activation)
        note = 1 - y * y if spec.smooth else h.gt_(0) if spec.activation == "relu" else h.le_(0) + 1
    if masks.keys is not None and masks.rate:
        mask = kept(masks.keys, masks.stream, len(h) // len(masks.keys), spec.units, masks.rate)
        y, note = y.mul_(mask).div_(1 - masks.rate), note.mul_(mask)
    out.copy_(y)
    saved.copy_(note)


def data_gradient(
    spec: MaxoutSpec, grad: Tensor, saved: Tensor, weight: Tensor, masks: Masks, out: Tensor
) -> None:
    out.copy_(dropout(of_pieces(spec, grad, saved).to(weight.dtype) @ weight, *masks))


def weight_gradient(
    spec: MaxoutSpec,
    grad: Tensor,
    saved: Tensor,
    x: Tensor,
    weight: State | None,
    bias: State | None,
) -> tuple[Tensor, Tensor]:
    z = of_pieces(spec, grad, saved)
    return (z.to(x.dtype).T @ x)[None], z.sum(0, keepdim=True)


def of_pieces(spec: MaxoutSpec, grad: Tensor, saved: Tensor) -> Tensor:
    """The exact gradient of the linear layer's result."""
    exact = torch.promote_types(grad.dtype, torch.float32)
    grad, note = grad.to(exact), saved.to(exact)
    if spec.dropout:
        grad = grad / (1 - spec.dropout)
    if spec.pieces > 1:
        won = note[:, None].repeat(1, spec.pieces, 1).eq_(_codes(spec, note))
        return won.mul_(grad[:, None]).flatten(1)
    if spec.activation == "leaky":
        note = note.clone().eq_(1).add_(note.eq_(2), alpha=SLOPES["leaky"])
    return grad * note


def _codes(spec: MaxoutSpec, like: Tensor) -> Tensor:
    return torch.arange(spec.pieces, 0, -1, dtype=like.dtype, device=like.device)[:, None]
