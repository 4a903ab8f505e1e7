"""The forward pass of `tail.py`, in Triton. Maps are fp16, bf16 or fp32; statistics are float32.

A map is seen as groups × pixels × channels, and a program takes a tile of one group. On a small map
the tile is all of some channels' pixels, and one kernel does everything. On a large one each tile
gives its count, mean and sum of squared deviations (the convolution's epilogue may have done so),
and these are merged by Chan's rule, which stays exact under a large mean.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ganfuse.kernels import block
from ganfuse.kernels.choice import Candidate
from ganfuse.kernels.common_triton import (
    activate,
    fold,
    load_sum,
    moments_of,
    store_moments,
    wait_for_inputs,
)
from ganfuse.kernels.launch import cdiv, launch, limits, pitch, power_of_two
from ganfuse.kernels.random import drop_below
from ganfuse.kernels.tail import Form, Saved, Tail

EPSILON = tl.constexpr(block.EPSILON)
# Where the statistics come from.
NO_NORM, OWN, MERGE, GIVEN = (tl.constexpr(source) for source in range(4))
SIZES = ["count", "pixels", "turns", "area", "tiles", "stream", "threshold"]


class Tiling(NamedTuple):
    """A program's share of one group: `turns` tiles in a row, so that it reduces only once."""

    pixels: int
    channels: int
    turns: int = 1

    @property
    def warps(self) -> int:
        size = self.pixels * self.channels
        return 16 if size > 4096 else 8 if size >= 2048 else max(1, min(4, size // 64))

    def options(self, *parts: Tensor | None) -> dict[str, Any]:
        """The arguments of a launch that reads these partial sums."""
        held = cdiv(self.pixels * self.channels, 32 * self.warps)
        split = any(part is not None and len(part) > 1 for part in parts)
        unroll = max(2, min(16, 32 // held)) if split else 0
        blocks = {"PIXELS": self.pixels, "CHANNELS": self.channels, "UNROLL": unroll}
        return blocks | {"num_warps": self.warps}

    def grid(self, form: Form) -> tuple[int, int]:
        """Shares of all groups, and blocks of channels."""
        groups, pixels = extent(form)
        return groups * cdiv(pixels, self.pixels * self.turns), cdiv(form.padded, self.channels)

    def __str__(self) -> str:
        return f"{self.pixels}x{self.channels}" + f" turns {self.turns}" * (self.turns > 1)


def extent(form: Form) -> tuple[int, int]:
    """The number of groups, and of pixels in each. Without a norm, groups are only for tiling."""
    images, height, width, _ = form.shape
    group = form.group or (1 if height * width >= 256 else images)
    return images // group, group * height * width


def is_small(form: Form) -> bool:
    """Whether one program should take all of a group's pixels."""
    return extent(form)[1] <= 256


def tilings(form: Form) -> list[Tiling]:
    """Those worth timing, the usual best first."""
    groups, pixels = extent(form)
    widest = min(64, max(8, power_of_two(form.padded)))
    small = groups * pixels * form.padded < 2**22

    def filling(size: int, wide: int, waves: int) -> Tiling:
        tiling = Tiling(size // wide, wide)
        turns = math.prod(tiling.grid(form)) // (waves * limits()[0])
        return tiling._replace(turns=power_of_two(max(1, min(turns, pixels // tiling.pixels))))

    # Narrow tiles leave fewer sums to merge, which matters while launches do.
    shapes = [(2048, 16, 2), (4096, 16, 1), (2048, 64, 2)] if small else []
    shapes += [(2048, 64, 8), (4096, 64, 4), (2048, 32, 4), (4096, 64, 64)][: 1 if small else 4]
    tiled = list(dict.fromkeys(filling(size, min(wide, widest), n) for size, wide, n in shapes))
    if pixels > 1024 or (pixels > 256 and not form.group):
        return tiled
    tall = next(size for size in (16, 64, 256, 1024) if size >= pixels)
    wide = max(8, min(widest, 4096 // tall))
    # Narrower programs are more programs, which a small batch needs to fill the GPU.
    narrow = max(8, min(wide, power_of_two(groups * form.padded) // 128))
    whole = list(dict.fromkeys([Tiling(tall, narrow), Tiling(tall, wide)]))
    return whole if is_small(form) else tiled + whole


@triton.jit
def locate(
    pixels: tl.tensor, turns: tl.tensor, PIXELS: tl.constexpr, CHANNELS: tl.constexpr
) -> tl.tensor:
    """This program's group and share, its first tile's pixels in the group, and its channels."""
    shares = tl.cdiv(pixels, PIXELS * turns)
    share = tl.program_id(0) % shares
    within = share * turns * PIXELS + tl.arange(0, PIXELS)[:, None]
    channel = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)
    return tl.program_id(0) // shares, share, within, channel


@triton.jit
def dropout_factor(
    keys: tl.tensor, stream: tl.tensor, threshold: tl.tensor, boost: tl.tensor,
    pixel: tl.tensor, live: tl.tensor, channel: tl.tensor, area: tl.tensor, channels: tl.tensor,
) -> tl.tensor:  # fmt: skip
    """0 or `boost` for each element, as `random.dropout` decides."""
    key = fold(tl.load(keys + pixel // area, live, 0), stream)
    bits = fold(key, pixel % area * channels + channel[None, :]).to(tl.int32)
    return tl.where(bits >= threshold, boost, 0.0)


@triton.jit
def _merged(
    moments: tl.tensor, tiles: tl.tensor, channel: tl.tensor, channels: tl.tensor,
    TILES: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """The mean and variance of one group, from its tiles × 3 × channels table."""
    count = tl.zeros((TILES, channel.shape[0]), tl.float32)
    mean, spread = count, count
    for first in range(0, tiles, TILES):
        tile = first + tl.arange(0, TILES)[:, None]
        at = moments + (tile * 3 * channels + channel[None, :])
        mask = (tile < tiles) & (channel < channels)[None, :]
        more = tl.load(at, mask, 0.0)
        gap = tl.load(at + channels, mask, 0.0) - mean
        weight = more / tl.maximum(count + more, 1.0)
        spread += tl.load(at + 2 * channels, mask, 0.0) + gap * gap * count * weight
        mean += gap * weight
        count += more
    total, overall, spread = _pooled(count, mean, spread)
    return overall, spread / total


@triton.jit
def _pooled(count: tl.tensor, mean: tl.tensor, spread: tl.tensor) -> tl.tensor:
    """The moments of each column, from those of its rows."""
    total = tl.maximum(tl.sum(count, 0), 1.0)
    overall = tl.sum(count * mean, 0) / total
    gap = mean - overall[None, :]
    return total, overall + tl.sum(count * gap, 0) / total, tl.sum(spread + count * gap * gap, 0)


@triton.jit
def _store_statistics(
    statistics: tl.tensor, mask: tl.tensor, mean: tl.tensor, variance: tl.tensor,
    channels: tl.tensor,
) -> None:  # fmt: skip
    tl.store(statistics, mean, mask)
    tl.store(statistics + channels, variance, mask)


@triton.jit(do_not_specialize=["tiles"])
def _merge(
    moments: tl.tensor, statistics: tl.tensor, tiles: tl.tensor, channels: tl.tensor,
    OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    wait_for_inputs(OVERLAP)
    group, channel = tl.program_id(0), tl.program_id(1) * 8 + tl.arange(0, 8)
    mean, variance = _merged(moments + group * tiles * 3 * channels, tiles, channel, channels, 128)
    at = statistics + (group * 2 * channels + channel)
    _store_statistics(at, channel < channels, mean, variance, channels)


@triton.jit(do_not_specialize=SIZES)
def _tile_moments(
    parts: tl.tensor, count: tl.tensor, stride: tl.tensor, z: tl.tensor, moments: tl.tensor,
    pixels: tl.tensor, turns: tl.tensor, channels: tl.tensor,
    PIXELS: tl.constexpr, CHANNELS: tl.constexpr, UNROLL: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    group, _, within, channel = locate(pixels, turns, PIXELS, CHANNELS)
    # Welford's update, for each place in the tile apart.
    seen = tl.zeros((PIXELS, 1), tl.float32)
    mean = tl.zeros((PIXELS, CHANNELS), tl.float32)
    spread = tl.zeros((PIXELS, CHANNELS), tl.float32)
    wait_for_inputs(OVERLAP)
    for turn in range(turns):
        live = within + turn * PIXELS < pixels
        at = (group * pixels + within + turn * PIXELS) * channels + channel[None, :]
        mask = live & (channel < channels)[None, :]
        value = load_sum(parts + at, mask, count, stride, UNROLL).to(z.dtype.element_ty)
        if UNROLL:
            tl.store(z + at, value, mask)
        seen += live.to(tl.float32)
        gap = tl.where(live, value.to(tl.float32) - mean, 0.0)
        mean += gap * (1 / tl.maximum(seen, 1.0))
        spread += gap * (value.to(tl.float32) - mean)
    total, overall, pooled = _pooled(seen, mean, spread)
    row = moments + (tl.program_id(0) * 3 * channels + channel)
    store_moments(row, channel < channels, total, overall, pooled, channels)


@triton.jit(do_not_specialize=SIZES)
def _finish(
    parts: tl.tensor, count: tl.tensor, stride: tl.tensor, z: tl.tensor,
    moments: tl.tensor, tiles: tl.tensor, statistics: tl.tensor, statistics_pitch: tl.tensor,
    scale: tl.tensor, shift: tl.tensor, slope: tl.tensor,
    out: tl.tensor, out_pitch: tl.tensor, skip: tl.tensor, skip_pitch: tl.tensor,
    keys: tl.tensor, stream: tl.tensor, threshold: tl.tensor, boost: tl.tensor, area: tl.tensor,
    pixels: tl.tensor, channels: tl.tensor, padded: tl.tensor,
    SOURCE: tl.constexpr, TANH: tl.constexpr,
    PIXELS: tl.constexpr, CHANNELS: tl.constexpr, UNROLL: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    group, tile, within, channel = locate(pixels, 1, PIXELS, CHANNELS)
    pixel, live = group * pixels + within, within < pixels
    wanted = channel < channels
    at, mask = pixel * padded + channel[None, :], live & wanted[None, :]
    wait_for_inputs(OVERLAP)
    h = load_sum(parts + at, mask, count, stride, UNROLL)
    offset = 0.0 if shift is None else tl.load(shift + channel, wanted, 0.0)[None, :]
    if SOURCE != NO_NORM:
        gain = tl.load(scale + channel, wanted, 0.0)
        row = statistics + (group * statistics_pitch + channel)
        if SOURCE == OWN:
            rounded = h.to(z.dtype.element_ty)
            if UNROLL:
                tl.store(z + at, rounded, mask)
            mean, spread = moments_of(rounded, live, pixels.to(tl.float32))
            h, variance = rounded.to(tl.float32), spread / pixels
        elif SOURCE == MERGE:
            mean, variance = _merged(
                moments + group * tiles * 3 * channels, tiles, channel, channels, 1024 // CHANNELS
            )
        else:
            mean, variance = tl.load(row, wanted, 0.0), tl.load(row + channels, wanted, 1.0)
        if SOURCE != GIVEN:
            _store_statistics(row, wanted & (tile == 0), mean, variance, channels)
        h = (h - mean[None, :]) * tl.rsqrt(variance + EPSILON)[None, :] * gain[None, :]
    y = activate(h + offset, slope, TANH)
    if keys is not None:
        y *= dropout_factor(keys, stream, threshold, boost, pixel, live, channel, area, channels)
    tl.store(out + (pixel * out_pitch + channel[None, :]), y, mask)
    if skip is not None:
        tl.store(skip + (pixel * skip_pitch + channel[None, :]), tl.where(y > 0, y, 0.0), mask)


def candidates(form: Form) -> dict[str, Candidate]:
    """`forward` under each tiling."""
    return {f"triton {tiling}": partial(forward, tiling=tiling) for tiling in tilings(form)}


def forward(
    parts: Tensor, tail: Tail, tiling: Tiling | None = None, moments: Tensor | None = None
) -> Saved:
    """`moments`, groups × tiles × 3 × C, are the convolution's, if it has taken them."""
    form = tail.form
    tiling = tiling or tilings(form)[0]
    # The last pass reduces nothing, so it gains nothing from taking turns.
    last = tiling._replace(turns=1)
    (groups, pixels), grid, channels = extent(form), tiling.grid(form), form.shape[3]
    source, z, statistics = NO_NORM, None, tail.statistics
    if form.given:
        source = GIVEN
    elif form.group:
        working = tail.skip if tail.skip is not None else tail.out
        z = parts[0] if len(parts) == 1 else parts.new_empty(form.shape, dtype=working.dtype)
        statistics = parts.new_empty(groups, 2, channels, dtype=torch.float32)
        source = OWN if moments is None and pixels <= tiling.pixels else MERGE
    if source is MERGE:
        assert z is not None and statistics is not None
        if moments is None:
            moments = statistics.new_empty(groups, grid[0] // groups, 3, channels)
            arguments = (*partial_sums(parts), z, moments, pixels, tiling.turns, pitch(channels))
            launch(_tile_moments, grid, *arguments, **tiling.options(parts))
            parts = z[None]
        if not merges_in_place(moments.shape[1], last, form):
            arguments = (moments, statistics, moments.shape[1], pitch(channels))
            launch(_merge, (groups, cdiv(channels, 8)), *arguments)
            source, moments = GIVEN, None
    launch(
        _finish, last.grid(form), *partial_sums(parts), z if source is OWN else None,
        moments, 0 if moments is None else moments.shape[1],
        statistics, pitch(0 if form.given else 2 * channels), tail.scale, tail.shift, form.slope,
        *pitched(tail.out), *pitched(tail.skip), *dropout_arguments(tail),
        pixels, pitch(channels), pitch(form.padded),
        SOURCE=source.value, TANH=form.activation == "tanh", **tiling.options(parts),
    )  # fmt: skip
    return Saved(z, statistics)


def merges_in_place(tiles: int, tiling: Tiling, form: Form) -> bool:
    """Whether every program merging its group's tiles beats one more launch that does it once."""
    few_programs = math.prod(tiling.grid(form)) <= 4 * limits()[0]
    return (
        tiles * tiling.channels <= 2048
        if few_programs
        else 16 * tiles <= tiling.pixels * tiling.turns
    )


def partial_sums(parts: Tensor | None) -> tuple[Any, ...]:
    """A kernel's arguments for partial sums: where they are, how many, and how far apart."""
    if parts is None:
        return None, 0, None
    return parts, len(parts), parts.stride(0) if len(parts) > 1 else None


def epilogue(out: Tensor, tail: Tail | None) -> tuple[tuple[Any, ...], dict[str, bool]]:
    """A convolution's arguments and options for `store_activated`. No tail gives the plain sums."""
    bias, skip, slope = (tail.shift, tail.skip, tail.form.slope) if tail else (None, None, None)
    tanh = bool(tail and tail.form.activation == "tanh")
    return (*pitched(out), *pitched(skip), bias, slope), {"TANH": tanh}


def pitched(x: Tensor | None) -> tuple[Any, ...]:
    """A kernel's arguments for a map that may be a slice: where it is, and a pixel's stride."""
    if x is None:
        return None, None
    # torch gives a side of length one any stride, so the pixel's is that of the first longer side.
    strides = [x.stride(side) for side in (-2, -3, -4) if x.shape[side] > 1]
    return x, pitch(strides[0] if strides else x.shape[-1])


def dropout_arguments(tail: Tail) -> tuple[Any, ...]:
    """A kernel's arguments for `dropout_factor`."""
    rate, (_, height, width, _) = tail.form.dropout, tail.form.shape
    keys = None if tail.keys is None else tail.keys.contiguous()
    return keys, tail.stream, drop_below(rate), 1 / (1 - rate), height * width
