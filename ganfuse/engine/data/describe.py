"""From the facts of one layer's files to the `Side` that describes them all."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from ganfuse.engine.data import labels, ranges
from ganfuse.engine.data.sides import Side
from ganfuse.engine.data.survey import Facts
from ganfuse.errors import GanfuseError


def usual_form(facts: Sequence[Facts]) -> Side:
    """The channels and dtype that most of the files have, widened to take in the rest."""
    colours = Counter(f.channels - f.alpha for f in facts)
    usual = colours.most_common(1)[0][0]
    if usual == 1 and 3 in colours:
        usual = 3
    alpha = usual in (1, 3) and any(f.alpha for f in facts)
    dtypes = Counter(f.dtype for f in facts)
    dtype = dtypes.most_common(1)[0][0]
    if dtype != "uint8":
        dtype = np.result_type(*(name for name in dtypes if name != "uint8")).name
    file_type = Counter(f.format for f in facts).most_common(1)[0][0]
    fits_png = dtype in ("uint8", "uint16") and (usual, alpha) in (
        (1, False),
        (3, False),
        (3, True),
    )
    suffix = {"npy": ".npy", "tiff": ".tif"}.get(file_type, ".png" if fits_png else ".tif")
    return Side(channels=usual + alpha, dtype=dtype, alpha=alpha, suffix=suffix)


def misfit(side: Side, facts: Facts) -> str | None:
    """Why a file with these facts cannot be brought into the side's form."""
    have, want = facts.channels - facts.alpha, side.channels - side.alpha
    if facts.channels != side.channels and not {have, want} <= {1, 3}:
        return f"has {facts.channels} channels, where the others have {side.channels}"
    if side.kind == "labels":
        held = labels.unpack(facts.levels.values, have) if facts.levels and have == want else ()
        if set(held) <= set(side.palette) or labels.distinct(side.palette):
            return None
        return f"holds labels that are not among the model's {len(side.palette)} classes"
    eight_bit = side.dtype == "uint8"
    if facts.dtype not in ("uint8", "uint16") if eight_bit else facts.dtype == "uint8":
        return f"holds {facts.dtype} values, where the others hold {side.dtype}"
    if eight_bit and facts.bounds and 0 < max(channel[-1] for channel in facts.bounds) < 4096:
        return "is a 16-bit file of 12 bits or fewer among 8-bit ones, so it would turn black"
    return None


def with_range(side: Side, facts: Sequence[Facts]) -> Side:
    """8-bit data spans 0 to 255. Other types span what the training files hold."""
    if side.dtype == "uint8":
        return side
    colours = side.channels - side.alpha
    measured = [
        f.bounds[:1] * colours if f.channels - f.alpha == 1 else f.bounds[:colours]
        for f in facts
        if f.bounds and not misfit(side, f)
    ]
    if not measured:
        return side
    low, high = ranges.combine(measured)
    if side.alpha:
        low, high = (*low, 0), (*high, np.iinfo(side.dtype).max)
    return replace(side, low=low, high=high)


def with_override(side: Side, option: str, values: Sequence[float]) -> Side:
    """Apply a range that the user gave: one low and high, or one of each for every channel."""
    if not values:
        return side
    if len(values) not in (2, 2 * side.channels):
        raise GanfuseError(
            f"{option} takes one LOW,HIGH, or one for each of the {side.channels} channels."
        )
    pairs = list(values) * (2 * side.channels // len(values))
    parts = []
    for part in side.pieces:
        own, pairs = pairs[: 2 * part.channels], pairs[2 * part.channels :]
        parts.append(replace(part, low=tuple(own[::2]), high=tuple(own[1::2])))
    return Side.stack(parts)


def as_labels(
    side: Side, facts: Sequence[Facts], is_target: bool, samples: Callable[[], Iterable[np.ndarray]]
) -> Side:
    """The side as a label map. `samples` decodes some files, and is called only for noisy ones."""
    channels = side.channels - side.alpha
    values = {
        value * (0x010101 if channels == 3 and f.channels - f.alpha == 1 else 1)
        for f in facts
        if f.levels
        for value in f.levels.values
    }
    palette = labels.unpack(values, channels)
    if (
        any(f.levels is None or f.format == "jpeg" for f in facts)
        or len(values) > labels.MAX_LABELS
    ):
        palette = (
            labels.main_colours(samples()) if side.dtype == "uint8" and channels in (1, 3) else ()
        )
    if not 2 <= len(palette) <= labels.MAX_LABELS:
        raise GanfuseError(
            f"The {'targets' if is_target else 'inputs'} are not label maps, which hold 2 to "
            f"{labels.MAX_LABELS} whole-number ids or 8-bit colours."
        )
    ids = channels == 1 and side.dtype != "uint8"
    dtype = np.result_type(*(f.dtype for f in facts)).name if channels == 1 else "uint8"
    return Side(
        kind="labels",
        channels=channels,
        dtype=dtype,
        low=palette[0] if ids else (),
        high=palette[-1] if ids else (),
        palette=palette,
        # Clear colours are drawn as colours, as in the paper. Ids have no order to draw along.
        one_hot=not (is_target and channels == 3 and labels.distinct(palette)),
        suffix=side.suffix if dtype == side.dtype else ".tif",
    )
