"""The backward pass of `tail.py`, in Triton, on the tiles of `norm_triton.py`.

With g the gradient of the norm's output and x̂ its normalised input, the input's gradient is
(g - mean(g) - x̂ mean(g x̂)) × scale / σ. Small maps take one kernel. Large ones take two: the
first gives each tile's sums, the second derives g again, which costs less than storing it.
"""

from functools import partial

import torch
import triton
import triton.language as tl
from torch import Tensor

from ganfuse.kernels.choice import Candidate
from ganfuse.kernels.common_triton import activate, load_sum, wait_for_inputs
from ganfuse.kernels.launch import cdiv, launch, pitch
from ganfuse.kernels.norm_triton import (
    EPSILON,
    SIZES,
    Tiling,
    dropout_arguments,
    dropout_factor,
    extent,
    locate,
    merges_in_place,
    partial_sums,
    pitched,
    tilings,
)
from ganfuse.kernels.tail import Form, Gradients, Saved, Tail


@triton.jit
def _add_tiles(
    sums: tl.tensor, tiles: tl.tensor, channel: tl.tensor, channels: tl.tensor, TILES: tl.constexpr
) -> tl.tensor:  # fmt: skip
    """Both totals of one group, from its tiles × 2 × channels table."""
    plain = tl.zeros((TILES, channel.shape[0]), tl.float32)
    weighted = plain
    for first in range(0, tiles, TILES):
        tile = first + tl.arange(0, TILES)[:, None]
        at = sums + (tile * 2 * channels + channel[None, :])
        mask = (tile < tiles) & (channel < channels)[None, :]
        plain += tl.load(at, mask, 0.0)
        weighted += tl.load(at + channels, mask, 0.0)
    return tl.sum(plain, 0), tl.sum(weighted, 0)


@triton.jit(do_not_specialize=["tiles"])
def _total(
    sums: tl.tensor, totals: tl.tensor, tiles: tl.tensor, channels: tl.tensor, OVERLAP: tl.constexpr
) -> None:  # fmt: skip
    wait_for_inputs(OVERLAP)
    group, channel = tl.program_id(0), tl.program_id(1) * 8 + tl.arange(0, 8)
    plain, weighted = _add_tiles(sums + group * tiles * 2 * channels, tiles, channel, channels, 128)
    at = totals + (group * 2 * channels + channel)
    tl.store(at, plain, channel < channels)
    tl.store(at + channels, weighted, channel < channels)


@triton.jit
def _store_sums(
    row: tl.tensor, plains: tl.tensor, weighteds: tl.tensor, channel: tl.tensor, channels: tl.tensor
) -> tl.tensor:
    plain, weighted = tl.sum(plains, 0), tl.sum(weighteds, 0)
    tl.store(row, plain, channel < channels)
    tl.store(row + channels, weighted, channel < channels)
    return plain, weighted


