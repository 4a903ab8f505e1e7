"""`augment.py` in Triton. Its backward pass is the same kernel with the move reversed, because the
change of tone, less its brightness, is a symmetric matrix on a pixel's channels.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ganfuse.kernels.augment import MOVE, PATCH
from ganfuse.kernels.common_triton import wait_for_inputs
from ganfuse.kernels.launch import cdiv, launch, power_of_two

_MOVE, _PATCH = tl.constexpr(MOVE), tl.constexpr(PATCH)


@triton.jit
def _axis(
    place: tl.tensor, side: tl.tensor, changes: tl.tensor, BACKWARD: tl.constexpr
) -> tl.tensor:
    """Along one axis: the place to read, and whether the shown one lies within the patch."""
    move = tl.floor(tl.load(changes) * (side * _MOVE) + 0.5).to(tl.int32)
    source = place - move if BACKWARD else place + move
    shown = source if BACKWARD else place
    return source, tl.abs(shown - (tl.load(changes + 2) + 0.5) * side) < side * _PATCH


@triton.jit(do_not_specialize=["height", "width"])
def _augment(
    images: tl.tensor, changes: tl.tensor, out: tl.tensor, height: tl.tensor, width: tl.tensor,
    CHANNELS: tl.constexpr, TONE: tl.constexpr, BACKWARD: tl.constexpr,
    PIXELS: tl.constexpr, PADDED: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    blocks = tl.cdiv(height * width, PIXELS)
    image = tl.program_id(0) // blocks
    pixel = tl.program_id(0) % blocks * PIXELS + tl.arange(0, PIXELS)[:, None]
    channel = tl.arange(0, PADDED)[None, :]
    first, changes = image * height * width, changes + image * 7
    live = (pixel < height * width) & (channel < CHANNELS)
    wait_for_inputs(OVERLAP)
    y, in_rows = _axis(pixel // width, height, changes + 3, BACKWARD)
    x, in_columns = _axis(pixel % width, width, changes + 4, BACKWARD)
    kept = (y >= 0) & (y < height) & (x >= 0) & (x < width) & ~(in_rows & in_columns)
    value = tl.load(images + ((first + y * width + x) * CHANNELS + channel), live & kept, 0.0)
    if TONE:
        grey = tl.sum(value, 1)[:, None] / CHANNELS
        value = (value + (value - grey) * tl.load(changes + 1)) * (1 + tl.load(changes + 2))
        if not BACKWARD:
            value += tl.where(kept, tl.load(changes), 0.0)
    tl.store(out + ((first + pixel) * CHANNELS + channel), value, live)


def augment(images: Tensor, changes: Tensor, tone: bool, backward: bool) -> Tensor:
    """The changed images, or with `backward` the gradient of the originals. It is channels-last."""
    count, channels, height, width = images.shape
    dense = images.permute(0, 2, 3, 1).contiguous()
    out, padded = torch.empty_like(dense), power_of_two(channels)
    pixels = max(1, 1024 // padded)
    launch(
        _augment, (count * cdiv(height * width, pixels),), dense, changes.contiguous(), out,
        height, width,
        CHANNELS=channels, TONE=tone, BACKWARD=backward, PIXELS=pixels, PADDED=padded,
    )  # fmt: skip
    return out.permute(0, 3, 1, 2)
