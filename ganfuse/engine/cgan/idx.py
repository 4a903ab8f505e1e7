"""MNIST's `idx` files, plain or gzipped."""

import gzip
import math
import os
import re
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ganfuse.errors import GanfuseError

MOST_BYTES = 2**34

_NAME = re.compile(r"(.*?)(images|labels)[-_.]idx\d[-_.]ubyte(\.gz)?", re.IGNORECASE)
_ONE_SET = "Give a folder that holds one data set."
_UNSIGNED_BYTES = b"\0\0\x08"


def find(folder: Path, names: Iterable[str]) -> dict[str, tuple[Path, Path]]:
    """The image file and the label file of "train", "val" and "test", among these names."""
    sets: dict[str, dict[str, Path]] = defaultdict(dict)
    for name in names:
        if match := _NAME.fullmatch(os.path.basename(name)):
            # Downloads often hold a file twice, packed and unpacked. Its labels tell another set.
            kind, path = match[2].lower(), folder / name
            first = sets[match[1].lower()].setdefault(kind, path)
            if kind == "labels" and first != path and not np.array_equal(read(first), read(path)):
                raise GanfuseError(f"{first} and {path} are of different sets. {_ONE_SET}")
    found: dict[str, tuple[Path, Path]] = {}
    for prefix, files in sets.items():
        if len(files) == 1:
            ((kind, path),) = files.items()
            raise GanfuseError(
                f"{path} has no file of {'labels' if kind == 'images' else 'images'} beside it."
            )
        split = "test" if re.search("t10k|test", prefix) else "val" if "val" in prefix else "train"
        if split in found:
            raise GanfuseError(
                f"{found[split][0]} and {files['images']} are both {split} sets. {_ONE_SET}"
            )
        found[split] = files["images"], files["labels"]
    return found


def read_set(images_path: Path, labels_path: Path) -> tuple[np.ndarray, np.ndarray]:
    """N×H×W or N×H×W×C images, and N labels."""
    images, labels = read(images_path), read(labels_path)
    if images.ndim not in (3, 4) or labels.shape != images.shape[:1]:
        raise GanfuseError(
            f"{images_path} has shape {images.shape} and {labels_path} has {labels.shape}. "
            "They must hold N images and N labels."
        )
    return images, labels


def read(path: Path) -> np.ndarray:
    """One file's array."""
    try:
        with open(path, "rb") as raw:
            # Browsers unpack some downloads and keep the .gz in the name.
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
            if file.read(3) != _UNSIGNED_BYTES:
                raise GanfuseError(f"{path} is not an idx file of unsigned bytes.")
            (rank,) = struct.unpack("B", file.read(1))
            shape = struct.unpack(f">{rank}I", file.read(4 * rank))
            size = math.prod(shape)
            if size > MOST_BYTES:
                raise GanfuseError(f"{path} has shape {shape}, past the limit of 16 GiB.")
            content = bytearray()
            while len(content) <= size and (piece := file.read(2**24)):
                content += piece
            return np.frombuffer(content, np.uint8).reshape(shape)
    except (gzip.BadGzipFile, EOFError, zlib.error, struct.error, ValueError):
        raise GanfuseError(f"{path} is damaged or cut short. Download it again.") from None
    except OSError as error:
        raise GanfuseError(f"cannot read {path}: {error.strerror}.") from None
