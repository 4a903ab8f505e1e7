"""Decode every pair once to learn what it holds, and remember that until its files change."""

import hashlib
import json
import logging
import os
import zlib
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from ganfuse.cache import cache_dir
from ganfuse.engine.data import labels, ranges
from ganfuse.engine.data.pairs import Pair, Pairing
from ganfuse.engine.data.threads import in_threads, ranks_here
from ganfuse.engine.images import Picture
from ganfuse.errors import GanfuseError
from ganfuse.files import atomic

# Part of the cache's key: raise it when the facts, or how they are measured, change.
_VERSION = 1
_REPORT_EVERY_SECONDS = 5
log = logging.getLogger("ganfuse")


class Facts(NamedTuple):
    """What one layer of one pair holds. A wholly opaque alpha channel is not counted."""

    height: int
    width: int
    channels: int
    dtype: str
    alpha: bool
    format: str
    plain: bool
    levels: labels.Levels | None
    bounds: ranges.Bounds | None


class _Record(NamedTuple):
    stamp: int
    checksum: int
    facts: tuple[Facts, ...]


@dataclass
class Survey:
    """`facts` has each pair's layers, or None for a pair that `problems` names."""

    facts: list[tuple[Facts, ...] | None] = field(default_factory=list)
    checksums: list[int] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    # Pairs that were decoded just now, by index, as far as they fit in the budget.
    decoded: dict[int, list[Picture]] = field(default_factory=dict)


def survey(pairs: Sequence[Pair], pairing: Pairing, kinds: Sequence[str], keep: int = 0) -> Survey:
    """`kinds` has "auto", "image" or "labels" for each layer. `keep` is a budget in bytes."""
    cache = _cache_path(pairs[0], pairing, kinds)
    with ExitStack() as stack:
        if cache and ranks_here() > 1:
            from filelock import FileLock

            # The first rank to arrive decodes with every core, and the others read its cache.
            with suppress(OSError, NotImplementedError):
                stack.enter_context(FileLock(cache.with_suffix(".lock")))
        return _survey(pairs, pairing, kinds, keep, cache)


def _survey(
    pairs: Sequence[Pair], pairing: Pairing, kinds: Sequence[str], keep: int, cache: Path | None
) -> Survey:
    shared: dict[Any, Any] = {}
    known = _read_cache(cache, shared)
    stamps = [_stamp(pair) if cache else 0 for pair in pairs]
    records = [known.get(stamp) if stamp else None for stamp in stamps]
    missing = [index for index, record in enumerate(records) if record is None]

    def examine(index: int) -> tuple[_Record, list[Picture]] | str:
        try:
            layers = pairing.layers(pairs[index])
        except GanfuseError as error:
            return str(error)
        facts = tuple(_facts(layer, kind) for layer, kind in zip(layers, kinds, strict=True))
        size = sum(layer.pixels.nbytes for layer in layers)
        return _Record(
            stamps[index], _checksum(pairs[index]), facts
        ), layers if size <= keep else []

    result, reported = Survey(), monotonic()
    try:
        for done, (index, outcome) in enumerate(
            zip(missing, in_threads(examine, missing, alone=True), strict=True)
        ):
            if isinstance(outcome, str):
                result.problems.append(outcome)
                continue
            record, layers = outcome
            records[index] = record._replace(facts=shared.setdefault(record.facts, record.facts))
            keep -= sum(layer.pixels.nbytes for layer in layers)
            if layers and keep >= 0:
                result.decoded[index] = layers
            if monotonic() > reported + _REPORT_EVERY_SECONDS:
                reported = monotonic()
                log.info("Checked %s of %s new pairs.", f"{done + 1:,}", f"{len(missing):,}")
    finally:
        if cache and missing:
            _write_cache(cache, records)
    result.facts = [record.facts if record else None for record in records]
    result.checksums = [record.checksum if record else 0 for record in records]
    return result


def _facts(picture: Picture, kind: str) -> Facts:
    pixels, alpha = picture.pixels, picture.alpha
    if alpha and pixels[:, :, -1].min() == np.iinfo(pixels.dtype).max:
        pixels, alpha = np.ascontiguousarray(pixels[:, :, :-1]), False
    found = None
    if kind == "labels":
        found = labels.levels(pixels[:, :, :-1] if alpha else pixels, labels.MAX_LABELS)
    elif kind == "auto" and picture.format != "jpeg" and not alpha:
        found = labels.levels(pixels, labels.MAX_GUESSED)
    height, width, channels = pixels.shape
    bounds = None if pixels.dtype == np.uint8 else ranges.bounds(pixels)
    return Facts(
        height,
        width,
        channels,
        pixels.dtype.name,
        alpha,
        picture.format,
        picture.plain,
        found,
        bounds,
    )


def _checksum(pair: Pair) -> int:
    """Of the pair's files or arrays, wherever they lie."""
    total = 0
    for image in pair.images:
        content = (
            Path(image).read_bytes() if isinstance(image, str) else np.asarray(image).tobytes()
        )
        total = zlib.crc32(content, total)
    return total


def _stamp(pair: Pair) -> int:
    """Changes whenever one of the pair's files does. 0 if that cannot be known."""
    try:
        states = [(path, os.stat(path)) for path in pair.images]
    except (OSError, TypeError):
        return 0
    marks = [
        (os.path.basename(p), s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for p, s in states
    ]
    return int.from_bytes(hashlib.blake2b(ascii(marks).encode(), digest_size=8).digest())


def _cache_path(first: Pair, pairing: Pairing, kinds: Sequence[str]) -> Path | None:
    if not all(isinstance(image, str) for image in first.images):
        return None
    folders = [os.path.dirname(os.path.realpath(image)) for image in first.images]
    key = ascii((_VERSION, folders, pairing.input_side, pairing.origins(first), list(kinds)))
    try:
        return cache_dir("surveys") / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.jsonl"
    except OSError:
        return None


def _read_cache(path: Path | None, shared: dict[Any, Any]) -> dict[int, _Record]:
    known: dict[int, _Record] = {}
    if path is None:
        return known
    # A cache that is absent or damaged only costs time.
    with suppress(OSError, ValueError, TypeError), open(path) as file:
        for line in file:
            stamp, content, text = line.split(" ", 2)
            if text not in shared:
                shared[text] = tuple(_restore(*layer) for layer in json.loads(text))
            known[int(stamp)] = _Record(int(stamp), int(content), shared[text])
    return known


def _restore(*fields: Any) -> Facts:
    *plain, found, bounds = fields
    return Facts._make(
        [
            *plain,
            found and labels.Levels(tuple(found[0]), found[1]),
            bounds and tuple(map(tuple, bounds)),
        ]
    )


def _write_cache(path: Path, records: Sequence[_Record | None]) -> None:
    with suppress(GanfuseError), atomic(path) as temporary, open(temporary, "w") as file:
        for record in filter(None, records):
            file.write(f"{record.stamp} {record.checksum} {json.dumps(record.facts)}\n")
