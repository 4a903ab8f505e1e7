"""The `down` and `up` passes of `geometry.py` as implicit GEMMs, in Triton.

source   N×H×W×C, contiguous; fp16 or bf16 (fp32 under the interpreter)
weights  K×k×k×C, contiguous, in the same dtype
Sums are float32. A row of the product is a pixel, and a column a channel. Sizes are run-time
arguments, so layers and image sizes share their compiled kernels. Given a PATCH, both operands are
descriptors (`patches.py`) and a tile's rows are a patch; otherwise they are consecutive pixels.

`up` at stride s has s² phases, each a (k/s)×(k/s) convolution that fills every s-th pixel.
A program takes one phase, or in `MERGED` mode all: the phases then stand side by side as columns,
which reads the source once instead of s² times and suits few channels.

The epilogue adds the bias, activates and writes the skip; or, before a norm, writes each tile's
moments. A split sum gives float32 parts, which the next kernel adds.

Given a `gate`, the product is a data gradient, and `gate` is the output of a block without a norm.
The epilogue is then that block's, backward: it adds `skip_grads`, applies the activation's slope,
and writes each tile's part of the bias's gradient to `bias_grads`.
"""

import triton
import triton.language as tl

from ganfuse.kernels.common_triton import (
    moments_of,
    store_activated,
    store_moments,
    wait_for_inputs,
)
from ganfuse.kernels.patches import load_patch, patch_corner

DOWN, UP, MERGED = (tl.constexpr(mode) for mode in range(3))
_SIZES = ["source_h", "source_w", "out_h", "out_w"]
_PLAN = ["images", "grid_h", "grid_w", "span", "taps_h", "taps_w", "first_h", "first_w"]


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


