"""The `weight` pass of `geometry.py` as an implicit GEMM, in Triton.

fine, coarse  N×H×W×C and N×P×Q×K, contiguous; fp16 or bf16 (fp32 under the interpreter)
A row of the product is a filter, a column is a live tap's channel, and the sum runs over pixels.
The fine map is read once for each tap. At stride 1 the maps can swap roles under a mirrored kernel,
so that the narrower one is.

Given the optimiser's state, and unsplit, the epilogue is the update: the gradient never reaches
memory, and taps that only meet padding are not touched. Otherwise it writes float32 parts.
"""

import math
from functools import partial
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ganfuse.kernels import thin_triton
from ganfuse.kernels.choice import Candidate
from ganfuse.kernels.common_triton import wait_for_inputs
from ganfuse.kernels.geometry import Conv
from ganfuse.kernels.launch import cdiv, launch, pitch
from ganfuse.kernels.patches import (
    Patch,
    describe_map,
    describe_matrix,
    load_patch,
    patch_corner,
    run_of,
)
from ganfuse.kernels.tiles import Tile, tiles_for
from ganfuse.kernels.update import State
from ganfuse.kernels.update_triton import apply_gradient

# With few pixels the work is the update's, which wants many small programs in flight.
_FOR_UPDATES = (
    Tile(64, 128, 32, 8, 3),
    Tile(64, 64, 32, 8, 3),
    Tile(64, 32, 32, 4, 3),
    Tile(16, 128, 16, 4, 2),
    Tile(32, 64, 16, 4, 2),
)
# The update holds five values for each result, which larger tiles have no registers for.
_MOST_UPDATES_A_THREAD = 32
_SIZES = ["pixels", "fine_h", "fine_w", "coarse_h", "coarse_w"]


@triton.jit(do_not_specialize=[*_SIZES, "taps_h", "taps_w", "first_h", "first_w"])
def _correlate(
    fine: tl.tensor, coarse: tl.tensor, parts: tl.tensor,
    master: tl.tensor, first: tl.tensor, second: tl.tensor, average: tl.tensor, low: tl.tensor,
    hyper: tl.tensor,
    pixels: tl.tensor, fine_h: tl.tensor, fine_w: tl.tensor,
    coarse_h: tl.tensor, coarse_w: tl.tensor,
    taps_h: tl.tensor, taps_w: tl.tensor, first_h: tl.tensor, first_w: tl.tensor,
    channels: tl.tensor, filters: tl.tensor,
    KERNEL: tl.constexpr, STRIDE: tl.constexpr, PADDING: tl.constexpr,
    WHOLE: tl.constexpr, SWAPPED: tl.constexpr, PATCH: tl.constexpr,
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
    first_row = tl.program_id(0) // across * ROWS
    row = first_row + tl.arange(0, ROWS)
    steps = tl.cdiv(pixels, DEPTH)
    share = tl.cdiv(steps, tl.num_programs(1))
    begin = tl.program_id(1) * share
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    wait_for_inputs(OVERLAP)
    for step in range(begin, tl.minimum(begin + share, steps)):
        if PATCH is None:
            pixel = step * DEPTH + tl.arange(0, DEPTH)[:, None]
            live = pixel < pixels
            wanted = live & (row < filters)[None, :]
            a = tl.load(coarse + (pixel * filters + row[None, :]), wanted, 0.0)
            line = (pixel.to(tl.uint32) // coarse_w.to(tl.uint32)).to(tl.int32)
            image = (line.to(tl.uint32) // coarse_h.to(tl.uint32)).to(tl.int32)
            y = (line - image * coarse_h) * STRIDE + (r - PADDING)
            x = (pixel - line * coarse_w) * STRIDE + (t - PADDING)
            inside = y.to(tl.uint32) < fine_h.to(tl.uint32)
            inside &= x.to(tl.uint32) < fine_w.to(tl.uint32)
            at = ((image * fine_h + y) * fine_w + x) * channels + channel
            b = tl.load(fine + at, live & live_column & inside, 0.0)
        else:
            image, top, left = patch_corner(step, coarse_h, coarse_w, PATCH)
            a = coarse.load([step * DEPTH, first_row])
            b = load_patch(
                fine, image, top * STRIDE + r - PADDING, left * STRIDE + t - PADDING,
                start - tap * channels, channels, STRIDE, DEPTH, COLUMNS,
            )  # fmt: skip
        total = tl.dot(a.T, b, total)

    if SWAPPED:
        place = ((channel * KERNEL + KERNEL - 1 - r) * KERNEL + KERNEL - 1 - t) * filters + row[
            :, None
        ]
    else:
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
    views = {"": conv}
    if conv.stride == 1 and conv.kernel > conv.padding + 1:
        reverse = conv.kernel - 1 - conv.padding
        views["swapped "] = Conv(*conv.coarse, conv.channels, conv.kernel, 1, reverse)
    found: dict[str, Candidate] = {}
    for name, view in views.items():
        copyable = view.stride <= 2 and view.height % view.stride == view.width % view.stride == 0
        for tile in _tiles(view):
            patch = run_of(tile.depth, *view.coarse[:3])
            if patch and copyable and view.channels % tile.columns == view.filters % tile.rows == 0:
                found[f"triton {name}tma {tile}"] = partial(_run, view, tile, patch, bool(name))
            if not name or 4 * view.channels <= view.filters:
                found[f"triton {name}{tile}"] = partial(_run, view, tile, None, bool(name))
    return thin_triton.candidates(conv, "weight", thin_triton.Walk.weight) | found


def _tiles(conv: Conv) -> list[Tile]:
    pixels = math.prod(conv.coarse[:3])
    columns = math.prod(map(len, conv.live_taps)) * conv.channels
    if pixels <= 256 and conv.filters * columns >= 2**18:
        return list(_FOR_UPDATES)
    return tiles_for(conv.filters, columns, pixels) + list(_FOR_UPDATES) * (pixels <= 1024)


def _run(
    conv: Conv,
    tile: Tile,
    patch: Patch | None,
    swapped: bool,
    fine: Tensor,
    coarse: Tensor,
    state: State | None,
) -> Tensor | None:
    shape = conv.weights
    if swapped:
        fine, coarse, shape = coarse, fine, shape[::-1]
    rows, columns = conv.live_taps
    taps, pixels = len(rows) * len(columns), math.prod(conv.coarse[:3])
    parts, updated = None, (None,) * 6 if state is None else state[:6]
    if state is None or tile.split > 1 or tile.held > _MOST_UPDATES_A_THREAD:
        new = fine.new_empty if taps == conv.kernel**2 else fine.new_zeros
        parts, updated = new(tile.split, *shape, dtype=torch.float32), (None,) * 6
    maps: tuple[Any, Any] = (fine, coarse)
    if patch:
        described = describe_map(fine, conv.stride, patch, tile.columns)
        maps = (described, describe_matrix(coarse.flatten(0, 2), tile.depth, tile.rows))
    programs = cdiv(conv.filters, tile.rows) * cdiv(taps * conv.channels, tile.columns)
    launch(
        _correlate, (programs, tile.split), *maps, parts, *updated,
        pixels, *conv.fine[1:3], *conv.coarse[1:3],
        len(rows), len(columns), rows.start, columns.start,
        pitch(conv.channels), pitch(conv.filters),
        KERNEL=conv.kernel, STRIDE=conv.stride, PADDING=conv.padding,
        WHOLE=conv.channels % tile.columns == 0, SWAPPED=swapped, PATCH=patch and tuple(patch),
        early=False, **tile.options,
    )  # fmt: skip
    return parts
