"""The `weight` pass of `geometry.py` as an implicit GEMM, in Triton.

fine, coarse  N×H×W×C and N×P×Q×K, contiguous; fp16 or bf16 (fp32 under the interpreter)
A row of the product is a filter, a column is a live tap's channel, and the sum runs over pixels.

Given the optimiser's state, and unsplit, the epilogue is the update: the gradient never reaches
memory, and taps that only meet padding are not touched. Otherwise it writes float32 parts.
"""

import math
from functools import partial

import torch
import triton
import triton.language as tl
from torch import Tensor

from ganfuse.kernels.choice import Candidate
from ganfuse.kernels.common_triton import wait_for_inputs
from ganfuse.kernels.geometry import Conv
from ganfuse.kernels.launch import cdiv, launch, pitch
from ganfuse.kernels.tiles import Tile, tiles_for
from ganfuse.kernels.update import State
from ganfuse.kernels.update_triton import apply_gradient

# With few pixels the work is the update's, which wants many small programs in flight.
_FOR_UPDATES = (
    Tile(64, 128, 32, 8, 3),
    Tile(64, 64, 32, 8, 3),
    Tile(64, 32, 32, 4, 3),
    Tile(16, 128, 16, 4, 2),
    Tile(32, 128, 16, 4, 2),
)
# The update holds five values for each result, which larger tiles have no registers for.
_MOST_UPDATES_A_THREAD = 32
_SIZES = ["pixels", "fine_h", "fine_w", "coarse_h", "coarse_w"]


@triton.jit(do_not_specialize=[*_SIZES, "taps_h", "taps_w", "first_h", "first_w"])
def _correlate(
    fine: tl.tensor, coarse: tl.tensor, parts: tl.tensor,
    master: tl.tensor, first: tl.tensor, second: tl.tensor, average: tl.tensor, low: tl.tensor,
    hyper: tl.tensor,
    pixels: tl.tensor, fine_h: tl.tensor, fine_w: tl.tensor, coarse_h: tl.tensor, coarse_w: tl.tensor,
    taps_h: tl.tensor, taps_w: tl.tensor, first_h: tl.tensor, first_w: tl.tensor,
    channels: tl.tensor, filters: tl.tensor,
    KERNEL: tl.constexpr, STRIDE: tl.constexpr, PADDING: tl.constexpr, WHOLE: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    across = tl.cdiv(taps_h * taps_w * channels, COLUMNS)
    start = tl.program_id(0) % across * COLUMNS
    if WHOLE:
        tap = start // channels
        channel = start - tap * channels + tl.arange(0, COLUMNS)[None, :]
    else:
        tap = (start + tl.arange(0, COLUMNS)[None, :]) // channels
        channel = (start + tl.arange(0, COLUMNS)[None, :]) % channels
    live_column = tap < taps_h * taps_w
    r, t = first_h + tap // taps_w, first_w + tap % taps_w
    row = tl.program_id(0) // across * ROWS + tl.arange(0, ROWS)
    share = tl.cdiv(tl.cdiv(pixels, DEPTH), tl.num_programs(1))
    begin = tl.program_id(1) * share
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    wait_for_inputs(OVERLAP)
    for step in range(begin, tl.minimum(begin + share, tl.cdiv(pixels, DEPTH))):
        pixel = step * DEPTH + tl.arange(0, DEPTH)[:, None]
        live = pixel < pixels
        a = tl.load(coarse + (pixel * filters + row[None, :]), live & (row < filters)[None, :], 0.0)
        line = (pixel.to(tl.uint32) // coarse_w.to(tl.uint32)).to(tl.int32)
        image = (line.to(tl.uint32) // coarse_h.to(tl.uint32)).to(tl.int32)
        y = (line - image * coarse_h) * STRIDE + (r - PADDING)
        x = (pixel - line * coarse_w) * STRIDE + (t - PADDING)
        inside = (y.to(tl.uint32) < fine_h.to(tl.uint32)) & (x.to(tl.uint32) < fine_w.to(tl.uint32))
        at = ((image * fine_h + y) * fine_w + x) * channels + channel
        total = tl.dot(tl.trans(a), tl.load(fine + at, live & live_column & inside, 0.0), total)

    place = ((row[:, None] * KERNEL + r) * KERNEL + t) * channels + channel
    mask = (row < filters)[:, None] & live_column
    if parts is None:
        apply_gradient(total, place, mask, master, first, second, average, low, hyper)
    else:
        tl.store(
            parts + (tl.program_id(1) * filters * KERNEL * KERNEL * channels + place), total, mask
        )


def candidates(conv: Conv) -> dict[str, Candidate]:
    """Each takes both maps and the state, and gives parts, or None if it has updated the state."""
    pixels = math.prod(conv.coarse[:3])
    columns = math.prod(map(len, conv.live_taps)) * conv.channels
    tiles = tiles_for(conv.filters, columns, pixels)
    if pixels <= 1024:
        tiles = [tile for tile in tiles if pixels > 64 and _can_update(tile)] + list(_FOR_UPDATES)
    return {f"triton {tile}": partial(_run, conv, tile) for tile in tiles}


def _can_update(tile: Tile) -> bool:
    return tile.split == 1 and tile.rows * tile.columns <= 32 * tile.warps * _MOST_UPDATES_A_THREAD


def _run(
    conv: Conv, tile: Tile, fine: Tensor, coarse: Tensor, state: State | None
) -> Tensor | None:
    rows, columns = conv.live_taps
    taps = len(rows) * len(columns)
    if state is not None and _can_update(tile):
        parts, updated = None, state[:6]
    else:
        new = fine.new_empty if taps == conv.kernel**2 else fine.new_zeros
        parts, updated = new(tile.split, *conv.weights, dtype=torch.float32), (None,) * 6
    programs = cdiv(conv.filters, tile.rows) * cdiv(taps * conv.channels, tile.columns)
    launch(
        _correlate, (programs, tile.split), fine, coarse, parts, *updated,
        math.prod(conv.coarse[:3]), *conv.fine[1:3], *conv.coarse[1:3],
        len(rows), len(columns), rows.start, columns.start, pitch(conv.channels), pitch(conv.filters),
        KERNEL=conv.kernel, STRIDE=conv.stride, PADDING=conv.padding,
        WHOLE=conv.channels % tile.columns == 0, **tile.options,
    )  # fmt: skip
    return parts
