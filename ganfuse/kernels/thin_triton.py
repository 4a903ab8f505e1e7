"""The three passes of `geometry.py` for a net's thin ends, in Triton.

These are the 4×4 layers at stride 2 whose fine side, an image, has 8 stored channels. Their sums
are so short that a general kernel spends its time on addresses and on fetching the weights. Here a
program keeps its weights and its place in the row, and walks down the map.

Maps and weights are as in `conv_triton.py`. The fine map's height and width are even.
"""

from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ganfuse.kernels.choice import Candidate
from ganfuse.kernels.common_triton import store_activated, wait_for_inputs
from ganfuse.kernels.geometry import Conv, Pass
from ganfuse.kernels.launch import cdiv, launch, limits
from ganfuse.kernels.norm_triton import epilogue
from ganfuse.kernels.tail import Saved, Tail
from ganfuse.kernels.update import State

_SIZES = ["lines", "height", "width", "turns"]


@triton.jit
def _windows(
    fine: tl.tensor, line: tl.tensor, j: tl.tensor, height: tl.tensor, width: tl.tensor
) -> tl.tensor:
    """The 4 × 4 × 8 values under each coarse pixel j of a line. Sizes are the coarse map's."""
    term = tl.arange(0, 128)[None, :]
    dy, x = term // 32 - 1, 2 * j - 1 + term // 8 % 4
    inside = (2 * (line % height) + dy).to(tl.uint32) < (2 * height).to(tl.uint32)
    inside &= (j < width) & (x >= 0) & (x < 2 * width)
    return tl.load(fine + line * width * 32 + ((dy * width + j) * 16 - 8 + term % 32), inside, 0.0)


