"""Read maps in rectangular patches with Hopper's copy engine (TMA).

The engine fills what lies outside a map with zeros, which is a convolution's padding. So a tap's
operand is one copy of a shifted patch, with no addresses or masks to compute.
"""

import math
from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

from ganfuse.kernels.launch import capability, cdiv

# Patches that hang over a map's edge waste arithmetic. This much is still worth timing.
_MOST_WASTE = 1.2


class Patch(NamedTuple):
    """A block of pixels, numbered by image, then row, then column."""

    images: int
    height: int
    width: int

    def covering(self, images: int, height: int, width: int) -> int:
        """How many cover a map."""
        return math.prod(map(cdiv, (images, height, width), self))


def patch_for(pixels: int, images: int, height: int, width: int) -> Patch | None:
    """A patch of this many pixels that suits the map and the GPU, if there is one."""
    patch = Patch(1, pixels // 16, 16) if width > 8 else Patch(pixels // 64, 8, 8)
    covered = patch.covering(images, height, width) * pixels if pixels >= 64 else math.inf
    return (
        patch if _has_copy_engine() and covered <= _MOST_WASTE * images * height * width else None
    )


def run_of(pixels: int, images: int, height: int, width: int) -> Patch | None:
    """A patch that is also a run of consecutive pixels, if such patches tile the map."""
    wide = min(pixels, width)
    tall = min(pixels // wide, height)
    patch = Patch(pixels // (wide * tall), tall, wide)
    tiles = math.prod(patch) == pixels and height % tall == width % wide == 0
    return patch if tiles and _has_copy_engine() else None


def _has_copy_engine() -> bool:
    # Without a GPU, this is the interpreter.
    return capability() in ((9, 0), (0, 0))


def describe_map(x: Tensor, stride: int, patch: Patch, channels: int) -> TensorDescriptor:
    """For `load_patch`. The map's height and width must be multiples of the stride."""
    images, height, width, depth = x.shape
    shape = [images, height // stride, stride, width // stride, stride * depth]
    strides = [math.prod(shape[side + 1 :]) for side in range(len(shape))]
    return TensorDescriptor(
        x, shape, strides, [patch.images, patch.height, 1, patch.width, channels]
    )


def describe_matrix(x: Tensor, rows: int, columns: int) -> TensorDescriptor:
    """For reading blocks of a matrix."""
    return TensorDescriptor.from_tensor(x, [rows, columns])


@triton.jit
def patch_corner(
    number: tl.tensor, height: tl.tensor, width: tl.tensor, PATCH: tl.constexpr
) -> tl.tensor:
    """The image, row and column at which a patch starts."""
    across, down = tl.cdiv(width, PATCH[2]), tl.cdiv(height, PATCH[1])
    line = number // across
    return line // down * PATCH[0], line % down * PATCH[1], number % across * PATCH[2]


@triton.jit
def load_patch(
    described: tl.tensor, image: tl.tensor, y: tl.tensor, x: tl.tensor,
    channel: tl.tensor, channels: tl.tensor,
    STRIDE: tl.constexpr, PIXELS: tl.constexpr, CHANNELS: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """PIXELS × CHANNELS: every STRIDE-th pixel from (y, x), which may be negative."""
    # Shifting by one, or by none, divides by the stride and rounds down.
    SHIFT: tl.constexpr = STRIDE - 1
    at = [image, y >> SHIFT, y & SHIFT, x >> SHIFT, (x & SHIFT) * channels + channel]
    return described.load(at).reshape(PIXELS, CHANNELS)
