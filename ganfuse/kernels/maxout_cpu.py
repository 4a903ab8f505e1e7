"""A maxout layer's passes on a CPU, which is bound by arithmetic: so these skip most of it.

Only one piece of a unit has a gradient, and dropout removes more. The sparse passes add up the few
rows that count, where a matrix product would multiply by zeros. `Repeats` serves the layer after a
label's branch, most of whose input is one of a few rows.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ganfuse.kernels.choice import Candidate
from ganfuse.kernels.maxout_layer import Masks, MaxoutSpec, dropout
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


class Repeats:
    """The passes of a layer whose inputs from column `start` on depend on the label alone."""

    def __init__(self, labels: Tensor, start: int) -> None:
        _, first, which = np.unique(labels.numpy(), return_index=True, return_inverse=True)
        # One row of each label, and each row's place among those.
        self.first, self.which = torch.from_numpy(first), torch.from_numpy(which)
        self.start = start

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
        h = (weight[:, shared] @ x[self.first, shared].T).T.add(bias).contiguous()[self.which]
        finish(spec, h.addmm_(x[:, own], weight[:, own].T), masks, out, saved)

    def backward(
        self, spec: MaxoutSpec, grad: Tensor, saved: Tensor, x: Tensor, weight: Tensor, out: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Write the input's gradient, and give the weight's and the bias's as one part each.

        In the shared columns a label's first row gets the sum of all its rows' gradients. The
        branch treats those rows alike, so its own gradients come out the same.
        """
        own, shared = slice(self.start), slice(self.start, None)
        z = of_pieces(spec, grad, saved)
        totals = z.new_zeros(len(self.first), z.shape[1]).index_add_(0, self.which, z)
        torch.mm(z, weight[:, own], out=out[:, own])
        out[:, shared] = 0
        out[self.first, shared] = totals @ weight[:, shared]
        found = torch.empty_like(weight)
        torch.mm(z.T, x[:, own], out=found[:, own])
        torch.mm(totals.T, x[self.first, shared], out=found[:, shared])
        return found[None], totals.sum(0, keepdim=True)
