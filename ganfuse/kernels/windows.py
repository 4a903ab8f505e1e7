"""Overlapping square windows of N×H×W×C maps, and the adjoint that adds them back up.

Windows are N × rows × columns × span × phases × span × phases × C. A stride-2 convolution has two
phases: it is a stride-1 convolution over cells of 2×2 pixels, and `span` and `step` count cells.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from torch import Tensor

from ganfuse.kernels.geometry import Conv


class Windows(NamedTuple):
    """`rows` × `columns` windows, the first of which starts `padding` pixels outside the map."""

    rows: int
    columns: int
    span: int
    step: int
    phases: int = 1
    padding: int = 0

    @staticmethod
    def of(conv: Conv, tile: int = 1) -> "Windows":
        """What each `tile` × `tile` square of the coarse map sees of the fine one."""
        rows, columns = (-(-side // tile) for side in conv.coarse[1:3])
        span = tile + conv.kernel // conv.stride - 1
        return Windows(rows, columns, span, tile, conv.stride, conv.padding)

    def runs(self, windows: int, *maps: Tensor) -> Iterator[tuple[Tensor, ...]]:
        """Split batches alike, into runs of images that hold about this many windows."""
        images = max(1, windows // (self.rows * self.columns))
        return zip(*(batch.split(images) for batch in maps), strict=True)

    def read(self, maps: Tensor) -> Tensor:
        """A view of the windows, with zeros beyond the edges."""
        if self._fit(maps):
            return self._view(maps)
        padded, inside = self._padded(maps)
        inside.copy_(maps[:, : inside.shape[1], : inside.shape[2]])
        return self._view(padded)

    def write(self, windows: Tensor, maps: Tensor) -> None:
        """Set each pixel of `maps` to the sum of its values in all windows."""
        if self._fit(maps) and self.span == self.step:
            self._view(maps).copy_(windows)
            return
        padded, inside = self._padded(maps)
        view = self._view(padded)
        # Parts of at most step × step cells do not overlap one another.
        parts = [slice(start, start + self.step) for start in range(0, self.span, self.step)]
        for rows, columns in product(parts, parts):
            view[:, :, :, rows, :, columns].add_(windows[:, :, :, rows, :, columns])
        if inside.shape != maps.shape:
            maps.zero_()
        maps[:, : inside.shape[1], : inside.shape[2]].copy_(inside)

    def _extent(self) -> tuple[int, ...]:
        counts = (self.rows, self.columns)
        return tuple(((count - 1) * self.step + self.span) * self.phases for count in counts)

    def _fit(self, maps: Tensor) -> bool:
        return self.padding == 0 and maps.shape[1:3] == self._extent()

    def _padded(self, maps: Tensor) -> tuple[Tensor, Tensor]:
        """Zeros that hold all windows, and the part of them that the map covers."""
        images, height, width, channels = maps.shape
        padded = maps.new_zeros(images, *self._extent(), channels)
        start = self.padding
        return padded, padded[:, start : start + height, start : start + width]

    def _view(self, maps: Tensor) -> Tensor:
        image, row, column, channel = maps.stride()
        cell, hop = self.phases, self.step * self.phases
        sides = (self.span, self.phases) * 2
        return maps.as_strided(
            (len(maps), self.rows, self.columns, *sides, maps.shape[3]),
            (image, hop * row, hop * column, cell * row, row, cell * column, column, channel),
        )
