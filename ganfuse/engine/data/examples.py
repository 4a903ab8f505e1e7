"""Pairs as a model meets them in use: whole, in the data's units."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, overload

import cv2
import numpy as np

from ganfuse.engine.data.edges import trace
from ganfuse.engine.data.pairs import Pair, Pairing, find_pairs, refuse
from ganfuse.engine.data.sides import Side, cast, sides
from ganfuse.engine.images import Picture
from ganfuse.errors import GanfuseError


class Example(NamedTuple):
    """`input` is what `predict` would be given, and `target` what it should write. Both H×W×C."""

    name: str
    input: np.ndarray
    target: np.ndarray


@dataclass(frozen=True)
class Examples(Sequence[Example]):
    """Pairs that are decoded when they are indexed. Threads may share them."""

    pairs: Sequence[Pair]
    pairing: Pairing
    input: Side
    target: Side

    def __len__(self) -> int:
        return len(self.pairs)

    @overload
    def __getitem__(self, index: int) -> Example: ...
    @overload
    def __getitem__(self, index: slice) -> "Examples": ...
    def __getitem__(self, index: int | slice) -> "Example | Examples":
        if isinstance(index, slice):
            return replace(self, pairs=self.pairs[index])
        *inputs, target = self.layers(index)
        if self.pairing.task == "colorize":
            inputs = [_without_colour(target)]
        elif self.pairing.task == "inpaint":
            inputs = [_with_hole(target, self.target)]
        source = (
            inputs[0] if len(inputs) == 1 else np.concatenate(inputs, 2, dtype=self.input.dtype)
        )
        return Example(self.pairs[index].name, source, target)

    @property
    def names(self) -> list[str]:
        """Each pair's relative name, without decoding it."""
        return [pair.name for pair in self.pairs]

    @property
    def stored(self) -> tuple[Side, ...]:
        """The side of each of `layers`. Two tasks derive their input from the target."""
        if self.pairing.task in ("colorize", "inpaint"):
            return (self.target,)
        return (*self.input.pieces, self.target)

    def layers(self, index: int, pictures: list[Picture] | None = None) -> list[np.ndarray]:
        """One pair's images, conformed. `pictures` spares decoding them again."""
        pair = self.pairs[index]
        pictures = pictures or self.pairing.layers(pair)
        wanted = self.stored if len(pictures) > 2 else (self.input, self.target)[-len(pictures) :]
        if len(wanted) != len(pictures):
            raise GanfuseError(f"The model takes {len(wanted) - 2} extra inputs.")
        layers = [self._conform(pair, i, side, pictures[i]) for i, side in enumerate(wanted)]
        if self.pairing.task == "edges":
            grey = cv2.cvtColor(self.target.show(layers[0]), cv2.COLOR_RGB2GRAY)
            return [trace(grey, self.input.traced_at), *layers]
        if len(layers) == 2 and self.input.parts:
            ends = np.cumsum([part.channels for part in self.input.parts])
            parts = zip(self.input.parts, np.split(layers[0], ends[:-1], axis=2), strict=True)
            return [*(cast(pixels, part.dtype) for part, pixels in parts), layers[1]]
        return layers

    def some_layers(self, index: int, wanted: Sequence[int]) -> dict[int, np.ndarray]:
        """Some of `layers`, without decoding the files of the others."""
        pair = self.pairs[index]
        pictures = self.pairing.some_layers(pair, wanted)
        return {i: self._conform(pair, i, self.stored[i], pictures[i]) for i in wanted}

    def _conform(self, pair: Pair, layer: int, side: Side, picture: Picture) -> np.ndarray:
        try:
            return side.conform(picture.pixels, picture.alpha)
        except GanfuseError as error:
            where = pair.where(self.pairing.origins(pair)[layer])
            raise GanfuseError(f"{where}: {error}") from None


def open_examples(
    card: dict[str, Any], data: Any, **pairing: Any
) -> tuple[dict[str, Examples], bool]:
    """DATA's pairs by split, as a model would take them, and whether "val" is the held-out tenth.

    Only splits with pairs appear. `pairing` may override `input_side`, `target` and `extra_input`.
    """
    chosen = Pairing.of_model(card, data, **pairing)
    found = find_pairs(data, chosen)
    refuse([problem for problems in found.problems.values() for problem in problems])
    splits = {
        split: Examples(pairs, chosen, *sides(card))
        for split, pairs in found.splits.items()
        if pairs
    }
    return splits, found.held_out


def _without_colour(photo: np.ndarray) -> np.ndarray:
    """The grey of equal Lab lightness."""
    unit = np.arange(256) / 255
    linear = np.where(unit > 0.04045, ((unit + 0.055) / 1.055) ** 2.4, unit / 12.92)
    luminance = linear.astype(np.float32)[photo] @ np.array([0.212671, 0.71516, 0.072169], "f4")
    grey = np.searchsorted((linear[1:] + linear[:-1]) / 2, luminance).astype(np.uint8)
    return np.repeat(grey[:, :, None], 3, axis=2)


def _with_hole(photo: np.ndarray, side: Side) -> np.ndarray:
    height, width = photo.shape[:2]
    holed = photo.copy()
    middle = cast(np.add(side.low, side.high) / 2, side.dtype)
    holed[height // 4 : height - height // 4, width // 4 : width - width // 4] = middle
    return holed
