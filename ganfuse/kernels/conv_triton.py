"""The `down` and `up` passes of `geometry.py` as implicit GEMMs, in Triton.

source   N×H×W×C, contiguous; fp16 or bf16 (fp32 under the interpreter)
weights  K×k×k×C, contiguous, in the same dtype
Sums are float32. A row of the product is a pixel, and a column a channel. Sizes are run-time
arguments, so layers and image sizes share their compiled kernels.

`up` at stride s has s² phases, each a (k/s)×(k/s) convolution that fills every s-th pixel. A program
takes one phase, or in `MERGED` mode all: the phases then stand side by side as columns, which reads
the source once instead of s² times and suits few channels.

The epilogue adds the bias, activates and writes the skip; or, before a norm, writes each tile's
moments. A split sum gives float32 parts, which the next kernel adds.
"""

from functools import partial
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ganfuse.kernels import norm_triton
from ganfuse.kernels.choice import Candidate
from ganfuse.kernels.common_triton import activate, moments_of, store_moments, wait_for_inputs
from ganfuse.kernels.geometry import Conv, Pass
from ganfuse.kernels.launch import cdiv, launch, pitch
from ganfuse.kernels.tail import Form, Saved, Tail
from ganfuse.kernels.tiles import Tile, tiles_for

DOWN, UP, MERGED = (tl.constexpr(mode) for mode in range(3))
_SIZES = ["images", "source_h", "source_w", "out_h", "out_w", "grid_h", "grid_w", "span"]


@triton.jit
def _tap(
    start: tl.tensor, offsets: tl.tensor, inputs: tl.tensor, taps_w: tl.tensor, WHOLE: tl.constexpr
) -> tl.tensor:
    """Split places in the sum into a tap's row and column, and a channel."""
    if WHOLE:
        tap = start // inputs
        channel = start - tap * inputs + offsets
    else:
        tap = (start + offsets) // inputs
        channel = (start + offsets) % inputs
    return tap // taps_w, tap % taps_w, channel


