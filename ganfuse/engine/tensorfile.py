"""The container of models and checkpoints: safetensors with one versioned JSON header."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors import SafetensorError, safe_open

from ganfuse.errors import GanfuseError

if TYPE_CHECKING:
    from torch import Tensor

FORMAT = 1
_KEY = "ganfuse"


class DamagedFileError(GanfuseError):
    """A file that was cut short or altered."""


def write(path: Path, header: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
    """Write straight to `path`, which the caller takes from `files.atomic`."""
    from safetensors.torch import save_file

    packed = {name: tensor.detach().contiguous().cpu() for name, tensor in tensors.items()}
    path.touch()
    mode = path.stat().st_mode
    try:
        save_file(packed, path, {_KEY: json.dumps({"format": FORMAT, **header})})
    except SafetensorError as error:
        # The library reports the system's errors as text.
        if found := re.search(r"os error (\d+)", str(error)):
            raise OSError(int(found[1]), os.strerror(int(found[1]))) from error
        raise
    # The library's files are private whatever the umask, which would stop a model being shared.
    path.chmod(mode)


def read_header(path: Path) -> dict[str, Any]:
    """The header alone, without importing torch."""
    with _reading(path), safe_open(path, "numpy") as file:
        text = (file.metadata() or {}).get(_KEY)
        if text is None:
            raise DamagedFileError(f"{path} holds tensors, but ganfuse did not write it.")
        header: dict[str, Any] = json.loads(text)
        check_format(path, header["format"])
    return header


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Every tensor, on the CPU."""
    from safetensors.torch import load_file

    with _reading(path):
        return load_file(path)


def check_format(path: Path, version: int) -> None:
    """Refuse a file from a later release."""
    if version > FORMAT:
        raise GanfuseError(
            f"{path} has format {version}, and this release reads up to {FORMAT}. Upgrade ganfuse."
        )


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise GanfuseError(f"cannot read {path}: {error.strerror or error}.") from error
    except (SafetensorError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise DamagedFileError(f"{path} is damaged or is not a ganfuse file ({error}).") from error
