"""Run a generator over an image too large to hold its activations, with the untiled result.

Any window of any layer can be computed from a slightly larger window of the layers before it,
once their norms' statistics are known. So the layers are visited in order. A sweep of tiles
gathers each per-image norm's statistics over the whole image, and they are then frozen. Maps that
are small enough are kept whole during their sweep. Those are the deep ones, whose reach is wide,
so the windows that have to be recomputed overlap by only a few dozen pixels.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ganfuse.engine.pix2pix.nets import Generator
from ganfuse.engine.pix2pix.resnet import ResNet
from ganfuse.kernels.block import EPSILON, Block, activate
from ganfuse.kernels.hashing import fold
from ganfuse.kernels.random import drop_below

# Rows and columns of a map.
Window = tuple[range, range]
IMAGE = -1


@dataclass
class _Layer:
    block: Block
    # The layers whose results are joined as its input, and the one that is added to its result.
    sources: tuple[int, ...]
    shortcut: int | None
    # Reflected pixels around the input, where the block's own zero padding is not used.
    margin: int

    def reach(self, wanted: range) -> range:
        """The input pixels that these output pixels depend on, borders included."""
        spec = self.block.spec
        first, last = wanted[0], wanted[-1]
        if spec.transposed:
            start = -((spec.kernel - 1 - first - spec.padding) // spec.stride)
            return range(start, (last + spec.padding) // spec.stride + 1)
        border = spec.padding + self.margin
        return range(first * spec.stride - border, last * spec.stride - border + spec.kernel)


def _layers(generator: nn.Module) -> list[_Layer]:
    if isinstance(generator, ResNet):
        return [
            _Layer(
                cast(Block, block), (at - 1,), generator.shortcuts.get(at), generator.margins[at]
            )
            for at, block in enumerate(generator.blocks)
        ]
    stack = cast(Generator, generator).stack
    return [
        _Layer(block, (stack.skips[at], at - 1) if at in stack.skips else (at - 1,), None, 0)
        for at, block in enumerate(stack)
    ]


class Tiler:
    """One image's pass through a generator.

    `read(window)` gives the generator's input there, 1×C×h×w. `size` is the padded image's. Maps
    of up to `keep` bytes are kept, about three such at a time.
    """

    def __init__(
        self,
        generator: nn.Module,
        read: Callable[[Window], Tensor],
        size: tuple[int, int],
        tile: int,
        keep: int,
        keys: Tensor | None = None,
    ) -> None:
        self.layers = _layers(generator)
        self.read, self.tile, self.keep, self.keys = read, tile, keep, keys
        self.sizes = {IMAGE: size}
        for index, layer in enumerate(self.layers):
            spec = layer.block.spec
            height, width = (
                side * spec.stride if spec.transposed else side // spec.stride
                for side in self.sizes[index - 1]
            )
            self.sizes[index] = (height, width)
        self.kept: dict[int, Tensor] = {}
        self.statistics: dict[int, tuple[Tensor, Tensor]] = {}

    def tiles(self, progress: Callable[[float], None]) -> Iterator[tuple[Window, Tensor]]:
        """The output, tile by tile. `progress` is told the share of the layers that is done."""
        last = len(self.layers) - 1
        for index in range(last):
            self._sweep(index)
            progress((index + 1) / len(self.layers))
        for window in self._grid(last):
            yield window, self._finish(last, window, *self._convolved(last, window))

    def _sweep(self, index: int) -> None:
        """Freeze a layer's statistics, and keep its map if that is small enough."""
        layer, (height, width) = self.layers[index], self.sizes[index]
        spec, weight = layer.block.spec, layer.block.weight
        whole = None
        if spec.outputs * height * width * weight.element_size() <= self.keep:
            whole = weight.new_empty(1, height, width, spec.outputs).permute(0, 3, 1, 2)
        elif spec.norm != "image":
            return
        moments = _Moments()
        for window in self._grid(index):
            x, _ = self._convolved(index, window)
            if spec.norm == "image":
                moments.add(x)
            if whole is not None:
                _cut(whole, window).copy_(x)
        if spec.norm == "image":
            self.statistics[index] = (moments.mean.to(weight), moments.variance.to(weight))
        if whole is not None:
            for window in self._grid(index):
                part = _cut(whole, window)
                added = None if layer.shortcut is None else _cut(self.kept[layer.shortcut], window)
                part.copy_(self._finish(index, window, part, added))
            self.kept[index] = whole
            needed = self._windows(len(self.layers) - 1, (range(1), range(1)))
            self.kept = {at: kept for at, kept in self.kept.items() if at in needed}

    def _grid(self, index: int) -> Iterator[Window]:
        size = self.sizes[index]
        step = max(4, self.tile * size[0] // self.sizes[IMAGE][0])
        rows, columns = (
            [range(side)[at : at + step] for at in range(0, side, step)] for side in size
        )
        return product(rows, columns)

    def _windows(self, target: int, window: Window) -> dict[int, Window]:
        """The part of each earlier map that a window of the target depends on."""
        windows = {target: window}
        for index in range(target, IMAGE, -1):
            if index not in windows or index in self.kept:
                continue
            layer = self.layers[index]
            wanted = dict.fromkeys(layer.sources, self._inside(index, windows[index]))
            if layer.shortcut is not None:
                wanted[layer.shortcut] = windows[index]
            for source, part in wanted.items():
                rows, columns = (
                    range(min(old.start, new.start), max(old.stop, new.stop))
                    for old, new in zip(windows.get(source, part), part, strict=True)
                )
                windows[source] = (rows, columns)
        return windows

    def _inside(self, index: int, window: Window) -> Window:
        """The part of a layer's input that a window of its output needs."""
        reaches = map(self.layers[index].reach, window)
        rows, columns = (
            range(max(0, reach.start), min(side, reach.stop))
            for reach, side in zip(reaches, self.sizes[index - 1], strict=True)
        )
        return rows, columns

    def _convolved(self, target: int, window: Window) -> tuple[Tensor, Tensor | None]:
        """A window of a layer before its norm, and of the map that is added after it."""
        windows = self._windows(target, window)
        maps: dict[int, Tensor] = {}

        def part(index: int, wanted: Window) -> Tensor:
            if index in self.kept:
                return _cut(self.kept[index], wanted)
            return _cut(maps[index], wanted, windows[index])

        for index in sorted(windows.keys() - self.kept.keys()):
            if index == IMAGE:
                maps[index] = self.read(windows[index]).contiguous(
                    memory_format=torch.channels_last
                )
                continue
            layer, inside = self.layers[index], self._inside(index, windows[index])
            *skip, x = (part(source, inside) for source in layer.sources)
            x = torch.cat([skip[0].relu(), x], 1) if skip else x
            x = _convolve(layer, x, inside, windows[index])
            added = None if layer.shortcut is None else part(layer.shortcut, windows[index])
            if index < target:
                maps[index] = self._finish(index, windows[index], x, added)
                later = self.layers[index + 1 : target + 1]
                live = {at for other in later for at in (*other.sources, other.shortcut)}
                maps = {at: held for at, held in maps.items() if at in live}
        return x, added

    def _finish(self, index: int, window: Window, x: Tensor, added: Tensor | None) -> Tensor:
        """All that follows the convolution."""
        block = self.layers[index].block
        spec, norm = block.spec, block.norm
        if norm is not None:
            frozen = self.statistics.get(index) or (norm.running_mean, norm.running_var)
            x = F.batch_norm(x, *frozen, norm.weight, norm.bias, eps=EPSILON)
        x = activate(x, spec.activation)
        if spec.dropout and self.keys is not None:
            # Each element keeps the number that `kernels.random.dropout` gives it in the whole map.
            rows, columns = (torch.arange(at.start, at.stop, device=x.device) for at in window)
            pixel = rows[:, None] * self.sizes[index][1] + columns
            place = (
                pixel * spec.outputs + torch.arange(spec.outputs, device=x.device)[:, None, None]
            )
            survives = fold(fold(self.keys, index), place) >= drop_below(spec.dropout)
            x = x * survives / (1 - spec.dropout)
        return x if added is None else x + added


def _convolve(layer: _Layer, x: Tensor, inside: Window, window: Window) -> Tensor:
    """A window of the convolution, from the part of its input that lies inside the map."""
    block, spec = layer.block, layer.block.spec
    if spec.transposed:
        x = F.conv_transpose2d(x, block.weight, block.bias, spec.stride)
        rows, columns = (range(at.start * spec.stride - spec.padding, 0) for at in inside)
        return _cut(x, window, (rows, columns))
    borders = []
    for given, reach in zip(inside[::-1], map(layer.reach, window[::-1]), strict=True):
        borders += [given.start - reach.start, reach.stop - given.stop]
    if any(borders):
        x = F.pad(x, borders, "reflect" if layer.margin else "constant")
    return F.conv2d(x, block.weight, block.bias, spec.stride)


def _cut(x: Tensor, window: Window, within: Window = (range(0), range(0))) -> Tensor:
    """A window of a tensor that starts where `within` starts."""
    for dim, wanted, held in zip((2, 3), window, within, strict=True):
        x = x.narrow(dim, wanted.start - held.start, len(wanted))
    return x


class _Moments:
    """Each channel's mean and variance over many tiles, merged in float64 (Chan et al.)."""

    def __init__(self) -> None:
        self.count = 0
        self.mean = self.variance = torch.zeros((), dtype=torch.float64)

    def add(self, x: Tensor) -> None:
        mean = x.mean((0, 2, 3), keepdim=True)
        variance = (x - mean).square_().mean((0, 2, 3)).double()
        pixels = x.shape[2] * x.shape[3]
        self.count += pixels
        share, step = pixels / self.count, mean.flatten().double() - self.mean
        self.mean = self.mean + share * step
        self.variance = (1 - share) * (self.variance + share * step**2) + share * variance
