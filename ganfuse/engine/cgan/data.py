"""Labelled images from idx files, class folders or arrays. This file does not import torch."""

import hashlib
import json
import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ganfuse.engine.cgan import idx
from ganfuse.engine.cgan.pixels import Form, conform
from ganfuse.engine.cgan.settings import LONGEST_SIDE, MOST_CLASSES
from ganfuse.engine.data.folders import list_images
from ganfuse.engine.data.pairs import SPLITS, digest, is_folder, some
from ganfuse.errors import GanfuseError

PARTS = ("train", "val", "test")
MOST_HELD_OUT = 10_000


class Part(NamedTuple):
    """N×H×W×C uint8 images and their N int64 class indices."""

    images: np.ndarray
    labels: np.ndarray

    def of_class(self, label: int, most: int) -> np.ndarray:
        """The first images of one class."""
        return self.images[np.flatnonzero(self.labels == label)[:most]]


@dataclass(frozen=True)
class Classes:
    """A data set in memory. `val` and `test` may be empty."""

    names: list[str]
    train: Part
    val: Part
    test: Part
    form: Form
    held_out: list[str]
    # DATA had no test set, so `test` is taken from its training images.
    test_is_cut: bool
    warnings: list[str]

    @cached_property
    def counts(self) -> np.ndarray:
        """The training images of each class."""
        return np.bincount(self.train.labels, minlength=len(self.names))

    @cached_property
    def fingerprint(self) -> str:
        """Identifies the training set, wherever it lies."""
        total = hashlib.sha256(json.dumps([self.names, self.train.images.shape]).encode())
        for array in self.train:
            total.update(np.ascontiguousarray(array).data)
        return total.hexdigest()[:32]

    def balanced(self) -> np.ndarray:
        """An epoch's indices. A rare class is repeated up to half the size of the mean class."""
        repeats = np.ceil(self.counts.mean() / 2 / self.counts).astype(np.int64)
        return np.arange(len(self.train.labels)).repeat(repeats[self.train.labels])

    def tuning(self) -> np.ndarray:
        """The first 1,000 validation images; if those lack a class, 1,000 evenly spaced ones."""
        images, labels = self.val
        whole = set(labels[:1000].tolist()) == set(labels.tolist())
        return images[:: 1 if whole else math.ceil(len(images) / 1000)][:1000]

    def summary(self) -> str:
        """One line for people."""
        _, height, width, channels = self.train.images.shape
        train, val, test = (len(part.labels) for part in (self.train, self.val, self.test))
        levels = self.form.levels
        return (
            f"{len(self.names):,} classes, {'grey' if channels == 1 else 'RGB'} at {height}×{width}"
            + (f", from values of {levels[0]:.6g} to {levels[1]:.6g}" if levels else "")
            + f": {train:,} images to train, {val:,} to validate, {test:,} to test"
        )


@dataclass
class _Found:
    """Images, not yet decoded, with each one's class name and index into PARTS."""

    images: list[Any] | np.ndarray
    classes: np.ndarray
    parts: np.ndarray
    # For files: their names within DATA.
    files: Sequence[str] = ()
    warnings: list[str] = field(default_factory=list)


def load(data: Any, form: Form | None = None, longest: int = LONGEST_SIDE) -> Classes:
    """Read DATA: a folder, a tuple (images, labels), or a dict of tuples under the `PARTS`."""
    found = _in_folder(Path(data)) if is_folder(data) else _in_arrays(data)
    names = sorted(np.unique(found.classes).tolist(), key=_natural)
    if len(names) > MOST_CLASSES:
        raise GanfuseError(f"The data has {len(names):,} classes. The limit is {MOST_CLASSES:,}.")
    number = {name: label for label, name in enumerate(names)}
    labels = np.array([number[name] for name in found.classes.tolist()], np.int64)
    parts = _hold_out(found, labels)
    if len(absent := np.setdiff1d(labels, labels[parts == 0])):
        missing = some([names[label] for label in absent])
        raise GanfuseError(f"These classes have no training images: {missing}.")
    images, form = conform(found.images, form or Form(), longest)
    train, val, test = (Part(images[parts == at], labels[parts == at]) for at in range(len(PARTS)))
    moved = np.flatnonzero(parts != found.parts).tolist()
    held_out = [found.files[at] if found.files else f"image {at}" for at in moved]
    return Classes(names, train, val, test, form, held_out, 2 not in found.parts, found.warnings)


