"""The ways to run a `down` or `up` pass on the kernels of `conv_triton.py`."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ganfuse.kernels import norm_triton, thin_triton
from ganfuse.kernels.choice import Candidate
from ganfuse.kernels.conv_triton import DOWN, MERGED, UP, add_taps, convolve
from ganfuse.kernels.geometry import Conv, Pass
from ganfuse.kernels.launch import cdiv, launch, pitch
from ganfuse.kernels.norm_triton import epilogue, pitched
from ganfuse.kernels.patches import Patch, describe_map, describe_matrix, patch_for
from ganfuse.kernels.tail import Form, Gradients, Saved, Tail
from ganfuse.kernels.tiles import Tile, tiles_for


class Product(NamedTuple):
    """A pass seen as a matrix product."""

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

    def plans(self) -> Iterator["Plan"]:
        """The tilings worth timing."""
        (images, height, width, inputs), (*_, outputs) = self.shapes
        stride = self.conv.stride if self.mode == DOWN.value else 1
        copyable = stride <= 2 and height % stride == width % stride == 0 and outputs % 8 == 0
        for tile in tiles_for(
            images * self.grid[0] * self.grid[1],
            outputs * self.side_by_side,
            self.taps[0] * self.taps[1] * inputs,
            self.phases // self.side_by_side,
        ):
            if self.mode == MERGED.value:
                # Each result has its own place and mask, which leaves registers for 64 a thread.
                if tile.held <= 64:
                    yield Plan(self, tile, None)
                continue
            patch = patch_for(tile.rows, images, *self.grid)
            if patch and copyable and inputs % tile.depth == 0:
                yield Plan(self, tile, patch)
                if tile.held > 64:
                    continue
            yield Plan(self, tile, None)


class Plan(NamedTuple):
    """A product with its tiling."""

    product: Product
    tile: Tile
    patch: Patch | None

    def __str__(self) -> str:
        kind = "merged " if self.product.mode == MERGED.value else "tma " if self.patch else ""
        return f"{kind}{self.tile}"

    def parts(self, x: Tensor, weights: Tensor) -> Tensor:
        """The plain result, as partial sums."""
        dtype = x.dtype if self.tile.split == 1 else torch.float32
        parts = x.new_empty(self.tile.split, *self.product.shapes[1], dtype=dtype)
        self._run(x, weights, parts)
        return parts

    def then_tail(self, x: Tensor, weights: Tensor, tail: Tail) -> Saved:
        """The tail in kernels of its own."""
        return norm_triton.forward(self.parts(x, weights), tail)

    def with_tail(self, x: Tensor, weights: Tensor, tail: Tail) -> Saved:
        """A tail without norm or dropout, in the epilogue."""
        self._run(x, weights, tail.out, tail=tail)
        return Saved()

    def takes_moments(self, group: int) -> bool:
        """Whether each tile lies within a group, and has the registers for its moments."""
        if self.patch:
            return group % self.patch.images == 0
        return self.product.mode != MERGED.value and self.tile.held <= 64

    def with_moments(self, x: Tensor, weights: Tensor, tail: Tail) -> Saved:
        """The norm's statistics in the epilogue, and the rest in one more pass."""
        groups, span = len(x) // tail.form.group, self.product.grid[0] * self.product.grid[1]
        # A tile's moments must belong to one group, so each image starts a tile.
        span += -span % self.tile.rows if groups > 1 else 0
        tiles = self._tiles(span) * self.product.phases // groups
        moments = x.new_empty(groups, tiles, 3, tail.form.padded, dtype=torch.float32)
        z = x.new_empty(self.product.shapes[1])
        self._run(x, weights, z, moments=moments, span=span)
        return norm_triton.forward(z[None], tail, moments=moments)

    def gated(self, z: Tensor, weights: Tensor, skip_grads: Tensor | None, tail: Tail) -> Gradients:
        """A data gradient, with the backward pass of the tail before it in the epilogue."""
        form, out, sums = tail.form, z.new_empty(self.product.shapes[1]), None
        if form.shifted:
            tiles = self._tiles(self.product.grid[0] * self.product.grid[1]) * self.product.phases
            sums = z.new_empty(tiles, form.padded, dtype=torch.float32)
        slope_only = tail._replace(shift=None, skip=None)
        self._run(z, weights, out, slope_only, gating=(tail.out, skip_grads, sums))
        return Gradients(out, None, sums)

    def by_taps(self, conv: Conv, x: Tensor, weights: Tensor, tail: Tail) -> Saved:
        """For one output channel: each tap is a column, so the input is read once, not k² times."""
        taps = x.new_empty(self.product.shapes[1], dtype=torch.float32)
        self._run(x, weights[0].view(self.product.conv.weights), taps)
        pixels = tail.out.numel()
        launch(
            add_taps, (cdiv(pixels, 128),), taps, tail.shift, *pitched(tail.out),
            pixels, *conv.fine[1:3], *conv.coarse[1:3],
            KERNEL=conv.kernel, STRIDE=conv.stride, PADDING=conv.padding, BLOCK=128,
        )  # fmt: skip
        return Saved()

    def _tiles(self, span: int) -> int:
        images = self.product.conv.images
        if self.patch:
            return self.patch.covering(images, *self.product.grid)
        return cdiv(images * span, self.tile.rows)

    def _run(
        self,
        x: Tensor,
        weights: Tensor,
        out: Tensor,
        tail: Tail | None = None,
        moments: Tensor | None = None,
        span: int | None = None,
        gating: tuple[Tensor, Tensor | None, Tensor | None] | None = None,
    ) -> None:
        product, tile, patch = self
        conv, down = product.conv, product.mode == DOWN.value
        (images, *source_size, inputs), (_, *out_size, outputs) = product.shapes
        span = span or product.grid[0] * product.grid[1]
        across = cdiv(outputs * product.side_by_side, tile.columns)
        programs = self._tiles(span) * across * product.phases // product.side_by_side
        gate, skip_grads, bias_grads = gating or (None, None, None)
        arguments, options = epilogue(out, tail)
        operands: tuple[Any, Any] = (x, weights)
        if patch:
            block = (tile.columns, tile.depth) if down else (tile.depth, tile.columns)
            source = describe_map(x, conv.stride if down else 1, patch, tile.depth)
            operands = (source, describe_matrix(weights.flatten(1), *block))
        launch(
            convolve, (programs, tile.split), *operands, *arguments, moments,
            *pitched(gate), *pitched(skip_grads), bias_grads,
            images, *source_size, *out_size, *product.grid, span, *product.taps, *product.first,
            pitch(inputs), pitch(outputs), pitch(out.shape[-1]),
            MODE=product.mode, KERNEL=conv.kernel, STRIDE=conv.stride, PADDING=conv.padding,
            WHOLE=inputs % tile.depth == 0, PATCH=patch and tuple(patch), **options, **tile.options,
        )  # fmt: skip


