"""A maxout layer's passes on a CPU, which is bound by arithmetic: so these skip most of it.

Only one piece of a unit has a gradient, and dropout removes more. The sparse passes add up the few
rows that count, where a matrix product would multiply by zeros. `Repeats` serves the layer after a
label's branch, most of whose input is one of a few rows. Codes and masks are worked out in numpy,
whose calls cost less than torch's and which vectorises bytes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ganfuse.kernels import maxout_torch
from ganfuse.kernels.block import activate
from ganfuse.kernels.choice import Candidate
from ganfuse.kernels.maxout_layer import Masks, MaxoutSpec, as_rows, drop_below, mixed
from ganfuse.kernels.update import State


def candidates(name: str, spec: MaxoutSpec | None) -> dict[str, Candidate]:
    """What there is beside the reference for a pass. Only "stage" has no `spec`."""
    if spec is None:
        return {"numpy": _stage}
    if name == "forward":
        return {} if spec.smooth else {"numpy": _forward}
    sparse: dict[str, Candidate] = {"data_gradient": _to_data, "weight_gradient": _to_weights}
    return {"sparse": sparse[name]} if spec.pieces > 1 else {}


def _stage(batches: Sequence[Tensor], masks: Masks, out: Tensor) -> None:
    torch.cat([as_rows(x, out.shape[1], out.dtype) for x in batches], out=out)
    _drop(out.numpy(), masks)


def _forward(
    spec: MaxoutSpec,
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    masks: Masks,
    out: Tensor,
    saved: Tensor,
) -> None:
    _finish(spec, torch.addmm(bias, x, weight.T), masks, out, saved)


def _finish(spec: MaxoutSpec, h: Tensor, masks: Masks, out: Tensor, saved: Tensor) -> None:
    if spec.activation in ("tanh", "sigmoid"):
        maxout_torch.finish(spec, h, masks, out, saved)
        return
    z, y, codes = h.numpy(), out.numpy(), saved.numpy()
    if spec.pieces > 1:
        pieces = z.reshape(len(z), spec.pieces, spec.units)
        won = pieces == pieces.max(1, out=y)[:, None]
        (won * np.arange(spec.pieces, 0, -1, dtype=codes.dtype)[:, None]).max(1, out=codes)
    else:
        out.copy_(activate(h, spec.activation))
        codes[:] = z > 0 if spec.activation == "relu" else 1
        if spec.activation == "leaky":
            codes += z <= 0
    _drop(y, masks, codes)


# A run that diverges is reported by its losses.
@np.errstate(invalid="ignore", over="ignore")
def _drop(x: np.ndarray, masks: Masks, codes: np.ndarray | None = None) -> None:
    """Dropout in place, which also clears the codes of what it drops."""
    keys, stream, rate = masks
    if keys is None or not rate:
        return
    kept = mixed(np, keys.numpy(), stream, len(x) // len(keys), x.shape[1]) >= drop_below(rate)
    x *= kept
    x /= 1 - rate
    if codes is not None:
        codes *= kept


def _to_data(
    spec: MaxoutSpec, grad: Tensor, saved: Tensor, weight: Tensor, masks: Masks, out: Tensor
) -> None:
    place, winner, value = _winners(spec, grad, saved)
    starts = place.searchsorted(np.arange(len(grad)) * spec.units)
    out.copy_(_sums(weight, winner, value, starts))
    _drop(out.numpy(), masks)


def _to_weights(
    spec: MaxoutSpec,
    grad: Tensor,
    saved: Tensor,
    x: Tensor,
    weight: State | None,
    bias: State | None,
) -> tuple[Tensor, Tensor]:
    place, winner, value = _winners(spec, grad, saved)
    outputs = spec.pieces * spec.units
    # On narrow integers numpy's stable sort is a radix sort.
    order = winner.argsort(kind="stable")
    starts = winner.take(order).searchsorted(np.arange(outputs, dtype=winner.dtype))
    found = _sums(x, place.take(order) // spec.units, value.take(order), starts)
    return found[None], torch.from_numpy(np.bincount(winner, value, outputs)).to(x.dtype)[None]


def _winners(spec: MaxoutSpec, grad: Tensor, saved: Tensor) -> tuple[np.ndarray, ...]:
    """For each unit that passes a gradient: its place in `grad`, its weight row, the gradient."""
    codes, narrow = saved.numpy(), np.min_scalar_type(spec.pieces * spec.units)
    place = np.flatnonzero(codes > 0)
    winner = (spec.pieces - codes).astype(narrow) * spec.units + np.arange(spec.units, dtype=narrow)
    return place, winner.take(place), grad.numpy().take(place) / (1 - spec.dropout)


def _sums(table: Tensor, picks: np.ndarray, by: np.ndarray, starts: np.ndarray) -> Tensor:
    """Weighted sums of the table's rows: one for each run of `picks`."""
    rows, offsets = (torch.from_numpy(index.astype(np.int32)) for index in (picks, starts))
    return F.embedding_bag(
        rows, table, offsets, mode="sum", per_sample_weights=torch.from_numpy(by)
    )


class Repeats(NamedTuple):
    """The passes of a layer whose inputs from column `start` on depend on the label alone.

    Those columns, of the input and of its gradient, have a row for each class and no more.
    """

    labels: Tensor
    classes: int
    start: int

    def forward(
        self,
        spec: MaxoutSpec,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        masks: Masks,
        out: Tensor,
        saved: Tensor,
    ) -> None:
        """As `maxout_passes.forward`."""
        own, shared = slice(self.start), slice(self.start, None)
        of_classes = torch.addmm(bias, x[: self.classes, shared], weight[:, shared].T)
        h = of_classes.index_select(0, self.labels).addmm_(x[:, own], weight[:, own].T)
        _finish(spec, h, masks, out, saved)

    def backward(
        self, spec: MaxoutSpec, grad: Tensor, saved: Tensor, x: Tensor, weight: Tensor, out: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Write the input's gradient, and give the weight's and the bias's as one part each."""
        own, shared = slice(self.start), slice(self.start, None)
        z = maxout_torch.of_pieces(spec, grad, saved)
        totals = as_rows(self.labels, self.classes, z.dtype).T @ z
        torch.mm(z, weight[:, own], out=out[:, own])
        torch.mm(totals, weight[:, shared], out=out[: self.classes, shared])
        found = torch.empty_like(weight)
        torch.mm(z.T, x[:, own], out=found[:, own])
        torch.mm(totals.T, x[: self.classes, shared], out=found[:, shared])
        return found[None], totals.sum(0, keepdim=True)
