"""`crop.py` and `pack.py` in Triton: each one pass over memory."""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from ganfuse.kernels.common_triton import wait_for_inputs
from ganfuse.kernels.launch import cdiv, launch, power_of_two

_BLOCK = 1024


@triton.jit(do_not_specialize=["window_pitch", "height", "width"])
def _crop(
    pixels: tl.tensor, windows: tl.tensor, window_pitch: tl.tensor,
    scale: tl.tensor, shift: tl.tensor, out: tl.tensor, height: tl.tensor, width: tl.tensor,
    CHANNELS: tl.constexpr, BLOCK: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    size = height * width * CHANNELS
    image = tl.program_id(0) // tl.cdiv(size, BLOCK)
    at = tl.program_id(0) % tl.cdiv(size, BLOCK) * BLOCK + tl.arange(0, BLOCK)
    channel, y, x = at % CHANNELS, at // CHANNELS // width, at // CHANNELS % width
    window = windows + image * window_pitch
    wait_for_inputs(OVERLAP)
    pixel = tl.load(window) + y * tl.load(window + 1) + x * tl.load(window + 2)
    value = tl.load(pixels + (pixel * CHANNELS + channel), at < size, 0).to(tl.float32)
    value = value * tl.load(scale + channel) + tl.load(shift + channel)
    tl.store(out + (image.to(tl.int64) * size + at), value, at < size)


def crop(
    pixels: Tensor, windows: Tensor, size: tuple[int, int], scale: Tensor, shift: Tensor
) -> Tensor:
    """Gather the windows."""
    channels = pixels.shape[1]
    out = pixels.new_empty(len(windows), *size, channels, dtype=torch.float32)
    grid = (len(windows) * cdiv(out[0].numel(), _BLOCK),)
    arguments = (pixels, windows, windows.stride(0), scale, shift, out, *size)
    launch(_crop, grid, *arguments, CHANNELS=channels, BLOCK=_BLOCK)
    return out.permute(0, 3, 1, 2)


@triton.jit
def _read(
    source: tl.tensor, by_n: tl.tensor, by_c: tl.tensor, by_y: tl.tensor, by_x: tl.tensor,
    n: tl.tensor, channel: tl.tensor, y: tl.tensor, x: tl.tensor, mask: tl.tensor,
) -> tl.tensor:  # fmt: skip
    at = n * by_n + y * by_y + x * by_x + channel * by_c
    return tl.load(source + at, mask, 0.0).to(tl.float32)


@triton.jit(
    do_not_specialize=["a_n", "a_y", "a_x", "b_n", "b_y", "b_x", "pixels", "height", "width"]
)
def _pack(
    a: tl.tensor, a_n: tl.tensor, a_c: tl.tensor, a_y: tl.tensor, a_x: tl.tensor,
    b: tl.tensor, b_n: tl.tensor, b_c: tl.tensor, b_y: tl.tensor, b_x: tl.tensor,
    out: tl.tensor, pixels: tl.tensor, height: tl.tensor, width: tl.tensor,
    A: tl.constexpr, B: tl.constexpr, PADDED: tl.constexpr,
    PIXELS: tl.constexpr, CHANNELS: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    pixel = tl.program_id(0) * PIXELS + tl.arange(0, PIXELS)[:, None]
    channel = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    n, y, x = pixel // width // height, pixel // width % height, pixel % width
    live = pixel < pixels
    wait_for_inputs(OVERLAP)
    value = _read(a, a_n, a_c, a_y, a_x, n, channel, y, x, live & (channel < A))
    if b is not None:
        second = live & (channel >= A) & (channel < A + B)
        value += _read(b, b_n, b_c, b_y, b_x, n, channel - A, y, x, second)
    tl.store(out + (pixel * PADDED + channel), value, live & (channel < PADDED))


def pack(sources: Sequence[Tensor], out: Tensor) -> None:
    """Fill `out` from one source or two."""
    a, b = sources[0], sources[1] if len(sources) > 1 else None
    images, height, width, padded = out.shape
    channels = min(128, power_of_two(padded))
    pixels = 2 * _BLOCK // channels
    launch(
        _pack, (cdiv(images * height * width, pixels), cdiv(padded, channels)),
        a, *a.stride(), b, *((0,) * 4 if b is None else b.stride()),
        out, images * height * width, height, width,
        A=a.shape[1], B=0 if b is None else b.shape[1], PADDED=padded,
        PIXELS=pixels, CHANNELS=channels, num_warps=8,
    )  # fmt: skip
