"""How images are resized, and where each step's crops fall. Every loader asks here."""

from dataclasses import dataclass

import numpy as np

from ganfuse.kernels.hashing import fold

# These uses of an example's key follow on those of the nets' dropout and noise.
_TOP, _LEFT, _FLIP = 900, 901, 902


@dataclass(frozen=True)
class Geometry:
    """`shapes` has each pair's own height and width. `load` is None at their own scale."""

    shapes: np.ndarray
    size: tuple[int, int]
    load: tuple[int, int] | None
    flip: bool = True
    # An epoch cuts this many crops from each pair.
    crops: int = 1

    @property
    def count(self) -> int:
        """The examples in an epoch."""
        return len(self.shapes) * self.crops

    @property
    def resized(self) -> bool:
        """Whether the model works at another scale than that of the training files."""
        return self.load is not None and bool((self.shapes != self.size).any())

    def loaded(self, pair: np.ndarray | slice | int = slice(None)) -> np.ndarray:
        """The height and width that pairs have when crops are cut. Small ones are padded."""
        shapes = self.shapes[pair]
        return (
            np.maximum(shapes, self.size) if self.load is None else np.full_like(shapes, self.load)
        )

    def windows(self, index: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, ...]:
        """For a sampler's draw: each example's pair, top row, left column and 1 if mirrored."""
        pair = index % len(self.shapes)
        room = self.loaded(pair) - self.size + 1
        top, left = fold(keys, _TOP) % room[..., 0], fold(keys, _LEFT) % room[..., 1]
        return pair, top, left, fold(keys, _FLIP) % 2 * self.flip
