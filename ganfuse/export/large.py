"""Translate a large image with torch, holding only its input and output whole, in their dtypes."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ganfuse.engine.data import transforms
from ganfuse.engine.pix2pix.deployed import noise_key
from ganfuse.engine.pix2pix.nets import mirror_pad
from ganfuse.engine.pix2pix.translator import Translator
from ganfuse.export.tiling import Tiler, Window
from ganfuse.export.torch_model import TorchModel, full_precision

# The largest map that is kept whole on the CPU. On a GPU it is an eighth of the free memory.
KEEP = 2**29
STRIP_PIXELS = 2**20


def translate_large(
    model: TorchModel,
    image: np.ndarray,
    tile: int,
    resize: bool,
    seed: int | None,
    progress: Callable[[float], None],
) -> np.ndarray:
    """What `Translator` gives for a conformed H×W×C image, finished in the targets' dtype."""
    # The hole lies in the whole image, so no window can find it for itself.
    inpaint = model.card["task"] == "inpaint"
    card = model.card | {"task": None} if inpaint else model.card
    generator: Any = model.stored.generator
    translator = Translator(card, generator, resize=False)
    size = model.card["resize"] if resize else None
    small = _shrink(translator, image, size, model.device) if size else image

    def padded(side: int) -> np.ndarray:
        column = torch.arange(side).view(1, 1, side, 1)
        return mirror_pad(column, generator.multiple)[0, 0, :, 0].numpy()

    rows, columns = padded(small.shape[0]), padded(small.shape[1])
    hole = _hole(small) if inpaint else None

    def read(window: Window) -> Tensor:
        place = np.ix_(rows[window[0]], columns[window[1]])
        x = translator.encode(_tensor(small[place], model.device))
        return x if hole is None else x.masked_fill(torch.from_numpy(hole[place]).to(x.device), 0)

    keep = KEEP if model.device == "cpu" else model.free_gpu_bytes() // 8
    keys = None if seed is None else noise_key(torch.tensor([seed], device=model.device))
    tiler = Tiler(generator, read, (len(rows), len(columns)), tile, keep, keys)
    result = np.empty((*image.shape[:2], translator.target.channels), translator.target.dtype)
    with full_precision(model.device):
        parts = _trim(tiler.tiles(progress), small.shape[:2])
        if size:
            parts = _enlarge(translator, parts, size, image)
        for place, output in parts:
            decoded = translator.decode(output, _tensor(image[place], model.device))
            result[place] = translator.target.finish(decoded[0].permute(1, 2, 0).cpu().numpy())
    if inpaint:
        np.copyto(result, image, where=~_hole(image)[:, :, None], casting="unsafe")
    return result


Parts = Iterator[tuple[tuple[slice, ...], Tensor]]


def _trim(tiles: Iterator[tuple[Window, Tensor]], size: tuple[int, ...]) -> Parts:
    """Drop what lies in the padding."""
    for window, output in tiles:
        rows, columns = (
            range(side)[at.start : at.stop] for side, at in zip(size, window, strict=True)
        )
        if rows and columns:
            place = tuple(slice(at.start, at.stop) for at in (rows, columns))
            yield place, output[:, :, : len(rows), : len(columns)]


def _shrink(translator: Translator, image: np.ndarray, size: list[int], device: str) -> np.ndarray:
    """The image at the model's scale, in the data's units: narrowed in strips, then shortened."""
    layers, first = [], 0
    for side in translator.input.pieces:
        resize = transforms.resize_nearest if side.kind == "labels" else transforms.resize
        low, high = (
            torch.tensor(ends, device=device)[:, None, None] for ends in (side.low, side.high)
        )
        strips = []
        for rows in _strips(image):
            strip = _tensor(image[rows, :, first : first + side.channels], device)
            strips.append(resize(strip.clamp(low, high), strip.shape[2], size[1]))
        layers.append(resize(torch.cat(strips, 2), *size))
        first += side.channels
    return torch.cat(layers, 1)[0].permute(1, 2, 0).cpu().numpy()


def _enlarge(translator: Translator, parts: Parts, size: list[int], image: np.ndarray) -> Parts:
    """The net's output at the image's size, in strips."""
    output = None
    for place, part in parts:
        output = part.new_empty(1, part.shape[1], *size) if output is None else output
        output[:, :, place[0], place[1]] = part
    assert output is not None
    resize = transforms.resize_nearest if translator.target.kind == "labels" else transforms.resize
    tall = resize(output, len(image), size[1])
    for rows in _strips(image):
        strip = tall[:, :, rows]
        yield (rows,), resize(strip, strip.shape[2], image.shape[1])


def _strips(image: np.ndarray) -> Iterator[slice]:
    step = max(1, STRIP_PIXELS // image.shape[1])
    return (slice(top, top + step) for top in range(0, len(image), step))


def _hole(image: np.ndarray) -> np.ndarray:
    return transforms.hole(torch.zeros(()).expand(1, 1, *image.shape[:2])).numpy()


def _tensor(pixels: np.ndarray, device: str) -> Tensor:
    return torch.from_numpy(pixels.astype(np.float32)).to(device).permute(2, 0, 1)[None]
