"""Listing the images in a folder as people really keep them."""

import os
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

from ganfuse.engine.images import SUFFIXES
from ganfuse.errors import GanfuseError

PREVIEW_NAME = "ganfuse-check.png"
RUN_PREVIEW = "preview.png"
# Instruments leave a run.json beside their images too, so that alone does not mark a run.
_RUN_FILES = ("run.json", "config.toml")
_CLUTTER = frozenset({"__macosx", "thumbs.db", "desktop.ini", "@eadir", "icon\r", PREVIEW_NAME})


class Listing(NamedTuple):
    """Paths by relative name, which has forward slashes and composed accents. Both are sorted."""

    images: dict[str, str]
    others: list[str]


def list_images(
    folder: str | os.PathLike[str], skip: Iterable[str | os.PathLike[str]] = ()
) -> Listing:
    """Walk a folder, through links, past hidden files, system clutter, runs and `skip` folders."""
    folder = os.fspath(folder)
    if not os.path.isdir(folder):
        state = "is a file, not a folder" if os.path.exists(folder) else "does not exist"
        raise GanfuseError(f"{folder} {state}.")
    skipped = {os.path.realpath(other) for other in skip} - {os.path.realpath(folder)}
    images: dict[str, str] = {}
    others: list[str] = []
    pending = [(folder, "", frozenset(skipped))]
    while pending:
        path, prefix, closed = pending.pop()
        real = os.path.realpath(path)
        is_run = all(os.path.exists(os.path.join(path, name)) for name in _RUN_FILES)
        if real in closed or (prefix and is_run):
            continue
        try:
            with os.scandir(path) as entries:
                for entry in entries:
                    if entry.name.startswith(".") or entry.name.lower() in _CLUTTER:
                        continue
                    if is_run and entry.name == RUN_PREVIEW:
                        continue
                    name = prefix + unicodedata.normalize("NFC", entry.name)
                    if entry.is_dir():
                        pending.append((entry.path, name + "/", closed | {real}))
                    elif os.path.splitext(name)[1].lower() not in SUFFIXES:
                        others.append(name)
                    elif images.setdefault(name, entry.path) != entry.path:
                        raise GanfuseError(
                            f"{entry.path}: two files have this name, with its accents encoded "
                            "differently. Rename one."
                        )
        except OSError as error:
            raise GanfuseError(f"cannot list {path}: {error.strerror}.") from None
    return Listing(dict(sorted(images.items())), sorted(others))