@triton.jit(do_not_specialize=[*SIZES, "skip_count"])
def _backward(
    grads: tl.tensor, count: tl.tensor, stride: tl.tensor, grad_pitch: tl.tensor,
    skip_grads: tl.tensor, skip_count: tl.tensor, skip_stride: tl.tensor, skip_pitch: tl.tensor,
    kept: tl.tensor, kept_pitch: tl.tensor, statistics: tl.tensor,
    scale: tl.tensor, shift: tl.tensor, slope: tl.tensor,
    keys: tl.tensor, stream: tl.tensor, threshold: tl.tensor, boost: tl.tensor, area: tl.tensor,
    pixels: tl.tensor, turns: tl.tensor, channels: tl.tensor, padded: tl.tensor,
    sums: tl.tensor, known: tl.tensor, tiles: tl.tensor, result: tl.tensor,
    TANH: tl.constexpr, ONE_TILE: tl.constexpr, SKIP_UNROLL: tl.constexpr,
    PIXELS: tl.constexpr, CHANNELS: tl.constexpr, UNROLL: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    """Write this tile's `sums`, the `result`, or both. `known` are the sums of an earlier launch.

    `kept` is the norm's input or, without a norm, the block's output.
    """
    WHOLE: tl.constexpr = statistics is not None and sums is not None and result is not None
    group, _, within, channel = locate(pixels, turns, PIXELS, CHANNELS)
    wanted, own = channel < channels, tl.program_id(0) * 2 * padded + channel
    wait_for_inputs(OVERLAP)
    if statistics is not None:
        row = statistics + (group * 2 * channels + channel)
        mean = tl.load(row, wanted, 0.0)[None, :]
        variance = tl.load(row + channels, wanted, 1.0)[None, :]
        gain = tl.load(scale + channel, wanted, 0.0)[None, :]
        offset = tl.load(shift + channel, wanted, 0.0)[None, :]
    if known is not None:
        table = known + group * tiles * 2 * padded
        if ONE_TILE:
            plain = tl.load(table + channel, wanted, 0.0)
            weighted = tl.load(table + padded + channel, wanted, 0.0)
        else:
            plain, weighted = _add_tiles(table, tiles, channel, padded, 1024 // CHANNELS)
    plains = tl.zeros((PIXELS, CHANNELS), tl.float32)
    weighteds = tl.zeros((PIXELS, CHANNELS), tl.float32)
    for turn in range(1 if WHOLE else turns):
        pixel, live = group * pixels + within + turn * PIXELS, within + turn * PIXELS < pixels
        mask = live & wanted[None, :]
        y = tl.load(kept + (pixel * kept_pitch + channel[None, :]), mask, 0.0).to(tl.float32)
        g = load_sum(grads + (pixel * grad_pitch + channel[None, :]), mask, count, stride, UNROLL)
        if skip_grads is not None:
            at = skip_grads + (pixel * skip_pitch + channel[None, :])
            through_skip = load_sum(at, mask, skip_count, skip_stride, SKIP_UNROLL)
        if statistics is not None:
            inverse = tl.rsqrt(variance + EPSILON)
            normal = (y - mean) * inverse
            y = activate(normal * gain + offset, slope, TANH)
        if skip_grads is not None:
            g += tl.where(y > 0, through_skip, 0.0)
        if keys is not None:
            g *= dropout_factor(
                keys, stream, threshold, boost, pixel, live, channel, area, channels
            )
        g = g * (1 - y * y) if TANH else tl.where(y > 0, g, g * slope)
        if WHOLE:
            plain, weighted = _store_sums(sums + own, g, g * normal, channel, padded)
        elif sums is not None:
            plains += g
            if statistics is not None:
                weighteds += g * normal
        if result is not None:
            if statistics is not None:
                g -= (plain / pixels)[None, :] + normal * (weighted / pixels)[None, :]
                g *= gain * inverse
            stored = live & (channel < padded)[None, :]
            tl.store(result + (pixel * padded + channel[None, :]), g, stored)
    if sums is not None and not WHOLE:
        _store_sums(sums + own, plains, weighteds, channel, padded)


def candidates(form: Form) -> dict[str, Candidate]:
    """`backward` under each tiling."""
    return {f"triton {tiling}": partial(backward, tiling=tiling) for tiling in tilings(form)}


def backward(
    grads: Tensor,
    skip_grads: Tensor | None,
    saved: Saved,
    tail: Tail,
    dtype: torch.dtype,
    tiling: Tiling,
) -> Gradients:
    """`dtype` is that of the result's `z`."""
    form = tail.form
    (groups, pixels), grid = extent(form), tiling.grid(form)
    tiles = grid[0] // groups
    result = grads.new_empty(*form.shape[:3], form.padded, dtype=dtype)
    sums = grads.new_empty(grid[0], 2, form.padded, dtype=torch.float32) if form.shifted else None

    def run(sums: Tensor | None, known: Tensor | None, result: Tensor | None) -> None:
        rows = 0 if known is None else len(known) // groups
        launch(
            _backward, grid, *partial_sums(grads), pitched(grads)[1],
            *partial_sums(skip_grads), pitched(skip_grads)[1],
            *pitched(tail.out if saved.z is None else saved.z), saved.statistics,
            tail.scale, tail.shift, form.slope, *dropout_arguments(tail),
            pixels, tiling.turns, pitch(form.shape[3]), pitch(form.padded),
            sums, known, rows, result,
            TANH=form.activation == "tanh", ONE_TILE=rows == 1,
            SKIP_UNROLL=tiling.options(skip_grads)["UNROLL"], **tiling.options(grads),
        )  # fmt: skip

    if not form.group or pixels <= tiling.pixels:
        run(sums, None, result)
    else:
        assert sums is not None
        run(sums, None, None)
        sums = sums if merges_in_place(tiles, tiling, form) else _totals(sums, groups)
        run(None, sums, result)
    if sums is None:
        return Gradients(result, None, None)
    return Gradients(result, sums[:, 1] if form.group else None, sums[:, 0])


def _totals(sums: Tensor, groups: int) -> Tensor:
    totals = sums.new_empty(groups, *sums.shape[1:])
    channels = sums.shape[2]
    launch(_total, (groups, cdiv(channels, 8)), sums, totals, len(sums) // groups, pitch(channels))
    return totals