@triton.jit(do_not_specialize=_SIZES + _PLAN)
def convolve(
    source: tl.tensor, weights: tl.tensor, out: tl.tensor,
    out_pitch: tl.tensor, skip: tl.tensor, skip_pitch: tl.tensor, bias: tl.tensor, slope: tl.tensor,
    moments: tl.tensor, gate: tl.tensor, gate_pitch: tl.tensor,
    skip_grads: tl.tensor, skip_grads_pitch: tl.tensor, bias_grads: tl.tensor,
    images: tl.tensor, source_h: tl.tensor, source_w: tl.tensor, out_h: tl.tensor, out_w: tl.tensor,
    grid_h: tl.tensor, grid_w: tl.tensor, span: tl.tensor,
    taps_h: tl.tensor, taps_w: tl.tensor, first_h: tl.tensor, first_w: tl.tensor,
    inputs: tl.tensor, outputs: tl.tensor, kept: tl.tensor,
    MODE: tl.constexpr, KERNEL: tl.constexpr, STRIDE: tl.constexpr, PADDING: tl.constexpr,
    WHOLE: tl.constexpr, TANH: tl.constexpr, PATCH: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    """Each image gives grid_h × grid_w rows, `span` apart. WHOLE: DEPTH divides the channels."""
    PHASES: tl.constexpr = 1 if MODE == DOWN else STRIDE * STRIDE
    SIDE_BY_SIDE: tl.constexpr = PHASES if MODE == MERGED else 1
    ALONG: tl.constexpr = 1 if MODE == DOWN else -1
    TAP_STEP: tl.constexpr = 1 if MODE == DOWN else STRIDE
    # Programs that read the same pixels are neighbours, and so meet in the cache.
    across = tl.cdiv(outputs * SIDE_BY_SIDE, COLUMNS)
    first_column = tl.program_id(0) % across * COLUMNS
    column = first_column + tl.arange(0, COLUMNS)[None, :]
    live_column = column < outputs * SIDE_BY_SIDE
    tile = tl.program_id(0) // across // (PHASES // SIDE_BY_SIDE)
    if MODE == MERGED:
        phase, channel = column // outputs, column % outputs
    else:
        phase, channel = tl.program_id(0) // across % PHASES, column
    row = tl.arange(0, ROWS)[:, None]
    if PATCH is None:
        row += tile * ROWS
        image, i, j = row // span, row % span // grid_w, row % span % grid_w
    else:
        first_image, top, left = patch_corner(tile, grid_h, grid_w, PATCH)
        image = first_image + row // (PATCH[1] * PATCH[2])
        i, j = top + row // PATCH[2] % PATCH[1], left + row % PATCH[2]
    live_row = (image < images) & (i < grid_h)
    y, r, out_y = _axis(i, phase // STRIDE, first_h, MODE, STRIDE, PADDING)
    x, t, out_x = _axis(j, phase % STRIDE, first_w, MODE, STRIDE, PADDING)

    terms = taps_h * taps_w * inputs
    share = tl.cdiv(tl.cdiv(terms, DEPTH), tl.num_programs(1))
    begin = tl.program_id(1) * share
    end = tl.minimum(begin + share, tl.cdiv(terms, DEPTH))
    # Computed transposed, a patch is the right operand, which Hopper reads straight from shared
    # memory, and a channel's pixels lie within one warp, which makes its moments cheap. Without
    # a patch, each thread would then work out too many pixels' places for the moments' mask.
    FLIP: tl.constexpr = COLUMNS >= 64 and (PATCH is not None or moments is None)
    total = tl.zeros((COLUMNS, ROWS) if FLIP else (ROWS, COLUMNS), tl.float32)
    if PATCH is None:
        pixels = ((image * source_h + y) * source_w + x) * inputs
        # A row past the end gets a place that no tap can bring inside the source.
        y = tl.where(live_row, y, -KERNEL)
        if MODE == DOWN:
            filters = (channel * KERNEL * KERNEL + r * KERNEL + t) * inputs
        else:
            filters = (r * KERNEL + t) * outputs + channel
        offsets = tl.arange(0, DEPTH)
        wait_for_inputs(OVERLAP)
        for step in range(begin, end):
            dy, dx, depth = _tap(step * DEPTH, offsets[None, :], inputs, taps_w, WHOLE)
            inside = (y + ALONG * dy).to(tl.uint32) < source_h.to(tl.uint32)
            inside &= (x + ALONG * dx).to(tl.uint32) < source_w.to(tl.uint32)
            at = pixels + (ALONG * (dy * source_w + dx) * inputs + depth)
            a = tl.load(source + at, inside if WHOLE else inside & (dy < taps_h), 0.0)
            dy, dx, depth = _tap(step * DEPTH, offsets[:, None], inputs, taps_w, WHOLE)
            tap = TAP_STEP * (dy * KERNEL + dx)
            at = tap * inputs + depth if MODE == DOWN else (depth * KERNEL * KERNEL + tap) * outputs
            wanted = live_column if WHOLE else live_column & (dy < taps_h)
            b = tl.load(weights + (filters + at), wanted, 0.0)
            total = tl.dot(b.T, a.T, total) if FLIP else tl.dot(a, b, total)
    else:
        corner_y, _, _ = _axis(top, phase // STRIDE, first_h, MODE, STRIDE, PADDING)
        corner_x, _, _ = _axis(left, phase % STRIDE, first_w, MODE, STRIDE, PADDING)
        wait_for_inputs(OVERLAP)
        for step in range(begin, end):
            dy, dx, depth = _tap(step * DEPTH, 0, inputs, taps_w, True)
            a = load_patch(
                source, first_image, corner_y + ALONG * dy, corner_x + ALONG * dx, depth, inputs,
                STRIDE if MODE == DOWN else 1, ROWS, DEPTH,
            )  # fmt: skip
            tap = (r + TAP_STEP * dy) * KERNEL + t + TAP_STEP * dx
            if MODE == DOWN:
                b = weights.load([first_column, tap * inputs + depth]).T
            else:
                b = weights.load([depth, tap * outputs + first_column])
            total = tl.dot(b.T, a.T, total) if FLIP else tl.dot(a, b, total)
    if FLIP:
        total = total.T

    placed = live_row & (out_y < out_h) & (out_x < out_w)
    if MODE == MERGED:
        placed &= (out_y >= 0) & (out_x >= 0)
    mask = placed & live_column & (channel < kept)
    pixel = ((tl.program_id(1) * images + image) * out_h + out_y) * out_w + out_x
    flat = first_column + tl.arange(0, COLUMNS)
    if gate is None:
        offset = None if bias is None else tl.load(bias + channel, live_column, 0.0)
        result = store_activated(
            total, offset, slope, pixel, channel, mask, out, out_pitch, skip, skip_pitch, TANH
        )
    else:
        passed = tl.load(gate + (pixel * gate_pitch + channel), mask, 0.0) > 0
        total = total.to(out.dtype.element_ty).to(tl.float32)
        through = total
        if skip_grads is not None:
            through += tl.load(skip_grads + (pixel * skip_grads_pitch + channel), mask, 0.0)
        total = tl.where(passed, through, total * slope)
        tl.store(out + (pixel * out_pitch + channel), total, mask)
        if bias_grads is not None:
            tl.static_assert(MODE != MERGED)
            sums = tl.sum(tl.where(mask, total, 0.0), 0)
            tl.store(bias_grads + ((tile * PHASES + phase) * outputs + flat), sums, flat < outputs)
    if moments is not None:
        tl.static_assert(MODE != MERGED)
        # These are the moments of the rounded values, which are what the norm will read.
        count = tl.sum(placed.to(tl.float32), 0)
        mean, spread = moments_of(result, placed, count)
        entry = moments + ((tile * PHASES + phase) * 3 * outputs + flat)
        store_moments(entry, flat < outputs, count, mean, spread, outputs)


@triton.jit(do_not_specialize=["pixels", *_SIZES])
def add_taps(
    taps: tl.tensor, bias: tl.tensor, out: tl.tensor, out_pitch: tl.tensor, pixels: tl.tensor,
    source_h: tl.tensor, source_w: tl.tensor, out_h: tl.tensor, out_w: tl.tensor,
    KERNEL: tl.constexpr, STRIDE: tl.constexpr, PADDING: tl.constexpr,
    BLOCK: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    """Finish a one-channel convolution, from each source pixel's product with each tap."""
    pixel = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    image, i, j = pixel // out_w // out_h, pixel // out_w % out_h, pixel % out_w
    wait_for_inputs(OVERLAP)
    total = tl.zeros((BLOCK,), tl.float32) + (0.0 if bias is None else tl.load(bias))
    for tap in tl.static_range(KERNEL * KERNEL):
        y, x = i * STRIDE - PADDING + tap // KERNEL, j * STRIDE - PADDING + tap % KERNEL
        inside = (pixel < pixels) & (y >= 0) & (y < source_h) & (x >= 0) & (x < source_w)
        at = ((image * source_h + y) * source_w + x) * KERNEL * KERNEL + tap
        total += tl.load(taps + at, inside, 0.0)
    tl.store(out + pixel * out_pitch, total, pixel < pixels)