def forward_candidates(conv: Conv, which: Pass, form: Form) -> dict[str, Candidate]:
    """Each takes the input, the weights and the tail, and gives `Saved`."""
    found: dict[str, Candidate] = {}
    simple = not (form.group or form.dropout)
    for plan in _plans(conv, which):
        whole = plan.tile.split == 1
        if whole and simple:
            found[f"triton {plan}"] = plan.with_tail
            continue
        found[f"triton {plan}"] = plan.then_tail
        large = form.group and not form.given and not norm_triton.is_small(form)
        if whole and large and plan.takes_moments(form.group):
            found[f"triton {plan} +statistics"] = plan.with_moments
    if simple:
        found |= thin_triton.candidates(conv, which, thin_triton.Walk.with_tail)
    linear = simple and form.activation == "none" and not form.skips
    if which == "down" and linear and form.shape[3] == 1 and conv.kernel > 1:
        taps = conv._replace(filters=conv.kernel**2, kernel=1, stride=1, padding=0)
        for plan in _plans(taps, "down"):
            plan = plan._replace(tile=plan.tile._replace(split=1))
            found[f"triton taps {plan}"] = partial(plan.by_taps, conv)
    return found


def data_candidates(conv: Conv, which: Pass) -> dict[str, Candidate]:
    """Each takes a gradient and the weights, and gives partial sums."""
    found: dict[str, Candidate] = {f"triton {plan}": plan.parts for plan in _plans(conv, which)}
    return found | thin_triton.candidates(conv, which, thin_triton.Walk.parts)


def gated_candidates(conv: Conv, which: Pass) -> dict[str, Candidate]:
    """Each takes a gradient, the weights, the skip's gradient and a tail, and gives `Gradients`."""
    return {
        f"triton {plan} +gate": plan.gated
        for plan in _plans(conv, which)
        if plan.tile.split == 1 and plan.tile.held <= 64 and plan.product.mode != MERGED.value
    }


def _plans(conv: Conv, which: Pass) -> Iterator[Plan]:
    stride, fine, coarse = conv.stride, conv.fine[1:3], conv.coarse[1:3]
    if which == "down":
        rows, columns = conv.live_taps
        live = (len(rows), len(columns))
        yield from Product(conv, DOWN.value, coarse, live, (rows.start, columns.start)).plans()
        return
    if conv.kernel % stride:
        return
    reach = conv.kernel // stride
    if stride == 1 or conv.channels > 16:
        lone = [
            steps == 1 and side <= stride and (stride - 1 + conv.padding) // stride < reach
            for side, steps in zip(fine, coarse, strict=True)
        ]
        grid = (cdiv(fine[0], stride), cdiv(fine[1], stride))
        taps = (1 if lone[0] else reach, 1 if lone[1] else reach)
        yield from Product(conv, UP.value, grid, taps, (int(lone[0]), int(lone[1]))).plans()
    if stride > 1 and conv.channels <= 64:
        height, width = (
            (side - 1 + conv.padding) // stride - conv.padding // stride + 1 for side in fine
        )
        yield from Product(conv, MERGED.value, (height, width), (reach, reach), (0, 0)).plans()
