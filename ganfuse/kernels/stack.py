"""A chain of blocks with skip connections: the operator that the networks are made of.

A stack is plain torch until `Weights` takes over its parameters. From then on it runs the fused
forward and backward passes of `fused.py`. A deep copy is plain again.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import cast

import torch
from torch import Tensor, nn

from ganfuse.kernels.block import Block, BlockSpec
from ganfuse.kernels.fused import run_stack
from ganfuse.kernels.weights import slot_of

Batch = Tensor | tuple[Tensor, ...]


class Stack(nn.Module):
    """`skips[j] = i` puts the ReLU of block i's output in front of block j's input."""

    def __init__(self, specs: Sequence[BlockSpec], skips: Mapping[int, int] | None = None) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(Block(spec) for spec in specs)
        self.skips = dict(skips or {})

    def __iter__(self) -> Iterator[Block]:
        return cast(Iterator[Block], iter(self.blocks))

    def forward(self, *batches: Batch, keys: Tensor | None = None) -> Tensor:
        """Run equally large batches as one. With batch norm each keeps its own statistics.

        A batch that is a tuple is joined along channels. `keys` holds one int64 for each image of
        the joined batch and turns dropout on. The result has the parameters' dtype.
        """
        rows = [batch if isinstance(batch, tuple) else (batch,) for batch in batches]
        if slot_of(next(iter(self)).weight) is not None:
            return run_stack(list(self), self.skips, rows, keys)
        x = _join([_join(row, 1) for row in rows], 0)
        kept: dict[int, Tensor] = {}
        for index, block in enumerate(self):
            if index in self.skips:
                x = torch.cat([kept.pop(self.skips[index]).relu(), x], 1)
            x = block(x, keys, index, len(rows))
            if index in self.skips.values():
                kept[index] = x
        return x

    def padded_shapes(self, multiple: int) -> dict[Tensor, tuple[int, ...]]:
        """The shapes that round the input's channels, and a plain output's, up to a multiple."""
        blocks = list(self)
        first, last = blocks[0], blocks[-1]
        shapes: dict[Tensor, list[int]] = {b.weight: list(b.weight.shape) for b in (first, last)}
        shapes[first.weight][0 if first.spec.transposed else 1] += -first.spec.inputs % multiple
        if last.norm is None and not last.spec.dropout:
            outputs = last.spec.outputs + -last.spec.outputs % multiple
            shapes[last.weight][1 if last.spec.transposed else 0] = outputs
            if last.bias is not None:
                shapes[last.bias] = [outputs]
        return {parameter: tuple(shape) for parameter, shape in shapes.items()}


def _join(parts: Sequence[Tensor], dim: int) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts), dim)
