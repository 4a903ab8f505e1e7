"""The class-conditional networks.

A generator takes (noise, labels) and gives N×C×H×W images. A discriminator takes one or more
batches of (images, labels) and gives a row of scores for each image.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ganfuse.engine.cgan.settings import NOISE_SIZE
from ganfuse.kernels.block import BlockSpec, NormKind
from ganfuse.kernels.maxout import Fork, MaxoutSpec
from ganfuse.kernels.maxout_layer import as_rows
from ganfuse.kernels.stack import Stack

# Channels, height and width.
Shape = tuple[int, int, int]
Batch = tuple[Tensor, Tensor]


class Spreads(NamedTuple):
    """The paper's nets start uniform in ± these: for the noise, the labels, and all else."""

    noise: float
    asked: float
    generator: float
    given: float
    discriminator: float


# "narrow" is what Goodfellow's code has for the unconditional nets. The drawings then start nearly
# alike, and under SGD they stay so. With "wide" the noise shows in them from the first step.
SPREADS = {
    "narrow": Spreads(0.05, 0.05, 0.05, 0.005, 0.005),
    "wide": Spreads(0.2, 0.4, 0.15, 0.5, 0.02),
}


class Generator(nn.Module):
    """What the generators share. Their pixels span `low` to 1."""

    low = -1.0

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape


class PaperGenerator(Generator):
    """Noise → 200 and label → 1000; both → 1200 → image."""

    low = 0.0

    def __init__(self, shape: Shape, classes: int, spreads: Spreads = SPREADS["narrow"]) -> None:
        super().__init__(shape)
        self.classes = classes
        self.fork = Fork(
            [
                MaxoutSpec(NOISE_SIZE, 200, activation="relu", spread=spreads.noise),
                MaxoutSpec(classes, 1000, activation="relu", spread=spreads.asked),
            ],
            [
                MaxoutSpec(1200, 1200, activation="relu", spread=spreads.generator),
                MaxoutSpec(1200, math.prod(shape), activation="sigmoid", spread=spreads.generator),
            ],
        )

    @torch.no_grad()
    def start_from(self, mean: Tensor) -> None:
        """Set the output's bias so that the first drawings vary about this H×W×C mean image."""
        logits = self.fork(
            (torch.randn(500, NOISE_SIZE), torch.randint(self.classes, (500,)))
        ).logit(1e-7)
        self.get_parameter("fork.trunk.1.bias").add_(mean.flatten().logit(1e-4) - logits.mean(0))

    def forward(self, batch: Batch, keys: Tensor | None = None, stream: int = 0) -> Tensor:
        return _maps(self.fork(batch), self.shape)


class EmbeddingGenerator(Generator):
    """Noise and the label's embedding → 128 → 256 → 512 → 1024 → image."""

    def __init__(self, shape: Shape, classes: int) -> None:
        super().__init__(shape)
        self.fork = _joined(NOISE_SIZE, classes, 128)
        hidden = [_linear(size, 2 * size, norm="batch") for size in (128, 256, 512)]
        last = BlockSpec(1024, math.prod(shape), 1, 1, 0, bias=True, activation="tanh")
        self.stack = Stack([*hidden, last])

    def forward(self, batch: Batch, keys: Tensor | None = None, stream: int = 0) -> Tensor:
        return _maps(self.stack(self.fork(batch)[:, :, None, None]), self.shape)


class ConvGenerator(Generator):
    """Noise and the one-hot label → a map under 8 pixels long, doubled up to the image.

    The label starts faint beside the noise. A strong one takes over before the noise means
    anything, and each class collapses to one picture.
    """

    def __init__(self, shape: Shape, classes: int, width: int = 32) -> None:
        super().__init__(shape)
        sizes, self.seed_shape = _pyramid(shape, width)
        self.classes = classes
        self.seed = Stack([_linear(NOISE_SIZE + classes, math.prod(self.seed_shape), norm="batch")])
        hidden = [
            BlockSpec(sizes[level], sizes[level - 1], transposed=True, norm="batch")
            for level in range(len(sizes) - 1, 1, -1)
        ]
        last = BlockSpec(sizes[1], shape[0], transposed=True, bias=True, activation="tanh")
        self.stack = Stack([*hidden, last])

    def forward(self, batch: Batch, keys: Tensor | None = None, stream: int = 0) -> Tensor:
        noise, labels = batch
        one_hot = as_rows(labels, self.classes, noise.dtype)
        given = (x.to(next(self.parameters()).dtype)[:, :, None, None] for x in (noise, one_hot))
        seed = self.seed(tuple(given))
        canvas = self.stack(_maps(seed, self.seed_shape))
        _, height, width = self.shape
        return canvas if canvas.shape[2:] == (height, width) else canvas[:, :, :height, :width]


