"""Drawing samples of named classes from any file that a model can be opened from."""

import math
import os
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ganfuse.engine.cgan.card import Card
from ganfuse.engine.cgan.drawing import as_pictures, draw
from ganfuse.engine.images import write_image
from ganfuse.engine.report.sheet import SMALLEST, sheet
from ganfuse.errors import GanfuseError
from ganfuse.export.models import ModelLike, open_model
from ganfuse.files import atomic

GRID_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".bmp", ".tif", ".tiff")
MOST_BYTES = 2**33
MOST_GRID_PIXELS = 2**27


class Samples(NamedTuple):
    """N×H×W×C uint8 images, class by class, and each one's index into the model's `classes`."""

    images: np.ndarray
    labels: np.ndarray
    classes: list[str]


def sample(
    model: ModelLike,
    out: str | os.PathLike[str] | None = None,
    *,
    label: str | int | Iterable[str | int] | None = None,
    count: int = 10,
    seed: int = 0,
    device: str = "auto",
) -> Samples:
    """Draw `count` images of each class that `label` names; by default, of every class.

    A sample depends only on its class, its number within the class and the seed. `out` is a
    picture file, for a labelled grid with a row for each class, or an .npz file, which gets the
    three fields of the result.
    """
    suffix = None if out is None else Path(out).suffix.lower()
    if suffix not in (None, ".npz", *GRID_SUFFIXES):
        raise GanfuseError(f"--out is a picture such as grid.png, or an .npz file, not {out}.")
    if count < 1 or seed < 0:
        raise GanfuseError("--count must be 1 or more, and --seed 0 or more.")
    opened = open_model(model, device)
    card = Card.from_json(opened.card)
    given: Any = np.asarray(label).tolist() if hasattr(label, "shape") else label
    named = [given] if isinstance(given, str | int) else list(given or card.classes)
    labels = list(dict.fromkeys(_index(card.classes, str(name)) for name in named))
    _check_size(card, len(labels), count, suffix in GRID_SUFFIXES)

    rows = draw(opened.run, card, labels, count, seed)
    samples = Samples(rows.reshape(-1, *rows.shape[2:]), np.repeat(labels, count), card.classes)
    if out is not None and suffix == ".npz":
        with atomic(out) as partial, partial.open("wb") as file:
            np.savez(file, **samples._asdict())
    elif out is not None:
        write_image(out, sheet(as_pictures(rows), captions=[card.classes[at] for at in labels]))
    return samples


def _index(classes: list[str], name: str) -> int:
    def plain(text: str) -> str:
        return unicodedata.normalize("NFC", text).strip().casefold()

    if name in classes:
        return classes.index(name)
    alike = [at for at, known in enumerate(classes) if plain(known) == plain(name)]
    if len(alike) != 1:
        raise GanfuseError(f"The model has no class {name!r}. Choose from: {', '.join(classes)}.")
    return alike[0]


def _check_size(card: Card, classes: int, count: int, grid: bool) -> None:
    # A sample's noise and label take 408 bytes.
    most = MOST_BYTES // (math.prod(card.shape) + 408)
    if grid:
        most = MOST_GRID_PIXELS // max(*card.shape[1:], 2 * SMALLEST) ** 2
    if classes * count > most:
        cure = ", name fewer classes or write an .npz file" if grid else " and use several seeds"
        raise GanfuseError(
            f"{classes * count:,} samples pass the limit of {most:,}. Lower --count{cure}."
        )
