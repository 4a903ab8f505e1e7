"""Which images form pairs, and which pairs train, validate and test."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ganfuse.engine.data.folders import list_images
from ganfuse.engine.images import Picture, as_image, read_picture
from ganfuse.errors import GanfuseError

MAX_HELD_OUT = 200
SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLITS |= dict.fromkeys(("val", "valid", "validation"), "val")


class Pair(NamedTuple):
    """`images` holds paths or arrays: DATA's own image, the target's if apart, then the extras."""

    name: str
    images: tuple[Any, ...]

    def where(self, index: int) -> str:
        """How messages name one of the images."""
        image = self.images[index]
        return image if isinstance(image, str) else f"array {self.name}"


@dataclass(frozen=True)
class Pairing:
    """How DATA gives pairs."""

    input_side: str = "left"
    target: str | None = None
    extra_input: tuple[str, ...] = ()
    task: str | None = None

    def origins(self, pair: Pair) -> list[int]:
        """Which of a pair's images each layer comes from.

        The layers are the input, the extra inputs and the target; for a task, the photo alone.
        """
        if self.task:
            return [0]
        count = len(pair.images)
        if count - len(self.extra_input) == 1:
            return [*range(count), 0]
        return [0, *range(2, count), 1]

    def columns(self, layer: int) -> int:
        """For a side-by-side image: 0 if this layer is its left half, and 1 if its right."""
        return int((self.input_side == "right") == (layer == 0))

    def half(self, pixels: np.ndarray, layer: int) -> np.ndarray:
        """This layer's half of a side-by-side image."""
        width = pixels.shape[1] // 2
        return pixels[:, width:] if self.columns(layer) else pixels[:, :width]

    def layers(self, pair: Pair) -> list[Picture]:
        """Decode a pair. The error names all that is wrong with it, a line for each file."""
        origins = self.origins(pair)
        layers = list(self.some_layers(pair, range(len(origins))).values())
        sizes = ["×".join(map(str, layer.pixels.shape[:2])) for layer in layers]
        if len(set(sizes)) > 1:
            named = (f"{pair.where(o)} is {size}" for o, size in zip(origins, sizes, strict=True))
            raise GanfuseError(f"{pair.name}: unequal sizes: {', '.join(named)}")
        return layers

    def some_layers(self, pair: Pair, wanted: Sequence[int]) -> dict[int, Picture]:
        """Decode only the files that these layers come from."""
        origins = self.origins(pair)
        pictures, problems = {}, []
        for origin in sorted({origins[layer] for layer in wanted}):
            try:
                pictures[origin] = _picture(pair, origin)
            except GanfuseError as error:
                problems.append(str(error))
        if problems:
            raise GanfuseError("\n".join(problems))
        layers = {layer: pictures[origins[layer]] for layer in wanted}
        for layer, picture in layers.items():
            if origins.count(origins[layer]) == 2:
                if (width := picture.pixels.shape[1]) % 2:
                    raise GanfuseError(
                        f"{pair.where(0)}: is {width} wide, so it has no two equal halves. "
                        "Images that are not side-by-side pairs need --target or --task."
                    )
                layers[layer] = picture._replace(pixels=self.half(picture.pixels, layer))
        return layers

    def to_json(self, data: Any) -> dict[str, Any]:
        """For the card. Folders are kept only as seen from DATA, and only if they lie close by."""
        apart = self.target or (not is_folder(data) and _has_targets(data))
        form = "photos" if self.task else "folders" if apart else "side-by-side"
        stored: dict[str, Any] = {"form": form, "input_side": self.input_side}
        if is_folder(data) and (others := [self.target] * bool(self.target) + [*self.extra_input]):
            seen = [Path(os.path.relpath(str(other), data)) for other in others]
            if all(path.parts.count("..") <= 1 for path in seen):
                stored["folder"] = Path(os.path.abspath(data)).name
                stored["others"] = [path.as_posix() for path in seen]
        return stored

    @classmethod
    def of_model(
        cls,
        card: dict[str, Any],
        data: Any,
        input_side: str | None = None,
        target: str | os.PathLike[str] | None = None,
        extra_input: Sequence[str | os.PathLike[str]] | None = None,
    ) -> "Pairing":
        """The pairing that a model was trained with, but for what is given here."""
        stored = card["pairing"]
        side = input_side or stored.get("input_side", "left")
        if side not in ("left", "right"):
            raise GanfuseError(f"--input-side is left or right, not {side!r}.")
        if not is_folder(data):
            return cls(side, task=None if _has_targets(data) else card["task"])
        known = []
        if stored.get("folder") == Path(os.path.abspath(data)).name:
            known = [os.path.normpath(os.path.join(data, other)) for other in stored["others"]]
        if stored["form"] == "folders":
            usual, known = (known[0], known[1:]) if known else (None, [])
            target = target or (None if input_side else usual)
            if not target and not input_side:
                raise GanfuseError(
                    "This model was trained with its targets in their own folder. Name the "
                    f"targets of {data} with --target, or give --input-side for joined pairs."
                )
        extra = tuple(os.fspath(folder) for folder in extra_input or known)
        task = None if target or input_side else card["task"]
        return cls(side, os.fspath(target) if target else None, extra, task)


@dataclass
class Found:
    """DATA's pairs, and the files without a partner, under "train", "val" and "test"."""

    splits: dict[str, list[Pair]] = field(default_factory=lambda: defaultdict(list))
    problems: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    notes: list[str] = field(default_factory=list)
    # Whether "val" was taken out of the training pairs.
    held_out: bool = False


