"""Label maps: telling them from pictures, finding their palette and snapping pixels to it."""

import colorsys
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

MAX_LABELS = 256
# A side with more distinct values than this is a label map only if the user says so.
MAX_GUESSED = 64
# Colours at least this far apart survive JPEG noise and soft brushes.
APART = 24

Palette = tuple[tuple[int, ...], ...]


class Levels(NamedTuple):
    """The few distinct values of one image, and how they lie next to each other."""

    # Ids, or 8-bit colours as 0xRRGGBB.
    values: tuple[int, ...]
    # Whether the image is made of regions: neither speckle, nor thin lines, nor a stepped ramp.
    regions: bool


def levels(pixels: np.ndarray, limit: int) -> Levels | None:
    """None unless the image holds at most `limit` whole-number ids or 8-bit colours."""
    if pixels.shape[2] != 1 and (pixels.shape[2] != 3 or pixels.dtype != np.uint8):
        return None
    sample = _pack(pixels[:: max(1, len(pixels) // 8)])
    if len(np.unique(sample)) > limit or (sample != np.rint(sample)).any():
        return None
    packed = _pack(pixels)
    changes = packed[:, 1:] != packed[:, :-1]
    before, after = packed[:, :-1][changes], packed[:, 1:][changes]
    values = np.union1d(after, packed[:, 0])
    if len(values) > limit or (values != np.rint(values)).any():
        return None
    # Without the background, which would make sparse speckle look flat.
    seen, counts = np.unique(sample, return_counts=True)
    foreground = np.count_nonzero(packed != seen[counts.argmax()])
    regions = len(after) <= 0.6 * foreground
    if len(values) > 16 and len(after):
        steps = np.abs(np.searchsorted(values, before) - np.searchsorted(values, after))
        regions = regions and np.mean(steps == 1) < 0.9
    return Levels(tuple(int(value) for value in values), bool(regions))


def looks_like_labels(found: Sequence[Levels | None]) -> bool:
    """Whether images are regions of a few values that recur from one image to the next."""
    known = [entry for entry in found if entry is not None]
    uses = Counter(value for entry in known for value in entry.values)
    return (
        len(known) == len(found)
        and 2 <= len(uses) <= MAX_GUESSED
        and any(len(entry.values) > 1 for entry in known)
        and sum(entry.regions for entry in known) >= 0.9 * len(known)
        and 2 * sum(count >= min(2, len(known)) for count in uses.values()) > len(uses)
    )


def unpack(values: Iterable[int], channels: int) -> Palette:
    """A palette from the values of `Levels`."""
    if channels == 1:
        return tuple((value,) for value in sorted(values))
    return tuple((value >> 16, value >> 8 & 255, value & 255) for value in sorted(values))


def main_colours(images: Iterable[np.ndarray]) -> Palette:
    """The palette of 8-bit label maps that JPEG or a soft brush has smeared.

    Only the insides of flat regions vote. The most common colour claims all that are near it.
    """
    votes: Counter[int] = Counter()
    channels = 3
    for pixels in images:
        channels = pixels.shape[2]
        spread = cv2.morphologyEx(pixels, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8))
        flat = spread.reshape(pixels.shape).max(2) <= APART // 4
        values, counts = np.unique(_pack(pixels)[flat], return_counts=True)
        votes.update(dict(zip(values.tolist(), counts.tolist(), strict=True)))
    ranked = [value for value, _ in votes.most_common()]
    colours = np.array([unpack([value], channels)[0] for value in ranked]).reshape(-1, channels)
    weights = np.array([votes[value] for value in ranked])
    least = 1e-4 * weights.sum()
    palette: list[tuple[int, ...]] = []
    while len(colours) and len(palette) <= MAX_LABELS:
        near = np.abs(colours - colours[0]).max(1) < 2 * APART
        if weights[near].sum() >= least:
            palette.append(tuple(colours[0].tolist()))
        colours, weights = colours[~near], weights[~near]
    return tuple(sorted(palette))


def distinct(palette: Palette) -> bool:
    """Whether the entries are so far apart that a value between them still has a clear class."""
    entries = np.array(palette)
    gaps = np.abs(entries[:, None] - entries).max(2)
    return bool(entries.max() <= 255 and (gaps[np.triu_indices(len(entries), 1)] >= APART).all())


def nearest(pixels: np.ndarray, palette: np.ndarray) -> np.ndarray:
    """The index of each pixel's nearest entry of a sorted palette, H×W uint8."""
    if palette.shape[1] == 1:
        middles = (palette[1:, 0] + palette[:-1, 0]) / 2
        if pixels.dtype == np.uint8:
            return cv2.LUT(pixels[:, :, 0], np.searchsorted(middles, range(256)).astype(np.uint8))
        return np.searchsorted(middles, pixels[:, :, 0]).astype(np.uint8)
    # Label maps are long runs of one colour, so only the first pixel of each run is looked up.
    flat = pixels.reshape(-1, palette.shape[1])
    changes = flat[1:] != flat[:-1]
    starts = np.flatnonzero(np.r_[True, changes[:, 0] | changes[:, 1] | changes[:, 2]])
    entries = palette.astype(np.float32)
    bias = (entries**2).sum(1) / 2
    found = [
        (flat[chunk].astype(np.float32) @ entries.T - bias).argmax(1).astype(np.uint8)
        for chunk in np.array_split(starts, len(starts) // 2**16 + 1)
    ]
    lengths = np.diff(starts, append=len(flat))
    return np.repeat(np.concatenate(found), lengths).reshape(pixels.shape[:2])


def fill_borders(snapped: np.ndarray, unsure: np.ndarray) -> np.ndarray:
    """Give each unsure pixel the label of the closest sure one.

    Where two regions blur together, the mixed colour is often nearest to a third class.
    """
    _, owners = cv2.distanceTransformWithLabels(
        unsure.view(np.uint8), cv2.DIST_L1, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    # OpenCV numbers the sure pixels from 1, row by row.
    snapped[unsure] = snapped.reshape(unsure.size, -1)[np.flatnonzero(~unsure)[owners[unsure] - 1]]
    return snapped


def display_colours(count: int) -> np.ndarray:
    """count×3 uint8 colours in which neighbouring ids differ clearly. The first is dark."""
    hues = [colorsys.hsv_to_rgb(n * 0.618 % 1, 0.9 - 0.25 * (n % 3), 1) for n in range(count - 1)]
    return (255 * np.array([(0.1, 0.1, 0.1), *hues])).astype(np.uint8)


def _pack(pixels: np.ndarray) -> np.ndarray:
    if pixels.shape[2] == 1:
        return pixels[:, :, 0]
    return cv2.cvtColor(pixels, cv2.COLOR_RGB2BGRA).view("<u4")[:, :, 0] & 0xFFFFFF
