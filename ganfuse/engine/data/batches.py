"""What all loaders share: a pair as it is stored, and the step from stored pixels to a batch."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided
from torch import Tensor

from ganfuse.engine.data import transforms
from ganfuse.engine.data.examples import Examples
from ganfuse.engine.data.geometry import Geometry
from ganfuse.engine.data.sides import Side, cast
from ganfuse.engine.images import Picture
from ganfuse.kernels.crop import crop


def storage(side: Side) -> tuple[int, np.dtype]:
    """The channels and dtype in which a side is stored. Labels are stored as class indices."""
    if side.kind == "labels":
        return 1, np.dtype("uint8")
    return side.channels, np.dtype(
        side.dtype if side.dtype in ("uint8", "uint16", "int16") else "f4"
    )


def stored_bytes(examples: Examples, geometry: Geometry) -> int:
    """The size of all pairs as they are stored."""
    pixel = sum(channels * dtype.itemsize for channels, dtype in map(storage, examples.stored))
    return pixel * int(geometry.loaded().prod(1).sum())


def prepare(
    examples: Examples, geometry: Geometry, pair: int, pictures: list[Picture] | None = None
) -> list[np.ndarray]:
    """A pair's layers, clipped to their ranges and at the size that crops are cut from."""
    layers = zip(examples.stored, examples.layers(pair, pictures), strict=True)
    return [prepare_layer(side, pixels, geometry) for side, pixels in layers]


def prepare_layer(side: Side, pixels: np.ndarray, geometry: Geometry) -> np.ndarray:
    """One conformed image as it is stored."""
    pixels = side.classes(pixels)[:, :, None] if side.kind == "labels" else _clip(side, pixels)
    if geometry.load is None:
        lack = [
            (0, max(0, want - have))
            for want, have in zip(geometry.size, pixels.shape, strict=False)
        ]
        return np.pad(pixels, [*lack, (0, 0)], "symmetric") if np.any(lack) else pixels
    if side.kind == "labels":
        return resized(pixels, geometry.load, transforms.resize_nearest)
    return _clip(side, resized(pixels, geometry.load))


def resized(
    pixels: np.ndarray,
    size: tuple[int, int] | None,
    resize: Callable[[Tensor, int, int], Tensor] = transforms.resize,
) -> np.ndarray:
    """An H×W×C array at `size`, if one is given. What was not uint8 may come back as float32."""
    if size is None or pixels.shape[:2] == size:
        return pixels
    pixels = np.require(pixels, np.uint8 if pixels.dtype == np.uint8 else np.float32, ["C", "W"])
    # Views are made in numpy, where they cost least and keep the GIL from changing hands.
    image = torch.from_numpy(pixels.reshape(1, *pixels.shape).transpose(0, 3, 1, 2))
    return resize(image, *size).numpy()[0].transpose(1, 2, 0)


def window_rows(
    first: np.ndarray, stride: np.ndarray | int, flip: np.ndarray, width: int
) -> np.ndarray:
    """The crop kernel's rows, for windows whose top left pixels are at `first`."""
    return np.stack(np.broadcast_arrays(first + flip * (width - 1), stride, 1 - 2 * flip), axis=-1)


class Assembler:
    """Cuts (input, target) out of stored pixels: one kernel for each side of ordinary data."""

    def __init__(self, examples: Examples, size: tuple[int, int], device: torch.device) -> None:
        def on_device(values: object) -> Tensor:
            return torch.tensor(values, dtype=torch.float32, device=device)

        self.size, self.task = size, examples.pairing.task
        self.terms = [
            tuple(map(on_device, ([1], [0]) if side.kind == "labels" else side.affine()))
            for side in examples.stored
        ]
        self.codes = [on_device(s.codes()) if s.kind == "labels" else None for s in examples.stored]
        self.hole = transforms.hole(torch.empty(0, 0, *size, device=device))

    def __call__(self, stored: Sequence[Tensor], rows: Tensor) -> tuple[Tensor, Tensor]:
        layers = []
        for pixels, (scale, shift), codes in zip(stored, self.terms, self.codes, strict=True):
            cut = crop if pixels.is_cuda else _crop_on_host
            layer = cut(pixels, rows, self.size, scale, shift)
            if codes is not None:
                # While the kernels only compile, a crop is garbage, and must still be an index.
                layer = codes[layer[:, 0].long().clamp_(0, len(codes) - 1)].permute(0, 3, 1, 2)
            layers.append(layer)
        *inputs, target = layers
        if self.task == "colorize":
            source, target = transforms.to_lab(target)
        elif self.task == "inpaint":
            source = torch.where(self.hole, 0, target)
        else:
            source = inputs[0] if len(inputs) == 1 else torch.cat(inputs, 1)
        last = torch.channels_last
        return source.contiguous(memory_format=last), target.contiguous(memory_format=last)


def empty(shape: tuple[int, ...], side: Side, **options: object) -> Tensor:
    """An unfilled tensor of `shape` stored pixels."""
    channels, dtype = storage(side)
    return torch.empty(*shape, channels, dtype=getattr(torch, dtype.name), **options)  # type: ignore[call-overload]


def _crop_on_host(
    pixels: Tensor, windows: Tensor, size: tuple[int, int], scale: Tensor, shift: Tensor
) -> Tensor:
    """`crop` by whole rows, which on a CPU is many times faster than gathering pixels."""
    (height, width), stored = size, pixels.numpy()
    row = width * stored.shape[1]
    scales, shifts = np.tile(scale.numpy(), width), np.tile(shift.numpy(), width)
    result = np.empty((len(windows), height, width, stored.shape[1]), np.float32)
    for out, (first, down, across) in zip(result, windows.tolist(), strict=True):
        start = stored[first if across > 0 else first - width + 1 :]
        window = as_strided(start, out.shape, (down * stored.strides[0], *stored.strides))
        flat = out.reshape(height, row)
        flat[:] = (window if across > 0 else cv2.flip(window, 1)).reshape(height, row)
        flat *= scales
        flat += shifts
    return torch.from_numpy(result).permute(0, 3, 1, 2)


def _clip(side: Side, pixels: np.ndarray) -> np.ndarray:
    dtype = storage(side)[1].name
    if dtype == "uint8" and max(side.low) <= 0 and min(side.high) >= 255:
        return pixels
    low, high = (cast(np.array(ends), dtype) for ends in (side.low, side.high))
    if len(set(side.low)) == len(set(side.high)) == 1:
        low, high = low[0], high[0]  # Numpy is several times faster with scalars.
    return cast(np.clip(pixels, low, high), dtype)