def find_pairs(data: Any, pairing: Pairing) -> Found:
    """Pair up DATA without decoding it, and hold pairs out if it has no validation set.

    DATA is a folder; a sequence of images; a tuple (inputs, targets) of two such sequences; or a
    dict of either under "train", "val" and "test".
    """
    found = _in_folder(os.fspath(data), pairing) if is_folder(data) else _in_arrays(data, pairing)
    train = found.splits["train"]
    if not found.splits["val"] and (chosen := tenth([pair.name for pair in train])):
        found.splits["val"] = [pair for pair in train if pair.name in chosen]
        found.splits["train"] = [pair for pair in train if pair.name not in chosen]
        found.held_out = True
    return found


def refuse(problems: Sequence[str]) -> None:
    """Raise one error that names every problem, if there are any."""
    lines = [line for problem in problems for line in problem.splitlines()]
    if lines:
        count = f"{len(lines)} problems" if len(lines) > 1 else "1 problem"
        raise GanfuseError(
            "\n  ".join([f"The data has {count}. Mend or remove these, and run again:", *lines])
        )


def is_folder(data: Any) -> bool:
    """Whether DATA is a path and not arrays."""
    return isinstance(data, str | os.PathLike)


def _in_folder(root: str, pairing: Pairing) -> Found:
    folders = [root, *([pairing.target] if pairing.target else []), *pairing.extra_input]
    if len({os.path.realpath(folder) for folder in folders}) < len(folders):
        raise GanfuseError("DATA, --target and each --extra-input must be different folders.")
    found = Found()
    named: list[dict[str, list[str]]] = []
    for folder in folders:
        listing = list_images(folder, skip=folders)
        if listing.others:
            found.notes.append(f"Not images, and left out of {folder}: {some(listing.others)}")
        if not listing.images:
            raise GanfuseError(
                f"{folder} holds no PNG, JPEG, WebP, BMP, TIFF or .npy images"
                + (f", only {some(listing.others)}." if listing.others else ".")
            )
        named.append(defaultdict(list))
        for name, path in listing.images.items():
            named[-1][os.path.splitext(name)[0]].append(path)
    names = sorted(set().union(*named))
    tops = [SPLITS.get(name.partition("/")[0].lower()) if "/" in name else None for name in names]
    rest = None if "train" in tops else "train"
    outside = []
    for name, top in zip(names, tops, strict=True):
        groups = [paths.get(name, []) for paths in named]
        if (split := top or rest) is None:
            outside.append(name)
        elif all(len(group) == 1 for group in groups):
            found.splits[split].append(Pair(name, tuple(group[0] for group in groups)))
        elif len(groups) == 1:
            found.splits[split] += [Pair(name + Path(path).suffix, (path,)) for path in groups[0]]
        elif twins := [path for group in groups if len(group) > 1 for path in group]:
            found.problems[split].append(f"{' and '.join(twins)}: one name, so no clear pair")
        else:
            lacking = (folder for folder, group in zip(folders, groups, strict=True) if not group)
            lone = next(group[0] for group in groups if group)
            found.problems[split].append(f"{lone}: has no partner in {' or '.join(lacking)}")
    if outside:
        found.notes.append(f"Outside train/, val/ and test/, and left out: {some(outside)}")
    return found


def _in_arrays(data: Any, pairing: Pairing) -> Found:
    if pairing.target or pairing.extra_input:
        raise GanfuseError("With arrays, pass (inputs, targets) and stack extra channels yourself.")
    found = Found()
    for key, given in (data if isinstance(data, Mapping) else {"train": data}).items():
        if key not in SPLITS:
            raise GanfuseError(f"The data's keys are train, val and test, not {key!r}.")
        columns = given if _has_targets(given) else (given,)
        if not all(hasattr(column, "__len__") for column in columns):
            raise GanfuseError("The data is a folder, a sequence of images, or (inputs, targets).")
        if len(columns) == 2 and pairing.task:
            raise GanfuseError("A task makes its own pairs. Pass one list of photos.")
        if len(columns[0]) != len(columns[-1]):
            raise GanfuseError(
                f"There are {len(columns[0])} inputs but {len(columns[-1])} targets."
            )
        found.splits[SPLITS[key]] += [
            Pair(f"{key}/{number}", tuple(os.fspath(i) if is_folder(i) else i for i in images))
            for number, images in enumerate(zip(*columns, strict=True))
        ]
    return found


def _has_targets(data: Any) -> bool:
    if isinstance(data, Mapping):
        return any(map(_has_targets, data.values()))
    return isinstance(data, tuple) and len(data) == 2


def _picture(pair: Pair, index: int) -> Picture:
    image = pair.images[index]
    if isinstance(image, str):
        picture = read_picture(image)
    else:
        try:
            picture = Picture(as_image(image))
        except GanfuseError as error:
            raise GanfuseError(f"{pair.where(index)}: {error}") from None
    if picture.pixels.dtype.kind == "f" and not np.isfinite(picture.pixels).all():
        raise GanfuseError(f"{pair.where(index)}: holds NaN or infinite values")
    return picture


def digest(name: str) -> bytes:
    """What names are ranked by when some are held out."""
    return hashlib.sha256(os.fsencode(name)).digest()


def tenth(names: Sequence[str], most: int = MAX_HELD_OUT) -> set[str]:
    """The names to hold out, whatever their order."""
    return set(sorted(names, key=digest)[: min(most, len(names) // 10)])


def mark(name: str) -> str:
    """How a model's card remembers a name without showing it."""
    return digest(name).hex()[:16]


def some(names: Sequence[str]) -> str:
    """The first few names, for a message."""
    return ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")
