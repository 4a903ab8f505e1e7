"""Writing files so that a crash or a full disk never leaves half of one."""

import errno
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ganfuse.errors import GanfuseError

PARTIAL = ".partial-"


@contextmanager
def atomic(path: str | os.PathLike[str], *, durable: bool = False) -> Iterator[Path]:
    """Yield a hidden path with the same suffix, which replaces `path` if the block succeeds.

    Missing folders are made. `durable` waits for the disk, so the file survives a power cut.
    """
    path = Path(path)
    partial = path.with_name(f"{PARTIAL}{secrets.token_hex(6)}{path.suffix}")
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield partial
            if durable:
                with partial.open("r+b") as file:
                    os.fsync(file.fileno())
            partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn the system's refusal to write `path` into a message for the user."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            cause = "the disk is full. Free some space and run the command again."
        else:
            cause = f"{error.strerror or error}."
        raise GanfuseError(f"cannot write {path}: {cause}") from error
