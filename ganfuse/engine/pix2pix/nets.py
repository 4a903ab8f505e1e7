"""The paper's generators and discriminators."""

import math

import torch
from torch import Tensor, nn

from ganfuse.kernels.block import BlockSpec, NormKind
from ganfuse.kernels.stack import Stack

MAX_DEPTH = 8
# Receptive field → the number of stride-2 layers.
FIELDS = {1: 0, 16: 1, 70: 3, 286: 5}


class Generator(nn.Module):
    """A U-Net, or without `skips` an encoder-decoder. Values in and out span -1 to 1.

    `dropout_layers` counts decoder layers from 1. `bias` gives every convolution a bias; by
    default only the last has one, unless there is no norm to supply a shift. The last
    `smooth_layers` upsample and then convolve.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        depth: int = MAX_DEPTH,
        width: int = 64,
        norm: NormKind = "image",
        skips: bool = True,
        dropout_layers: tuple[int, ...] = (1, 2, 3),
        bias: bool | None = None,
        smooth_layers: int = 0,
    ) -> None:
        super().__init__()
        self.multiple = 2**depth
        bias = norm == "none" if bias is None else bias
        sizes = [inputs] + [_channels(width, level) for level in range(depth)]
        encoder = [
            BlockSpec(
                sizes[level],
                sizes[level + 1],
                bias=bias,
                norm=norm if 0 < level < depth - 1 else "none",
                activation="leaky" if level < depth - 1 else "relu",
            )
            for level in range(depth)
        ]
        decoder = [
            BlockSpec(
                sizes[level] * (2 if skips and level < depth else 1),
                sizes[level - 1] if level > 1 else outputs,
                transposed=True,
                bias=bias or level == 1,
                norm=norm if level > 1 else "none",
                activation="relu" if level > 1 else "tanh",
                # A shallow net keeps its two outermost layers, which draw the detail, clean.
                dropout=0.5 if depth - level + 1 in dropout_layers and level > 2 else 0.0,
                smooth=level <= smooth_layers,
            )
            for level in range(depth, 0, -1)
        ]
        links = {2 * depth - 1 - level: level for level in range(depth - 1)}
        self.stack = Stack(encoder + decoder, links if skips else None)

    def forward(self, x: Tensor, keys: Tensor | None = None) -> Tensor:
        """Translate images of any size. `keys`, one int64 for each image, turns dropout on."""
        height, width = x.shape[2:]
        if height % self.multiple == 0 and width % self.multiple == 0:
            return self.stack(x, keys=keys)
        return self.stack(mirror_pad(x, self.multiple), keys=keys)[:, :, :height, :width]


def discriminator(inputs: int, field: int = 70, width: int = 64, norm: NormKind = "image") -> Stack:
    """A PatchGAN whose every logit sees `field` × `field` pixels."""
    strides = [2] * FIELDS[field] + [1] if field > 1 else [1, 1]
    kernel, padding = (4, 1) if field > 1 else (1, 0)
    sizes = [inputs] + [_channels(width, level) for level in range(len(strides))]
    hidden = [
        BlockSpec(
            sizes[level],
            sizes[level + 1],
            kernel,
            stride,
            padding,
            bias=level == 0 or norm == "none",
            norm=norm if level else "none",
        )
        for level, stride in enumerate(strides)
    ]
    return Stack(
        [*hidden, BlockSpec(sizes[-1], 1, kernel, 1, padding, bias=True, activation="none")]
    )


def smallest_side(field: int) -> int:
    """The shortest side for which a discriminator gives a logit."""
    return 3 * 2 ** FIELDS[field] if field > 1 else 1


def depth_for(size: tuple[int, int]) -> int:
    """The deepest U-Net that a crop fills, if padding may add half its area."""
    for depth in range(min(MAX_DEPTH, int(math.log2(min(size)))), 1, -1):
        padded = math.prod(side + -side % 2**depth for side in size)
        if padded <= 1.5 * math.prod(size):
            return depth
    return 1


def mirror_pad(x: Tensor, multiple: int) -> Tensor:
    """Extend the bottom and right edges to a multiple by reflection, which keeps the statistics."""
    for dim in (2, 3):
        side = x.shape[dim]
        place = torch.arange((side + multiple - 1) // multiple * multiple, device=x.device)
        place = place % (2 * side)
        x = x.index_select(dim, torch.minimum(place, 2 * side - 1 - place))
    return x


def _channels(width: int, level: int) -> int:
    return width * min(2**level, 8)
