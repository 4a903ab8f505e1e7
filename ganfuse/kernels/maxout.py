"""The linear → maxout → dropout layer, and the two-branch net made of it, in plain torch.

x        N×inputs floats, or N int64 class indices, which stand for their one-hot rows
weight   (pieces × units)×inputs, piece by piece; bias likewise
result   N×units. Of equal pieces the first wins, and takes the whole gradient.

This is the definition that the fast paths are checked against, and what exporters trace.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ganfuse.kernels.block import activate
from ganfuse.kernels.random import dropout

Activation = Literal["leaky", "relu", "tanh", "sigmoid", "none"]

# One batch's pass through a Fork takes this many random streams.
STREAMS = 20


@dataclass(frozen=True)
class MaxoutSpec:
    """A layer's shape. With one piece it is a linear layer, and may have an activation.

    Weights start uniform in ±`spread`, by default 1/√inputs. `dropout` acts on the result.
    """

    inputs: int
    units: int
    pieces: int = 1
    activation: Activation = "none"
    dropout: float = 0.0
    spread: float | None = None

    def __post_init__(self) -> None:
        if self.pieces > 1 and self.activation != "none":
            raise ValueError("maxout is its own activation")
        if self.dropout and self.activation in ("tanh", "sigmoid"):
            raise ValueError(f"{self.activation} is for output layers, which have no dropout")


class Maxout(nn.Module):
    """One layer. Put it in a `Fork` to train it on the fast path."""

    def __init__(self, spec: MaxoutSpec) -> None:
        super().__init__()
        self.spec = spec
        spread = spec.spread or spec.inputs**-0.5
        rows = spec.pieces * spec.units
        self.weight = nn.Parameter(torch.empty(rows, spec.inputs).uniform_(-spread, spread))
        self.bias = nn.Parameter(torch.zeros(rows))

    def forward(self, x: Tensor, keys: Tensor | None = None, stream: int = 0) -> Tensor:
        """Dropout is on when `keys`, one int64 for each row, is given."""
        return maxout(self.spec, x, self.weight, self.bias, keys, stream)


def maxout(
    spec: MaxoutSpec, x: Tensor, weight: Tensor, bias: Tensor, keys: Tensor | None, stream: int
) -> Tensor:
    """The layer as a function."""
    y = F.linear(as_rows(x, spec.inputs, weight.dtype), weight, bias)
    if spec.pieces > 1:
        y = y.unflatten(1, (spec.pieces, spec.units)).max(1).values
    y = y.sigmoid() if spec.activation == "sigmoid" else activate(y, spec.activation)
    return dropout(y, keys, stream, spec.dropout) if spec.dropout and keys is not None else y


def as_rows(x: Tensor, width: int, dtype: torch.dtype) -> Tensor:
    """Floats as they are, and class indices as one-hot rows."""
    rows = x if x.is_floating_point() else x[:, None] == torch.arange(width, device=x.device)
    return rows.to(dtype)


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
        return torch.cat(
            [self._one(batch, keys, stream + at * STREAMS) for at, batch in enumerate(batches)]
        )

    def _one(self, batch: tuple[Tensor, ...], keys: Tensor | None, stream: int) -> Tensor:
        dtype, count = next(self.parameters()).dtype, len(self.branches)
        parts = []
        for at, (x, branch) in enumerate(zip(batch, self.branches, strict=True)):
            x = as_rows(x, self.widths[at], dtype)
            if self.input_dropout[at] and keys is not None:
                x = dropout(x, keys, stream + at, self.input_dropout[at])
            parts.append(branch(x, keys, stream + count + at) if isinstance(branch, Maxout) else x)
        x = torch.cat(parts, 1)
        for at, layer in enumerate(self.trunk):
            x = layer(x, keys, stream + 2 * count + at)
        return x