@triton.jit
def _axis(
    place: tl.tensor, phase: tl.tensor, first: tl.tensor,
    MODE: tl.constexpr, STRIDE: tl.constexpr, PADDING: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Along one axis: the first tap's place in the source and in the kernel, and the result's."""
    if MODE == DOWN:
        source, kernel, out = place * STRIDE - PADDING + first, first, place
    elif MODE == UP:
        # `first` is 1 if the source is one pixel long. Only the tap that meets it is taken then.
        reach = (phase + PADDING) // STRIDE
        source = place + reach - first * reach
        kernel = (phase + PADDING) % STRIDE + STRIDE * first * reach
        out = place * STRIDE + phase
    else:
        source, kernel = place + PADDING // STRIDE, phase
        out = source * STRIDE - PADDING + phase
    return source, kernel, out


@triton.jit(do_not_specialize=[*_SIZES, "taps_h", "taps_w", "first_h", "first_w"])
def _convolve(
    source: tl.tensor, weights: tl.tensor, out: tl.tensor,
    bias: tl.tensor, skip: tl.tensor, moments: tl.tensor,
    images: tl.tensor, source_h: tl.tensor, source_w: tl.tensor, out_h: tl.tensor, out_w: tl.tensor,
    grid_h: tl.tensor, grid_w: tl.tensor, span: tl.tensor,
    taps_h: tl.tensor, taps_w: tl.tensor, first_h: tl.tensor, first_w: tl.tensor,
    inputs: tl.tensor, outputs: tl.tensor, kept: tl.tensor,
    out_pitch: tl.tensor, skip_pitch: tl.tensor, slope: tl.tensor,
    MODE: tl.constexpr, KERNEL: tl.constexpr, STRIDE: tl.constexpr, PADDING: tl.constexpr,
    WHOLE: tl.constexpr, TANH: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    PHASES: tl.constexpr = 1 if MODE == DOWN else STRIDE * STRIDE
    SIDE_BY_SIDE: tl.constexpr = PHASES if MODE == MERGED else 1
    # Programs that read the same pixels are neighbours, and so meet in the cache.
    across = tl.cdiv(outputs * SIDE_BY_SIDE, COLUMNS)
    column = tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    tile = tl.program_id(0) // across // (PHASES // SIDE_BY_SIDE)
    if MODE == MERGED:
        phase, channel = column // outputs, column % outputs
    else:
        phase, channel = tl.program_id(0) // across % PHASES, column
    live_column = column < outputs * SIDE_BY_SIDE
    row = tile * ROWS + tl.arange(0, ROWS)[:, None]
    image, i, j = row // span, row % span // grid_w, row % span % grid_w
    live_row = (image < images) & (i < grid_h)
    y, r, out_y = _axis(i, phase // STRIDE, first_h, MODE, STRIDE, PADDING)
    x, t, out_x = _axis(j, phase % STRIDE, first_w, MODE, STRIDE, PADDING)

    ALONG: tl.constexpr = 1 if MODE == DOWN else -1
    TAP_STEP: tl.constexpr = 1 if MODE == DOWN else STRIDE
    pixels = ((image * source_h + y) * source_w + x) * inputs
    # A row past the end gets a place that no tap can bring inside the source.
    y = tl.where(live_row, y, -KERNEL)
    if MODE == DOWN:
        filters = (channel * KERNEL * KERNEL + r * KERNEL + t) * inputs
    else:
        filters = (r * KERNEL + t) * outputs + channel
    terms = taps_h * taps_w * inputs
    share = tl.cdiv(tl.cdiv(terms, DEPTH), tl.num_programs(1)) * DEPTH
    begin = tl.program_id(1) * share
    offsets = tl.arange(0, DEPTH)
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    wait_for_inputs(OVERLAP)
    for step in range(begin // DEPTH, tl.cdiv(tl.minimum(begin + share, terms), DEPTH)):
        start = step * DEPTH
        dy, dx, depth = _tap(start, offsets[None, :], inputs, taps_w, WHOLE)
        inside = ((y + ALONG * dy).to(tl.uint32) < source_h.to(tl.uint32)) & (
            (x + ALONG * dx).to(tl.uint32) < source_w.to(tl.uint32)
        )
        if not WHOLE:
            inside &= dy < taps_h
        a = tl.load(
            source + (pixels + (ALONG * (dy * source_w + dx) * inputs + depth)), inside, 0.0
        )
        dy, dx, depth = _tap(start, offsets[:, None], inputs, taps_w, WHOLE)
        tap = TAP_STEP * (dy * KERNEL + dx)
        at = tap * inputs + depth if MODE == DOWN else (depth * KERNEL * KERNEL + tap) * outputs
        b = tl.load(
            weights + (filters + at), live_column if WHOLE else live_column & (dy < taps_h), 0.0
        )
        total = tl.dot(a, b, total)

    placed = live_row & (out_y < out_h) & (out_x < out_w)
    if MODE == MERGED:
        placed &= (out_y >= 0) & (out_x >= 0)
    mask = placed & live_column & (channel < kept)
    pixel = ((tl.program_id(1) * images + image) * out_h + out_y) * out_w + out_x
    if slope is not None:
        if bias is not None:
            total += tl.load(bias + channel, live_column, 0.0)
        total = activate(total, slope, TANH)
    result = total.to(out.dtype.element_ty)
    tl.store(out + (pixel * out_pitch + channel), result, mask)
    if skip is not None:
        tl.store(skip + (pixel * skip_pitch + channel), tl.where(result > 0, result, 0.0), mask)
    if moments is not None:
        # These are the moments of the rounded values, which are what the norm will read.
        count = tl.sum(placed.to(tl.float32), 0)
        mean, spread = moments_of(result, placed, count)
        column = tl.reshape(column, (COLUMNS,))
        if MODE == MERGED:
            at_row = (tile * PHASES + column // outputs) * 3 * outputs + column % outputs
        else:
            at_row = (tile * PHASES + phase) * 3 * outputs + column
        store_moments(
            moments + at_row, column < outputs * SIDE_BY_SIDE, count, mean, spread, outputs
        )


class _Product(NamedTuple):
    """One way to see a pass as a matrix product."""

    conv: Conv
    mode: int
    # The places, in one image, that each give a row.
    grid: tuple[int, int]
    taps: tuple[int, int]
    first: tuple[int, int]

    @property
    def shapes(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Of the source and of the result."""
        conv = self.conv
        return (conv.fine, conv.coarse) if self.mode == DOWN.value else (conv.coarse, conv.fine)

    @property
    def phases(self) -> int:
        return 1 if self.mode == DOWN.value else self.conv.stride**2

    @property
    def side_by_side(self) -> int:
        return self.phases if self.mode == MERGED.value else 1

    def tilings(self) -> dict[str, Tile]:
        (images, _, _, inputs), (*_, outputs) = self.shapes
        tiles = tiles_for(
            images * self.grid[0] * self.grid[1],
            outputs * self.side_by_side,
            self.taps[0] * self.taps[1] * inputs,
            self.phases // self.side_by_side,
        )
        if self.mode != MERGED.value:
            return {f"triton {tile}": tile for tile in tiles}
        # Here each result has its own place and mask, which leaves registers for 64 a thread.
        return {f"triton merged {t}": t for t in tiles if t.rows * t.columns <= 64 * 32 * t.warps}


def forward_candidates(conv: Conv, which: Pass, form: Form) -> dict[str, Candidate]:
    """Each takes the input, the weights and the tail, and gives `Saved`."""
    return {
        name: partial(_forward, product, tile)
        for product in _products(conv, which)
        for name, tile in product.tilings().items()
    }


def data_candidates(conv: Conv, which: Pass) -> dict[str, Candidate]:
    """Each takes a gradient and the weights, and gives partial sums."""
    return {
        name: partial(_parts, product, tile)
        for product in _products(conv, which)
        for name, tile in product.tilings().items()
    }


def _products(conv: Conv, which: Pass) -> list[_Product]:
    stride, fine, coarse = conv.stride, conv.fine[1:3], conv.coarse[1:3]
    if which == "down":
        rows, columns = conv.live_taps
        live = (len(rows), len(columns))
        return [_Product(conv, DOWN.value, coarse, live, (rows.start, columns.start))]
    if conv.kernel % stride:
        return []
    reach, products = conv.kernel // stride, []
    if stride == 1 or conv.channels > 16:
        lone = [
            steps == 1 and side <= stride and (stride - 1 + conv.padding) // stride < reach
            for side, steps in zip(fine, coarse, strict=True)
        ]
        grid = (cdiv(fine[0], stride), cdiv(fine[1], stride))
        taps = (1 if lone[0] else reach, 1 if lone[1] else reach)
        products.append(_Product(conv, UP.value, grid, taps, (int(lone[0]), int(lone[1]))))
    if stride > 1 and conv.channels <= 64:
        height, width = (
            (side - 1 + conv.padding) // stride - conv.padding // stride + 1 for side in fine
        )
        products.append(_Product(conv, MERGED.value, (height, width), (reach, reach), (0, 0)))
    return products


def _forward(product: _Product, tile: Tile, x: Tensor, weights: Tensor, tail: Tail) -> Saved:
    form = tail.form
    if tile.split == 1 and not form.group and not form.dropout:
        _run(product, tile, x, weights, tail.out, tail=tail)
        return Saved()
    places = form.group * product.grid[0] * product.grid[1]
    if tile.split > 1 or form.given or places < tile.rows or norm_triton.is_small(form):
        return norm_triton.forward(_parts(product, tile, x, weights), tail)
    # A tile's moments must belong to one group, so each image starts a tile.
    span = cdiv(product.grid[0] * product.grid[1], tile.rows) * tile.rows
    span = product.grid[0] * product.grid[1] if form.group == len(x) else span
    tiles = cdiv(len(x) * span, tile.rows) * product.phases
    groups = len(x) // form.group
    moments = x.new_empty(groups, tiles // groups, 3, form.padded, dtype=torch.float32)
    z = x.new_empty(product.shapes[1])
    _run(product, tile, x, weights, z, moments=moments, span=span)
    return norm_triton.forward(z[None], tail, moments=moments)


def _parts(product: _Product, tile: Tile, x: Tensor, weights: Tensor) -> Tensor:
    dtype = x.dtype if tile.split == 1 else torch.float32
    parts = x.new_empty(tile.split, *product.shapes[1], dtype=dtype)
    _run(product, tile, x, weights, parts[0])
    return parts


def _run(
    product: _Product,
    tile: Tile,
    x: Tensor,
    weights: Tensor,
    out: Tensor,
    tail: Tail | None = None,
    moments: Tensor | None = None,
    span: int | None = None,
) -> None:
    conv = product.conv
    (images, *source_size, inputs), (_, *out_size, outputs) = product.shapes
    span = span or product.grid[0] * product.grid[1]
    programs = cdiv(images * span, tile.rows) * cdiv(outputs * product.side_by_side, tile.columns)
    bias, skip, slope = (tail.shift, tail.skip, tail.form.slope) if tail else (None, None, None)
    launch(
        _convolve, (programs * product.phases // product.side_by_side, tile.split),
        x, weights, out, bias, skip, moments,
        images, *source_size, *out_size, *product.grid, span, *product.taps, *product.first,
        pitch(inputs), pitch(outputs), pitch(out.shape[3]),
        pitch(out.stride(2)), None if skip is None else pitch(skip.stride(2)), slope,
        MODE=product.mode, KERNEL=conv.kernel, STRIDE=conv.stride, PADDING=conv.padding,
        WHOLE=inputs % tile.depth == 0, TANH=bool(tail and tail.form.activation == "tanh"),
        **tile.options,
    )  # fmt: skip
