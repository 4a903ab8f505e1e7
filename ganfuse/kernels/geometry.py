"""The geometry that a convolution and its transpose share.

Both relate a fine map (N×H×W×C) and a coarse one (N×P×Q×K) through weights K×k×k×C:

down     fine, weights → coarse    a convolution, or a transposed one's data gradient
up       coarse, weights → fine    a transposed convolution, or a plain one's data gradient
weight   fine, coarse → weights    either one's weight gradient
"""

from typing import Literal, NamedTuple

Pass = Literal["down", "up", "weight"]


class Conv(NamedTuple):
    """One layer at one input size."""

    images: int
    height: int
    width: int
    channels: int
    filters: int
    kernel: int
    stride: int
    padding: int

    @property
    def fine(self) -> tuple[int, int, int, int]:
        return self.images, self.height, self.width, self.channels

    @property
    def coarse(self) -> tuple[int, int, int, int]:
        reach = 2 * self.padding - self.kernel
        rows, columns = ((side + reach) // self.stride + 1 for side in (self.height, self.width))
        return self.images, rows, columns, self.filters

    @property
    def weights(self) -> tuple[int, int, int, int]:
        return self.filters, self.kernel, self.kernel, self.channels

    @property
    def live_taps(self) -> tuple[range, range]:
        """The kernel rows and columns that meet anything but padding."""
        rows, columns = (
            range(
                max(0, self.padding - (steps - 1) * self.stride),
                min(self.kernel, side + self.padding),
            )
            for side, steps in zip(self.fine[1:3], self.coarse[1:3], strict=True)
        )
        return rows, columns

    def __str__(self) -> str:
        return (
            f"{self.images}x{self.height}x{self.width} {self.channels}:{self.filters} "
            f"k{self.kernel}s{self.stride}p{self.padding}"
        )
