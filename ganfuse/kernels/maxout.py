"""The linear → maxout → dropout layer, and the two-branch net made of it.

x        N×inputs floats, or N int64 class indices, which stand for their one-hot rows
weight   (pieces × units)×inputs, piece by piece; bias likewise
result   N×units. Of equal pieces the first wins, and takes the whole gradient.

The plain torch here is the definition that the fast paths are checked against, and what exporters
trace. Once `Weights` has taken over their parameters, the modules run `maxout_fused.py`.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ganfuse.kernels.block import activate
from ganfuse.kernels.maxout_fused import run_fork
from ganfuse.kernels.maxout_layer import STREAMS, MaxoutSpec, as_rows, dropout
from ganfuse.kernels.weights import slot_of

__all__ = ["STREAMS", "Fork", "Maxout", "MaxoutSpec"]


class Maxout(nn.Module):
    """One layer."""

    def __init__(self, spec: MaxoutSpec) -> None:
        super().__init__()
        self.spec = spec
        spread = spec.spread or spec.inputs**-0.5
        rows = spec.pieces * spec.units
        self.weight = nn.Parameter(torch.empty(rows, spec.inputs).uniform_(-spread, spread))
        self.bias = nn.Parameter(torch.zeros(rows))

    def forward(self, x: Tensor, keys: Tensor | None = None, stream: int = 0) -> Tensor:
        """Dropout is on when `keys`, one int64 for each row, is given."""
        spec = self.spec
        if slot_of(self.weight) is not None:
            # As a fork's only branch, the layer takes the stream after its input's.
            return run_fork([self], [], [spec.inputs], [0.0], [(x,)], keys, stream - 1)
        y = F.linear(as_rows(x, spec.inputs, self.weight.dtype), self.weight, self.bias)
        if spec.pieces > 1:
            y = y.unflatten(1, (spec.pieces, spec.units)).max(1).values
        y = y.sigmoid() if spec.activation == "sigmoid" else activate(y, spec.activation)
        return dropout(y, keys, stream, spec.dropout)


class Fork(nn.Module):
    """Each input goes through a branch; the results, side by side, go through the trunk.

    A branch is one layer, or a number: the width of an input that is passed on as it is.
    `input_dropout` has a rate for each input.
    """

    def __init__(
        self,
        branches: Sequence[MaxoutSpec | int],
        trunk: Sequence[MaxoutSpec],
        input_dropout: Sequence[float] = (),
    ) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            Maxout(spec) if isinstance(spec, MaxoutSpec) else nn.Identity() for spec in branches
        )
        self.trunk = nn.ModuleList(Maxout(spec) for spec in trunk)
        self.widths = [spec.inputs if isinstance(spec, MaxoutSpec) else spec for spec in branches]
        self.input_dropout = list(input_dropout or [0.0] * len(branches))
        given = sum(spec.units if isinstance(spec, MaxoutSpec) else spec for spec in branches)
        for spec in trunk:
            if spec.inputs != given:
                raise ValueError(f"a layer of {spec.inputs} inputs is given {given}")
            given = spec.units
        if 2 * len(branches) + len(trunk) > STREAMS:
            raise ValueError("too many layers")

    def forward(
        self, *batches: tuple[Tensor, ...], keys: Tensor | None = None, stream: int = 0
    ) -> Tensor:
        """Run equally large batches as one. A batch is a tuple with an input for each branch.

        `keys` holds one int64 for each row of a single batch, and turns dropout on. Batch b draws
        from the `STREAMS` streams that start at `stream + b * STREAMS`: first its inputs, then
        its branches, then the trunk. The result has the parameters' dtype.
        """
        weight, count = next(self.parameters()), len(self.branches)
        branches = [layer if isinstance(layer, Maxout) else None for layer in self.branches]
        if slot_of(weight) is not None:
            trunk = [layer for layer in self.trunk if isinstance(layer, Maxout)]
            return run_fork(branches, trunk, self.widths, self.input_dropout, batches, keys, stream)
        parts = []
        for at, branch in enumerate(branches):
            x = torch.cat([as_rows(batch[at], self.widths[at], weight.dtype) for batch in batches])
            x = dropout(x, keys, stream + at, self.input_dropout[at])
            parts.append(branch(x, keys, stream + count + at) if branch else x)
        x = torch.cat(parts, 1)
        for at, layer in enumerate(self.trunk):
            x = layer(x, keys, stream + 2 * count + at)
        return x
