"""Read chosen words from a word2vec file, text or binary, or from a GloVe file."""

import gzip
import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from ganfuse.engine.tags.tables import tidy
from ganfuse.errors import GanfuseError

MAX_DIMENSIONS = 4096
_LONGEST_LINE = 64 * MAX_DIMENSIONS


def read_vectors(path: Path, words: Sequence[str]) -> dict[str, np.ndarray]:
    """The vectors of those `words` that the file has. Binary files are named .bin or .bin.gz.

    A word spelled in lower case wins over other spellings; else the first, which is the commonest.
    """
    wanted = {word.replace(" ", "_"): word for word in words}
    name = path.name.lower()
    binary = name.removesuffix(".gz").endswith(".bin")
    found: dict[str, np.ndarray] = {}
    try:
        with gzip.open(path) if name.endswith(".gz") else path.open("rb") as file:
            for spelling, values in (_binary if binary else _text)(file):  # type: ignore[arg-type]
                text = spelling.decode(errors="replace")
                key = text.lower() if text.isascii() else "".join(tidy([text]))
                if key in wanted and (text == key or wanted[key] not in found):
                    row = np.frombuffer(values, "<f4") if binary else values.split()
                    found[wanted[key]] = np.array(row, np.float32)
        vectors = np.stack(list(found.values())) if found else np.ones((1, 2))
        if not np.isfinite(vectors).all() or not 2 <= vectors.shape[1] <= MAX_DIMENSIONS:
            raise ValueError(f"a vector is 2 to {MAX_DIMENSIONS} finite numbers")
    except (OSError, EOFError, zlib.error) as error:
        raise GanfuseError(
            f"cannot read {path}: {getattr(error, 'strerror', 0) or error}."
        ) from error
    except ValueError as error:
        raise GanfuseError(
            f"{path} is not a whole word2vec or GloVe file ({str(error)[:100]}). A text file has a "
            "word and its numbers on each line; a binary one is named .bin."
        ) from error
    return {word: vector for word, vector in found.items() if vector.any()}


def _text(file: IO[bytes]) -> Iterator[tuple[bytes, bytes]]:
    size = None
    for line in iter(lambda: file.readline(_LONGEST_LINE), b""):
        parts = line.removeprefix(b"\xef\xbb\xbf").split(maxsplit=1)
        if len(parts) < 2:
            continue
        if size is None and parts[0].isdigit() and parts[1].strip().isdigit():
            size = int(parts[1])
            continue
        size = size or len(parts[1].split())
        # A few of GloVe's words hold spaces, as in "at name@domain.com". No tag means those.
        if parts[1].count(b" ") < size or re.match(rb"[-+]?\.?\d[\d.eE+-]*\s", parts[1]):
            yield parts[0], parts[1]


def _binary(file: IO[bytes]) -> Iterator[tuple[bytes, bytes]]:
    count, size = map(int, file.readline(64).split())
    if not 0 < size <= MAX_DIMENSIONS:
        raise ValueError(f"it claims {size} dimensions")
    buffer, at = b"", 0
    for _ in range(count):
        if len(buffer) - at < _LONGEST_LINE:
            buffer, at = buffer[at:] + file.read(2**22), 0
        space = buffer.find(b" ", at)
        end = space + 1 + 4 * size
        if space < 0 or end > len(buffer):
            raise ValueError("it is cut short")
        yield buffer[at:space].lstrip(b"\n"), buffer[space + 1 : end]
        at = end
