"""A maxout layer's passes on a CPU, which is bound by arithmetic: so these skip most of it.

Only one piece of a unit has a gradient, and dropout removes more. The sparse passes add up the few
rows that count, where a matrix product would multiply by zeros. `Repeats` serves the layer after a
label's branch, most of whose input is one of a few rows.
"""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ganfuse.kernels.choice import Candidate
from ganfuse.kernels.maxout_layer import Masks, MaxoutSpec, as_rows, dropout
from ganfuse.kernels.maxout_torch import finish, of_pieces
from ganfuse.kernels.update import State


def candidates(name: str, spec: MaxoutSpec) -> dict[str, Candidate]:
    """What there is beside the reference for a pass."""
    sparse: dict[str, Candidate] = {"data_gradient": _to_data, "weight_gradient": _to_weights}
    return {"sparse": sparse[name]} if spec.pieces > 1 and name in sparse else {}


def _to_data(
    spec: MaxoutSpec, grad: Tensor, saved: Tensor, weight: Tensor, masks: Masks, out: Tensor
) -> None:
    row, winner, value = _winners(spec, grad, saved)
    out.copy_(dropout(_sums(weight, winner, value, row, len(grad)), *masks))


def _to_weights(
    spec: MaxoutSpec,
    grad: Tensor,
    saved: Tensor,
    x: Tensor,
    weight: State | None,
    bias: State | None,
) -> tuple[Tensor, Tensor]:
    row, winner, value = _winners(spec, grad, saved)
    outputs = spec.pieces * spec.units
    # On narrow integers numpy's stable sort is a radix sort.
    order = winner.astype(np.min_scalar_type(outputs)).argsort(kind="stable")
    totals = torch.from_numpy(np.bincount(winner, value, outputs)).to(x.dtype)
    return _sums(x, row[order], value[order], winner, outputs)[None], totals[None]


def _winners(spec: MaxoutSpec, grad: Tensor, saved: Tensor) -> tuple[np.ndarray, ...]:
    """For each unit that passes a gradient, by rows: its row, its weight row and the gradient."""
    codes = saved.numpy().ravel()
    live = np.flatnonzero(codes > 0)
    row = live // spec.units
    winner = live - spec.units * (row - spec.pieces + codes[live])
    return row, winner, grad.numpy().ravel()[live] / (1 - spec.dropout)


def _sums(
    table: Tensor, picks: np.ndarray, by: np.ndarray, sum_of: np.ndarray, sums: int
) -> Tensor:
    """Weighted sums of the table's rows. `picks` is sorted by sum, and `sum_of` need not be."""
    sizes = np.bincount(sum_of, minlength=sums)
    rows, starts, weights = map(torch.from_numpy, (picks, sizes.cumsum() - sizes, by))
    return F.embedding_bag(rows, table, starts, mode="sum", per_sample_weights=weights)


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
        finish(spec, h, masks, out, saved)

    def backward(
        self, spec: MaxoutSpec, grad: Tensor, saved: Tensor, x: Tensor, weight: Tensor, out: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Write the input's gradient, and give the weight's and the bias's as one part each."""
        own, shared = slice(self.start), slice(self.start, None)
        z = of_pieces(spec, grad, saved)
        totals = as_rows(self.labels, self.classes, z.dtype).T @ z
        torch.mm(z, weight[:, own], out=out[:, own])
        torch.mm(totals, weight[:, shared], out=out[: self.classes, shared])
        found = torch.empty_like(weight)
        torch.mm(z.T, x[:, own], out=found[:, own])
        torch.mm(totals.T, x[: self.classes, shared], out=found[:, shared])
        return found[None], totals.sum(0, keepdim=True)
