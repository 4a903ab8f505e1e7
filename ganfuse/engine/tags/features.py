"""Photos' features, extracted once and then read from a cache that is keyed by their content."""

import hashlib
import logging
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ganfuse.cache import cache_dir
from ganfuse.engine.data.pairs import refuse
from ganfuse.engine.data.sides import Side
from ganfuse.engine.data.threads import in_threads
from ganfuse.engine.report.sheet import fit
from ganfuse.errors import GanfuseError

if TYPE_CHECKING:
    import torch
    from torch import Tensor

    from ganfuse.engine.tags.extractors import Extractor

# A file, or H×W×C pixels. One-dimensional, it is features that were extracted elsewhere.
Photo = Path | np.ndarray

log = logging.getLogger("ganfuse")
_FORMAT = 1
_MANY = 200


def pixels(photo: Photo) -> np.ndarray:
    """H×W×3 uint8."""
    return Side().read(photo)


def is_features(photo: Photo) -> bool:
    """Whether this stands for a photo whose features are given."""
    return isinstance(photo, np.ndarray) and photo.ndim == 1


def previews(photos: Sequence[Photo]) -> dict[int, np.ndarray]:
    """Small pictures of a dozen photos from all over the list, by their place in it."""
    places = np.unique(np.linspace(0, len(photos) - 1, 12).astype(int)).tolist()
    return {at: fit(pixels(photos[at]), 192) for at in places if not is_features(photos[at])}


def digest(photo: Photo) -> bytes:
    """A name for a photo's content, wherever it lies."""
    if isinstance(photo, np.ndarray):
        return hashlib.sha256(f"{photo.shape}{photo.dtype}".encode() + photo.tobytes()).digest()
    try:
        with photo.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError as error:
        raise GanfuseError(f"cannot read {photo}: {error.strerror}.") from error


class Features:
    """An extractor that is only built when a photo needs it. `name` is None without one."""

    def __init__(
        self,
        name: str | None,
        device: "str | torch.device" = "auto",
        weights: "Mapping[str, Tensor] | None" = None,
    ) -> None:
        self.name, self._device, self._weights = name, device, weights
        self._extractor: Extractor | None = None

    @property
    def extractor(self) -> "Extractor":
        """The net itself."""
        from ganfuse.engine.devices import pick_device
        from ganfuse.engine.tags.extractors import Extractor

        if self.name is None:
            raise GanfuseError("This model learned from features, so it takes them and no photos.")
        if self._extractor is None:
            self._extractor = Extractor(self.name, pick_device(self._device), self._weights)
        return self._extractor

    def weights(self) -> "dict[str, Tensor]":
        """What a model file holds of the extractor, on the CPU."""
        state = self.extractor.net.state_dict() if self.name else {}
        return {name: tensor.cpu() for name, tensor in state.items()}

    def cached(self, photos: Sequence[Photo], digests: Sequence[bytes] | None = None) -> np.ndarray:
        """N×F float32. What is extracted is kept at once, so an interrupted call loses little."""
        if all(map(is_features, photos)):
            return _given(photos)
        keys = digests or list(in_threads(digest, photos))
        path: Path | str = ":memory:"
        try:
            path = cache_dir("features") / f"{self.name}.v{_FORMAT}.sqlite"
        except OSError as error:
            log.warning("features are not cached (%s). Set GANFUSE_CACHE to keep them.", error)
        try:
            with closing(sqlite3.connect(path, timeout=600)) as store:
                store.execute("CREATE TABLE IF NOT EXISTS photos (key BLOB PRIMARY KEY, row BLOB)")
                query = "SELECT key, row FROM photos WHERE key = ?"
                rows = dict(found for key in keys for found in store.execute(query, (key,)))
                new = {key: p for key, p in zip(keys, photos, strict=True) if key not in rows}
                waiting = list(new)
                for places, batch in self.batches(list(new.values())):
                    fresh = {waiting[at]: x.tobytes() for at, x in zip(places, batch, strict=True)}
                    with store:
                        store.executemany("REPLACE INTO photos VALUES (?, ?)", fresh.items())
                    rows |= fresh
        except sqlite3.Error as error:
            raise GanfuseError(
                f"cannot use the feature cache {path}: {error}. Delete it, or set GANFUSE_CACHE "
                "to another folder."
            ) from error
        return np.stack([np.frombuffer(rows[key], np.float32) for key in keys])

    def batches(self, photos: Sequence[Photo]) -> Iterator[tuple[Sequence[int], np.ndarray]]:
        """Places in `photos` and their features, without the cache. Threads decode ahead.

        Photos that cannot be read are passed over, and one error names them after the last batch.
        """
        if not photos:
            return
        if all(map(is_features, photos)):
            yield range(len(photos)), _given(photos)
            return
        from rich.console import Console
        from rich.progress import track

        extractor = self.extractor
        # On a CPU a small batch stays in the caches.
        size = 4 if extractor.device.type == "cpu" else 128
        if many := len(photos) >= _MANY:
            log.info("extracting %s features of %d photos", self.name, len(photos))
        console = Console(stderr=True)
        shown = many and console.is_terminal and log.isEnabledFor(logging.INFO)

        def shrink(photo: Photo) -> "Tensor | str":
            try:
                return extractor.shrink(pixels(photo))
            except GanfuseError as error:
                return str(error)

        problems, starts = [], range(0, len(photos), size)
        with closing(in_threads(shrink, photos, 2 * size)) as shrunk:
            for at in track(starts, "features", console=console, transient=True, disable=not shown):
                batch = dict(enumerate(islice(shrunk, size), at))
                problems += [x for x in batch.values() if isinstance(x, str)]
                if sound := {place: x for place, x in batch.items() if not isinstance(x, str)}:
                    yield list(sound), extractor(list(sound.values()))
        refuse(problems)


def _given(rows: Sequence[Photo]) -> np.ndarray:
    try:
        features = np.array(rows, np.float32)
    except ValueError:
        raise GanfuseError("Features must be rows of numbers, all of one length.") from None
    if not np.isfinite(features).all():
        raise GanfuseError("The features hold NaN or infinite values. Replace them with real ones.")
    return features
