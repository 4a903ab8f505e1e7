"""Which tags a run learns, and their vectors."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ganfuse.engine.data.pairs import some
from ganfuse.engine.tags.dataset import Example, count_tags
from ganfuse.engine.tags.settings import TagsSettings
from ganfuse.engine.tags.vectorfile import read_vectors
from ganfuse.errors import GanfuseError


@dataclass(frozen=True)
class Vocabulary:
    """Each word's number of photos, the most frequent first, and its vector if a file gave one."""

    counts: dict[str, int]
    vectors: np.ndarray | None
    notes: list[str]


def choose_vocabulary(train: Sequence[Example], settings: TagsSettings) -> Vocabulary:
    """The most frequent tags, less those that the settings' vector file lacks."""
    if not train:
        raise GanfuseError("There are no tagged photos to train on. List them in train.tsv.")
    counts, notes, vectors = count_tags(train), [], None
    words = list(counts)[: settings.max_words]
    if len(words) < len(counts):
        notes.append(
            f"the {len(words):,} most frequent of {len(counts):,} tags are kept (max_words)"
        )
    if settings.vectors:
        found = read_vectors(Path(settings.vectors), words)
        if lacking := [word for word in words if word not in found]:
            notes.append(f"{len(lacking)} tags have no vector and are left out: {some(lacking)}")
        words = [word for word in words if word in found]
        vectors = np.array([found[word] for word in words])
    if len(words) < 2:
        where = f" that {settings.vectors} has" if settings.vectors else ""
        raise GanfuseError(f"A tagger needs two or more different tags{where}, not {len(words)}.")
    return Vocabulary({word: counts[word] for word in words}, vectors, notes)
