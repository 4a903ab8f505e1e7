"""Bringing images of any size, depth and colour to the one 8-bit form that a class GAN draws."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import cv2
import numpy as np

from ganfuse.engine.cgan.idx import MOST_BYTES
from ganfuse.engine.cgan.settings import LONGEST_SIDE, SHORTEST_SIDE
from ganfuse.engine.data import ranges
from ganfuse.engine.data.pairs import refuse
from ganfuse.engine.data.sides import Side, cast
from ganfuse.engine.data.threads import in_threads
from ganfuse.engine.images import as_image, read_picture
from ganfuse.errors import GanfuseError

# A file's path, or an array.
Image = str | np.ndarray

USUAL_SIDE = 64
_SURVEYED = 100


@dataclass(frozen=True)
class Form:
    """What images are brought to. Whatever is None is taken from the images."""

    size: tuple[int, int] | None = None
    channels: int | None = None
    # For deeper data: the values that become 0 and 255.
    levels: tuple[float, float] | None = None


def conform(
    images: Sequence[Image] | np.ndarray, form: Form, longest: int = LONGEST_SIDE
) -> tuple[np.ndarray, Form]:
    """N×H×W×C uint8, and the whole form. One error names every image that is unusable.

    Images of one size keep it, up to `longest`. Each of the others is scaled to cover the size
    and cut to it about its centre.
    """
    size = form.size or _usual_size(images, longest)
    if len(images) * math.prod(size) * (form.channels or 3) > MOST_BYTES:
        raise GanfuseError(
            f"{len(images):,} images of {size[0]}×{size[1]} pass the limit of 16 GiB. Lower --size."
        )
    if isinstance(images, np.ndarray) and images.dtype == np.uint8 and images.shape[1:3] == size:
        whole = images[..., None] if images.ndim == 3 else images
        if whole.shape[3] in ((form.channels,) if form.channels else (1, 3)):
            return np.require(whole, None, ["C", "W"]), Form(size, whole.shape[3], form.levels)

    def load(index: int) -> np.ndarray | str:
        try:
            return _cover(_decode(images, index), size)
        except GanfuseError as error:
            return str(error)

    loaded = list(in_threads(load, range(len(images))))
    refuse([problem for problem in loaded if isinstance(problem, str)])
    fitted = [pixels for pixels in loaded if not isinstance(pixels, str)]
    coloured = (pixels.shape[2] == 3 and np.ptp(pixels, axis=2).any() for pixels in fitted)
    side = Side(channels=form.channels or (3 if any(coloured) else 1))
    levels = form.levels
    if all(pixels.dtype != np.uint8 for pixels in fitted):
        levels = levels or _levels(fitted)
    result = np.empty((len(fitted), *size, side.channels), np.uint8)
    problems = []
    for index, pixels in enumerate(fitted):
        if levels and pixels.dtype != np.uint8:
            pixels = cast((pixels - levels[0]) * (255 / (levels[1] - levels[0])), "uint8")
        if pixels.dtype == np.uint8 or (pixels.dtype == np.uint16 and pixels.max() >= 4096):
            result[index] = side.conform(pixels)
        else:
            problems.append(
                f"{_name(images, index)}: holds {pixels.dtype} values up to {pixels.max():.6g} "
                "among 8-bit images, so its scale is unknown"
            )
    refuse(problems)
    return result, Form(size, side.channels, levels)


def _usual_size(images: Sequence[Image] | np.ndarray, longest: int) -> tuple[int, int]:
    def measure(index: int) -> tuple[int, ...] | None:
        try:
            return _decode(images, index).shape[:2]
        except GanfuseError:
            return None

    spread = islice(range(len(images)), 0, None, math.ceil(len(images) / _SURVEYED))
    sizes = [size for size in in_threads(measure, spread) if size] or [(USUAL_SIDE, USUAL_SIDE)]
    (height, width), count = Counter(sizes).most_common(1)[0]
    alike = count > 0.9 * len(sizes)
    if not alike:
        height, width = np.median(sizes, axis=0)
    scale = 1 if alike and max(height, width) <= longest else USUAL_SIDE / max(height, width)
    rows, columns = (max(SHORTEST_SIDE, round(side * min(scale, 1))) for side in (height, width))
    return rows, columns


def _decode(images: Sequence[Image] | np.ndarray, index: int) -> np.ndarray:
    """Grey or RGB in the image's own dtype, with any transparency laid over white."""
    image = images[index]
    picture = read_picture(image) if isinstance(image, str) else None
    try:
        pixels = picture.pixels if picture else as_image(image)
        alpha = picture.alpha if picture else pixels.shape[2] == 4 and pixels.dtype.kind == "u"
        if pixels.shape[2] - alpha not in (1, 3):
            raise GanfuseError(f"has shape {pixels.shape}, and is neither H×W grey nor H×W×3 RGB")
        return Side(channels=pixels.shape[2] - alpha, dtype=pixels.dtype.name).conform(
            pixels, alpha
        )
    except GanfuseError as error:
        raise GanfuseError(f"{_name(images, index)}: {error}") from None


def _cover(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    scale = min(have / want for have, want in zip(pixels.shape, size, strict=False))
    height, width = (max(1, round(side * scale)) for side in size)
    top, left = (pixels.shape[0] - height) // 2, (pixels.shape[1] - width) // 2
    window = pixels[top : top + height, left : left + width]
    if window.dtype not in (np.uint8, np.uint16):
        window = window.astype(np.float32)
    method = cv2.INTER_AREA if scale > 1 else cv2.INTER_LINEAR
    return cv2.resize(window, size[::-1], interpolation=method).reshape(*size, -1)


def _levels(images: Sequence[np.ndarray]) -> tuple[float, float]:
    """One range for all channels, which keeps the colours' balance."""
    low, high = ranges.combine([(bounds,) for image in images for bounds in ranges.bounds(image)])
    return low[0], high[0]


def _name(images: Sequence[Image] | np.ndarray, index: int) -> str:
    return image if isinstance(image := images[index], str) else f"image {index}"
