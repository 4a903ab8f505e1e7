"""The value range of a set of measurements, proof against hot and dead pixels.

A plain percentile would clip sparse signal, such as beads on a dark field. So an image's *core*
is the range that whole 3×3 patches, or 99% of its pixels, span. Every value within `FENCE` core
widths of that counts, and lone values further out do not.
"""

from collections.abc import Sequence

import cv2
import numpy as np

FENCE = 2.0

# For each channel: the core's ends, the ends within the image's own fence, and the extremes.
Bounds = tuple[tuple[float, ...], ...]


def bounds(pixels: np.ndarray) -> Bounds:
    """Measure one H×W×C image."""
    return tuple(_of_channel(pixels[:, :, channel]) for channel in range(pixels.shape[2]))


def combine(images: Sequence[Bounds]) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Each channel's low and high over a set of images."""
    core_low, core_high, kept_low, kept_high, least, most = np.array(images).transpose(2, 0, 1)
    floor, ceiling = _fence(core_low.min(0), core_high.max(0))
    low = np.where(least >= floor, least, np.maximum(kept_low, floor)).min(0)
    high = np.where(most <= ceiling, most, np.minimum(kept_high, ceiling)).max(0)
    # Where lone pixels are all there is, they are the signal.
    flat = high <= low
    low, high = np.where(flat, least.min(0), low), np.where(flat, most.max(0), high)
    high = np.where(high <= low, low + np.maximum(1, np.abs(low)), high)
    return tuple(low.tolist()), tuple(high.tolist())


def _of_channel(channel: np.ndarray) -> tuple[float, ...]:
    plane = np.ascontiguousarray(channel, None if channel.dtype in ("u2", "i2") else np.float32)
    stride = max(1, round(plane.size**0.5 / 128))
    sample = np.sort(plane[::stride, ::stride], axis=None)
    tail = len(sample) // 200
    patch = np.ones((3, 3), np.uint8)
    core_low = float(min(sample[tail], cv2.dilate(plane, patch).min()))
    core_high = float(max(sample[-1 - tail], cv2.erode(plane, patch).max()))
    floor, ceiling = _fence(np.float64(core_low), np.float64(core_high))
    least, most = float(plane.min()), float(plane.max())
    kept_low = least if least >= floor else float(plane[plane >= floor].min())
    kept_high = most if most <= ceiling else float(plane[plane <= ceiling].max())
    return core_low, core_high, kept_low, kept_high, least, most


def _fence(low: np.ndarray | np.float64, high: np.ndarray | np.float64) -> tuple[np.ndarray, ...]:
    return np.asarray(low - FENCE * (high - low)), np.asarray(high + FENCE * (high - low))
