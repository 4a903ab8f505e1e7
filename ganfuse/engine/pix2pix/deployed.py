"""A pix2pix model as it is exported: `image`, and with noise `seed`, to `output`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn

from ganfuse.engine.data.sides import Side
from ganfuse.engine.deployable import Axis, Deployable
from ganfuse.engine.pix2pix.nets import mirror_pad
from ganfuse.engine.pix2pix.translator import Translator
from ganfuse.kernels.hashing import PRIME, fold

# The longest side of a parity example, which bounds an export's time and memory.
EXAMPLE_SIDE = 512


class Seeded(nn.Module):
    """A translator whose dropout follows from one seed, the same for every image."""

    def __init__(self, translator: Translator) -> None:
        super().__init__()
        self.translator = translator

    def forward(self, image: Tensor, seed: Tensor | None = None) -> Tensor:
        keys = None if seed is None else noise_key(seed).expand(image.shape[0])
        return self.translator(image, keys)


def noise_key(seed: Tensor) -> Tensor:
    """The dropout key of an int64 seed."""
    return fold(seed % PRIME, 0)


class _AlwaysPadded(nn.Module):
    """The generator without its branch on the image's size, which a graph cannot keep."""

    def __init__(self, generator: Any) -> None:
        super().__init__()
        self.generator = generator

    def forward(self, x: Tensor, keys: Tensor | None) -> Tensor:
        output = self.generator.stack(mirror_pad(x, self.generator.multiple), keys=keys)
        return output.narrow(2, 0, x.shape[2]).narrow(3, 0, x.shape[3])


def deployable(
    card: dict[str, Any],
    generator: Any,
    noise: bool = False,
    resize: bool = True,
    images: Sequence[np.ndarray] = (),
) -> Deployable:
    """`images` are H×W×C inputs of the user's, for the parity check."""
    translator = Translator(card, _AlwaysPadded(generator), resize)
    source, target = translator.input, translator.target
    height, width = (min(side, EXAMPLE_SIDE) for side in card["size"])
    pictures = [*images, _photograph(source)]
    # Tracing would take a bottleneck of one pixel for a constant.
    past = max(generator.multiple, 16)
    batches = [
        np.concatenate([_cut(pictures[at], past + 3, past + 10) for at in (0, -1)]),
        _cut(pictures[0], 37, 21),
        *(_cut(picture, height, width) for picture in pictures),
        np.tile(np.array(source.high, np.float32)[:, None, None], (1, 1, height, width)),
    ]
    seed = {"seed": (1,)} if noise else {}
    return Deployable(
        module=Seeded(translator).eval(),
        inputs={"image": image_shape(card), **seed},
        examples=[
            {"image": batch, **{name: np.array([7919**place % 2**40]) for name in seed}}
            for place, batch in enumerate(batches)
        ],
        span=np.subtract(target.high, target.low)[:, None, None],
        labels=target.kind == "labels",
    )


def image_shape(card: dict[str, Any]) -> tuple[int | Axis, ...]:
    """The shape of `image`."""
    height, width = (
        Axis(name, side, max(1024, side))
        for name, side in zip(("height", "width"), card["size"], strict=True)
    )
    return Axis("batch", 1, 4), Side.from_json(card["input"]).channels, height, width


def _photograph(side: Side) -> np.ndarray:
    """NASA's portrait of Eileen Collins, which scikit-image ships, in the side's units."""
    from skimage.data import astronaut

    unit = astronaut()[:, :, np.arange(side.channels) % 3] / 255
    values = side.low + unit * np.subtract(side.high, side.low)
    return np.rint(values) if np.dtype(side.dtype).kind != "f" else values


def _cut(picture: np.ndarray, height: int, width: int) -> np.ndarray:
    """The picture's centre as a batch of one. A small picture is repeated."""
    rows, columns = (
        (np.arange(side) + max(0, whole - side) // 2) % whole
        for side, whole in zip((height, width), picture.shape, strict=False)
    )
    return np.ascontiguousarray(
        picture[rows[:, None], columns].transpose(2, 0, 1)[None], np.float32
    )