class FlatDiscriminator(nn.Module):
    """A perceptron on an image's pixels and its label. It gives one logit."""

    def __init__(self, fork: Fork) -> None:
        super().__init__()
        self.fork = fork

    def forward(self, *batches: Batch, keys: Tensor | None = None, stream: int = 0) -> Tensor:
        rows = ((_rows(images), labels) for images, labels in batches)
        return self.fork(*rows, keys=keys, stream=stream)


def paper_discriminator(
    shape: Shape,
    classes: int,
    joint_pieces: int = 4,
    dropout: float = 0.5,
    image_dropout: float = 0.2,
    spreads: Spreads = SPREADS["narrow"],
) -> FlatDiscriminator:
    """Image → maxout 240 × 5 and label → maxout 50 × 5; both → maxout 240 → logit."""
    branches = [
        MaxoutSpec(math.prod(shape), 240, 5, dropout=dropout, spread=spreads.discriminator),
        MaxoutSpec(classes, 50, 5, dropout=dropout, spread=spreads.given),
    ]
    trunk = [
        MaxoutSpec(290, 240, joint_pieces, dropout=dropout, spread=spreads.discriminator),
        MaxoutSpec(240, 1, spread=spreads.discriminator),
    ]
    return FlatDiscriminator(Fork(branches, trunk, [image_dropout, 0.0]))


def embedding_discriminator(shape: Shape, classes: int, dropout: float = 0.4) -> FlatDiscriminator:
    """Pixels and the label's embedding → 512 → 512 → 512 → logit."""
    dropped = MaxoutSpec(512, 512, activation="leaky", dropout=dropout)
    rest = dropped, dropped, MaxoutSpec(512, 1)
    return FlatDiscriminator(_joined(math.prod(shape), classes, 512, *rest))


class ConvDiscriminator(nn.Module):
    """Halving convolutions, then 1 + 2 × classes scores, which `Verdict` reads."""

    def __init__(self, shape: Shape, classes: int, width: int = 32, norm: NormKind = "batch"):
        super().__init__()
        sizes, (channels, rows, columns) = _pyramid(shape, width)
        scale = 2 ** (len(sizes) - 1)
        self.margins = (0, columns * scale - shape[2], 0, rows * scale - shape[1])
        self.stack = Stack(
            [
                BlockSpec(
                    sizes[level],
                    sizes[level + 1],
                    bias=level == 0 or norm == "none",
                    norm=norm if level else "none",
                )
                for level in range(len(sizes) - 1)
            ]
        )
        scores = BlockSpec(256, 1 + 2 * classes, 1, 1, 0, bias=True, activation="none")
        self.head = Stack([_linear(channels * rows * columns, 256), scores])

    def forward(self, *batches: Batch, keys: Tensor | None = None, stream: int = 0) -> Tensor:
        images = (F.pad(x, self.margins) if any(self.margins) else x for x, _ in batches)
        return self.head(_rows(self.stack(*images))[:, :, None, None]).flatten(1)


def _pyramid(shape: Shape, width: int) -> tuple[list[int], Shape]:
    """The channels at each scale, from the image down, and the smallest map's shape."""
    channels, *sides = shape
    depth = max(2, math.ceil(math.log2(max(sides) / 7)))
    sizes = [channels] + [width * min(2**level, 8) for level in range(depth)]
    rows, columns = (math.ceil(side / 2**depth) for side in sides)
    return sizes, (sizes[-1], rows, columns)


def _joined(inputs: int, classes: int, units: int, *rest: MaxoutSpec) -> Fork:
    """An input beside its label's embedding, which starts at unit variance → `units` → `rest`."""
    embedding = min(max(classes, 10), 100)
    first = MaxoutSpec(inputs + embedding, units, activation="leaky")
    return Fork([inputs, MaxoutSpec(classes, embedding, spread=math.sqrt(3))], [first, *rest])


def _linear(inputs: int, outputs: int, norm: NormKind = "none") -> BlockSpec:
    return BlockSpec(inputs, outputs, 1, 1, 0, bias=norm == "none", norm=norm)


# Pixels are numbered in channels-last order, so that both of these are views.
def _rows(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1).flatten(1)


def _maps(rows: Tensor, shape: Shape) -> Tensor:
    channels, height, width = shape
    return rows.reshape(-1, height, width, channels).permute(0, 3, 1, 2)