@triton.jit(do_not_specialize=_SIZES)
def _thin_down(
    fine: tl.tensor, weights: tl.tensor, out: tl.tensor, out_pitch: tl.tensor,
    skip: tl.tensor, skip_pitch: tl.tensor, bias: tl.tensor, slope: tl.tensor,
    lines: tl.tensor, height: tl.tensor, width: tl.tensor, turns: tl.tensor,
    KEPT: tl.constexpr, TANH: tl.constexpr,
    FILTERS: tl.constexpr, PIXELS: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    j = tl.program_id(1) * PIXELS + tl.arange(0, PIXELS)[:, None]
    column = tl.arange(0, FILTERS)[None, :]
    first = tl.program_id(0) * turns
    wait_for_inputs(OVERLAP)
    w = tl.load(weights + (column * 128 + tl.arange(0, 128)[:, None]))
    offset = None if bias is None else tl.load(bias + column)
    for line in range(first, tl.minimum(first + turns, lines)):
        total = tl.dot(_windows(fine, line, j, height, width), w)
        store_activated(
            total, offset, slope, line * width + j, column, (j < width) & (column < KEPT),
            out, out_pitch, skip, skip_pitch, TANH,
        )  # fmt: skip


@triton.jit(do_not_specialize=_SIZES)
def _thin_weight(
    fine: tl.tensor, coarse: tl.tensor, parts: tl.tensor,
    lines: tl.tensor, height: tl.tensor, width: tl.tensor, turns: tl.tensor,
    FILTERS: tl.constexpr, PIXELS: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    j = tl.program_id(1) * PIXELS + tl.arange(0, PIXELS)[:, None]
    column = tl.arange(0, FILTERS)
    first = tl.program_id(0) * turns
    total = tl.zeros((FILTERS, 128), tl.float32)
    wait_for_inputs(OVERLAP)
    for line in range(first, tl.minimum(first + turns, lines)):
        a = tl.load(
            coarse + line * width * FILTERS + (j * FILTERS + column[None, :]), j < width, 0.0
        )
        total = tl.dot(a.T, _windows(fine, line, j, height, width), total)
    part = tl.program_id(0) * tl.num_programs(1) + tl.program_id(1)
    tl.store(parts + ((part * FILTERS + column[:, None]) * 128 + tl.arange(0, 128)[None, :]), total)


@triton.jit(do_not_specialize=_SIZES)
def _thin_up(
    coarse: tl.tensor, weights: tl.tensor, out: tl.tensor, out_pitch: tl.tensor,
    skip: tl.tensor, skip_pitch: tl.tensor, bias: tl.tensor, slope: tl.tensor,
    lines: tl.tensor, height: tl.tensor, width: tl.tensor, turns: tl.tensor,
    KEPT: tl.constexpr, TANH: tl.constexpr,
    FILTERS: tl.constexpr, PIXELS: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    """Each corner between four coarse pixels gives 2 × 2 fine ones.

    A row of the product is a run of `turns` corners, one below another. Each coarse line is read
    once, for the corners above it and for those below.
    """
    CHANNELS: tl.constexpr = 4 if KEPT <= 4 else 8
    run = tl.program_id(0) * PIXELS + tl.arange(0, PIXELS)[:, None]
    runs = tl.cdiv(height + 1, turns)
    j, top, image = run % (width + 1), run // (width + 1) % runs * turns, run // (width + 1) // runs
    live = image * height < lines
    column, depth = tl.arange(0, 4 * CHANNELS)[None, :], tl.arange(0, FILTERS)
    dy, dx, channel = column // (2 * CHANNELS), column // CHANNELS % 2, column % CHANNELS
    taps = weights + (depth[:, None] * 128 + (dy * 4 + dx) * 8 + channel)
    source = coarse + (((image * height + top) * width + j) * FILTERS + depth[None, :])
    x = 2 * j - 1 + dx
    wanted = live & (x >= 0) & (x < 2 * width) & (channel < KEPT)
    wait_for_inputs(OVERLAP)
    below_right, below_left = tl.load(taps), tl.load(taps + 16)
    above_right, above_left = tl.load(taps + 64), tl.load(taps + 80)
    offset = None if bias is None else tl.load(bias + channel)
    carried = tl.zeros((PIXELS, 4 * CHANNELS), tl.float32)
    for turn in range(-1, turns):
        inside = live & ((top + turn).to(tl.uint32) < height.to(tl.uint32))
        right = tl.load(source + turn * width * FILTERS, inside & (j < width), 0.0)
        left = tl.load(source + (turn * width - 1) * FILTERS, inside & (j > 0), 0.0)
        total = tl.dot(left, below_left, tl.dot(right, below_right, carried))
        carried = tl.dot(left, above_left, tl.dot(right, above_right))
        y = 2 * (top + turn) - 1 + dy
        store_activated(
            total, offset, slope, (image * 2 * height + y) * 2 * width + x, channel,
            wanted & (turn >= 0) & (y >= 0) & (y < 2 * height),
            out, out_pitch, skip, skip_pitch, TANH,
        )  # fmt: skip


class Walk(NamedTuple):
    """A program takes `pixels` places in a row, for `turns` lines of the coarse map."""

    conv: Conv
    which: Pass
    pixels: int
    turns: int
    stages: int

    def __str__(self) -> str:
        return f"triton thin {self.pixels}x{self.conv.filters} s{self.stages} turns {self.turns}"

    def with_tail(self, x: Tensor, weights: Tensor, tail: Tail) -> Saved:
        """A tail without norm or dropout, in the epilogue."""
        self._product(x, weights, tail.out, tail)
        return Saved()

    def parts(self, x: Tensor, weights: Tensor) -> Tensor:
        """The plain result, as one partial sum."""
        out = x.new_empty(self.conv.coarse if self.which == "down" else self.conv.fine)
        self._product(x, weights, out, None)
        return out[None]

    def weight(self, fine: Tensor, coarse: Tensor, _state: State | None) -> Tensor:
        """The weight gradient, as a partial sum from each program."""
        down, across = self._grid()
        parts = fine.new_empty(down * across, *self.conv.weights, dtype=torch.float32)
        self._launch(_thin_weight, fine, coarse, parts, early=False)
        return parts

    def _product(self, x: Tensor, weights: Tensor, out: Tensor, tail: Tail | None) -> None:
        arguments, options = epilogue(out, tail)
        kernel = _thin_down if self.which == "down" else _thin_up
        self._launch(kernel, x, weights, *arguments, KEPT=out.shape[3], **options)

    def _grid(self) -> tuple[int, int]:
        images, height, width, _ = self.conv.coarse
        if self.which == "up":
            return cdiv(images * cdiv(height + 1, self.turns) * (width + 1), self.pixels), 1
        return cdiv(images * height, self.turns), cdiv(width, self.pixels)

    def _launch(self, kernel: Any, *arguments: Any, **options: Any) -> None:
        images, height, width, filters = self.conv.coarse
        warps = 8 if self.pixels > 64 or (self.which == "weight" and filters > 64) else 4
        launch(
            kernel, self._grid(), *arguments, images * height, height, width, self.turns,
            FILTERS=filters, PIXELS=self.pixels, num_warps=warps, num_stages=self.stages, **options,
        )  # fmt: skip


def walks(conv: Conv, which: Pass) -> Iterator[Walk]:
    """Those worth timing. There are none unless the layer is thin and its rows are long."""
    images, height, width, filters = conv.coarse
    thin = conv[3:] == (8, filters, 4, 2, 1) and filters in (32, 64, 128)
    if not thin or conv.fine[1:3] != (2 * height, 2 * width) or width < 32:
        return
    for pixels, stages in product((64, 128) if width > 64 else (64,), (2, 3)):
        loaded = {"down": 128, "up": 2 * filters, "weight": 128 + filters}[which]
        # The loads in flight, the weights, and room to reorder a result.
        if 2 * (stages * pixels * loaded + 128 * filters) + 4 * pixels * filters > limits()[1]:
            continue
        steps = images * height * cdiv(width, pixels)
        for turns in dict.fromkeys(cdiv(steps, n * limits()[0]) for n in (1, 2, 3, 4)):
            yield Walk(
                conv, which, pixels, min(turns, height + 1) if which == "up" else turns, stages
            )


def candidates(conv: Conv, which: Pass, method: Any) -> dict[str, Candidate]:
    """`method` is the one of `Walk` that gives what the caller needs."""
    return {str(walk): partial(method, walk) for walk in walks(conv, which)}