def _hold_out(found: _Found, labels: np.ndarray) -> np.ndarray:
    """Make up a missing validation or test set.

    Numbered images with a test set give up their last sixth, as MNIST does in the paper.
    Otherwise each class gives up a tenth, chosen by a hash of the names.
    """
    parts = found.parts.copy()
    missing = [part for part in (1, 2) if part not in parts]
    train = np.flatnonzero(parts == 0)
    if missing == [1] and not found.files:
        last = train[len(train) - min(MOST_HELD_OUT, len(train) // 6) :]
        sizes, taken = (np.bincount(labels[at], minlength=MOST_CLASSES) for at in (train, last))
        # Images that are sorted by class would lose whole classes this way.
        if np.all(3 * taken <= sizes):
            parts[last] = 1
            return parts
    for label in np.unique(labels[train]) if missing else ():
        members = train[labels[train] == label]
        count = min(len(members) // 10, len(members) * MOST_HELD_OUT // len(train))
        ranked = sorted(members, key=lambda at: digest(found.files[at] if found.files else str(at)))
        parts[ranked[:count]] = np.resize(missing, count)
    return parts


def _in_folder(folder: Path) -> _Found:
    listing = list_images(folder)
    if files := idx.find(folder, listing.others):
        return _in_arrays({split: idx.read_set(*paths) for split, paths in files.items()})
    tops = {name.split("/")[0].lower() for name in listing.images if "/" in name}
    nested = {name.split("/")[0].lower() for name in listing.images if name.count("/") > 1}
    # A class may be called "train", so a folder that holds more than splits needs two of them.
    split = tops <= SPLITS.keys() or len(nested & SPLITS.keys()) >= 2
    kept: list[str] = []
    loose: list[str] = []
    for name in listing.images:
        inside = name.count("/") > split and (not split or name.split("/")[0].lower() in SPLITS)
        (kept if inside else loose).append(name)
    if not kept:
        raise GanfuseError(
            f"{folder} holds neither idx files nor a subfolder of images for each class, "
            "as in DATA/cats/1.jpg and DATA/dogs/1.jpg."
        )
    ignored = {"outside the class folders": loose, "that are not images": listing.others}
    return _Found(
        [listing.images[name] for name in kept],
        np.array([name.split("/")[split] for name in kept]),
        np.array(
            [PARTS.index(SPLITS[name.split("/")[0].lower()]) if split else 0 for name in kept]
        ),
        kept,
        [f"Files {why} are left out: {some(names)}." for why, names in ignored.items() if names],
    )


def _in_arrays(data: Any) -> _Found:
    given: dict[int, list[Any]] = defaultdict(list)
    for key, value in data.items() if isinstance(data, Mapping) else [("train", data)]:
        try:
            images, labels = value
            labels = np.asarray(labels)
            sound = labels.shape == (len(images),) and labels.dtype.kind in "biuUO"
        except (TypeError, ValueError):
            sound = False
        if not sound or key not in SPLITS:
            raise GanfuseError(
                "DATA is a folder, a tuple of N images and N labels (names or whole numbers), or "
                'a dict of such tuples under "train", "val" and "test".'
            )
        stack = np.asarray(images) if hasattr(images, "shape") else [*images]
        given[PARTS.index(SPLITS[key])] = [stack, labels.astype(str)]
    given = {part: value for part, value in sorted(given.items()) if len(value[1])}
    if not given:
        raise GanfuseError("The data holds no images.")
    stacks, classes = zip(*given.values(), strict=True)
    forms = {(x.shape[1:], x.dtype) if isinstance(x, np.ndarray) else None for x in stacks}
    alike = len(forms) == 1 and None not in forms
    return _Found(
        np.concatenate(stacks) if alike else [image for stack in stacks for image in stack],
        np.concatenate(classes),
        np.repeat(list(given), [len(names) for names in classes]),
    )


def _natural(name: str) -> tuple[list[Any], str]:
    """Sort 2 before 10."""
    pieces = re.split(r"([0-9]+)", name.casefold())
    return [int(piece) if at % 2 else piece for at, piece in enumerate(pieces)], name
