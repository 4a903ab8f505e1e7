"""DATA as photos with tags, split for training, validation and test."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ganfuse.engine.data.pairs import MAX_HELD_OUT, mark, tenth
from ganfuse.engine.tags import tables
from ganfuse.engine.tags.features import Photo
from ganfuse.errors import GanfuseError


class Example(NamedTuple):
    """A photo with at least one tag."""

    name: str
    photo: Photo
    tags: tuple[str, ...]


@dataclass
class Dataset:
    """Each split is in the order of its names. `held_out` says that `val` was cut from `train`."""

    layout: str
    train: list[Example]
    val: list[Example]
    test: list[Example]
    held_out: bool = False
    notes: list[str] = field(default_factory=list)


def read_dataset(data: Any, hold_out: int = MAX_HELD_OUT, held: Collection[str] = ()) -> Dataset:
    """From a folder or (photos, tags). Without val.tsv a tenth, at most `hold_out`, is val.

    That tenth changes with the table, so photos whose marks a run has `held` take its place.
    """
    if isinstance(data, str | os.PathLike):
        found = _from_folder(Path(data))
    else:
        found = Dataset("arrays", from_arrays(data), [], [])
    if not found.val:
        listed = [example.name for example in found.train]
        names = {name for name in listed if mark(name) in held} or tenth(listed, hold_out)
        found.val = [example for example in found.train if example.name in names]
        found.train = [example for example in found.train if example.name not in names]
        found.held_out = True
    return found


def from_arrays(data: Any) -> list[Example]:
    """(photos, tags): paths, images or N×F features, and for each a list or a string of tags."""
    try:
        photos, tags = data
        tags = list(tags)
        lists = tables.split_lists([given for given in tags if isinstance(given, str)])
        tags = [next(lists) if isinstance(given, str) else given for given in tags]
        examples = [
            Example(str(at), as_photo(photo), tables.tidy(given))
            for at, (photo, given) in enumerate(zip(photos, tags, strict=True))
        ]
    except (TypeError, ValueError):
        raise GanfuseError(
            "A tagger takes a folder, or (photos, tags) with a list of strings for each photo."
        ) from None
    return [example for example in examples if example.tags]


def as_photo(photo: Any) -> Photo:
    """A path, or an array."""
    return Path(photo) if isinstance(photo, str | os.PathLike) else np.asarray(photo)


def count_tags(examples: Iterable[Example]) -> dict[str, int]:
    """How many photos have each tag, the most frequent first."""
    counts = Counter(tag for example in examples for tag in example.tags)
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))


def numbered(examples: Iterable[Example], words: Sequence[str]) -> list[list[int]]:
    """Each photo's tags as places in `words`. Other tags are left out."""
    places = {word: at for at, word in enumerate(words)}
    return [[places[tag] for tag in example.tags if tag in places] for example in examples]


def _from_folder(folder: Path) -> Dataset:
    if not folder.is_dir():
        raise GanfuseError(f"{folder} is not a folder. Give the one that holds train.tsv.")
    files = {file.name.lower(): file for file in folder.glob("*.[tT][sS][vV]")}
    paths = {split: files.get(f"{split}.tsv") for split in ("train", "val", "test")}
    if any(paths.values()):
        layout = "tag table"
        splits = {split: tables.read_table(path) for split, path in paths.items() if path}
    elif flickr := tables.find_mirflickr(folder):
        layout, folder = "MIR Flickr", flickr
        splits = {"train": tables.read_mirflickr(flickr)}
    else:
        raise GanfuseError(
            f"{folder} holds no train.tsv, with lines of a photo's path, a tab and its tags, and "
            "is not MIR Flickr, with meta/tags/."
        )

    found = Dataset(layout, [], [], [])
    taken: set[str] = set()
    for split in ("test", "val", "train"):
        table = splits.get(split, {})
        tagged = sorted(name for name, tags in table.items() if tags)
        if bare := len(table) - len(tagged):
            found.notes.append(f"{split}: {bare} photos have no tags and are left out")
        if shared := taken.intersection(tagged):
            found.notes.append(
                f"{split}: {len(shared)} photos, such as {min(shared)}, are also listed for "
                "validation or test, and are used only there"
            )
        examples = [Example(n, folder / n, table[n]) for n in tagged if n not in shared]
        if missing := [e.name for e in examples if not os.path.isfile(folder / e.name)]:
            raise GanfuseError(
                f"{paths[split] or folder}: {len(missing)} of {len(examples)} photos do not "
                f"exist, such as {folder / missing[0]}. Paths count from the table's folder."
            )
        taken.update(tagged)
        setattr(found, split, examples)
    return found
