"""The residual generator of Johnson et al., for weights imported from the pix2pix authors' code."""

from functools import partial

import torch.nn.functional as F
from torch import Tensor, nn

from ganfuse.engine.pix2pix.nets import mirror_pad
from ganfuse.errors import GanfuseError
from ganfuse.kernels.block import Block, BlockSpec, NormKind


class ResNet(nn.Module):
    """Two steps down, `residuals` pairs of convolutions and two steps up, on values in -1 to 1.

    The steps up hold their 3×3 kernels in the top left of 4×4 ones, which doubles a map with no
    output padding.
    """

    multiple = 4

    def __init__(
        self,
        inputs: int,
        outputs: int,
        residuals: int = 9,
        width: int = 64,
        norm: NormKind = "image",
        dropout: bool = False,
        bias: bool = False,
    ) -> None:
        super().__init__()
        normed = partial(BlockSpec, bias=bias, norm=norm, activation="relu")
        inner = partial(normed, 4 * width, 4 * width, 3, 1, 0)
        specs = [
            normed(inputs, width, 7, 1, 0),
            normed(width, 2 * width, 3),
            normed(2 * width, 4 * width, 3),
            *[inner(dropout=0.5 if dropout else 0.0), inner(activation="none")] * residuals,
            normed(4 * width, 2 * width, transposed=True),
            normed(2 * width, width, transposed=True),
            BlockSpec(width, outputs, 7, 1, 0, bias=True, activation="tanh"),
        ]
        self.blocks = nn.ModuleList(Block(spec) for spec in specs)
        # How many reflected pixels surround each block's input.
        self.margins = [spec.kernel // 2 if spec.stride == 1 else 0 for spec in specs]
        # `shortcuts[j] = i` adds block i's result to block j's.
        self.shortcuts = {4 + 2 * pair: 2 + 2 * pair for pair in range(residuals)}

    def forward(self, x: Tensor, keys: Tensor | None = None) -> Tensor:
        """Translate images of 5×5 or more. `keys`, one int64 for each image, turns dropout on."""
        height, width = x.shape[2:]
        if min(height, width) <= self.multiple:
            raise GanfuseError(f"A ResNet needs images of 5×5 or more, not {height}×{width}.")
        return self.stack(mirror_pad(x, self.multiple), keys)[:, :, :height, :width]

    def stack(self, x: Tensor, keys: Tensor | None = None) -> Tensor:
        """The net itself, for sides that are multiples of 4."""
        kept: dict[int, Tensor] = {}
        for index, (block, margin) in enumerate(zip(self.blocks, self.margins, strict=True)):
            x = block(F.pad(x, [margin] * 4, "reflect") if margin else x, keys, index)
            if index in self.shortcuts:
                x = x + kept.pop(self.shortcuts[index])
            if index in self.shortcuts.values():
                kept[index] = x
        return x
