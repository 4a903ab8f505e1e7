"""Corel5k's protocol, and the two baselines that a tagger has to beat."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np

TAGS_A_PHOTO = 5
NEIGHBOURS, WARMTH, RARITY = 50, 0.07, 0.5


def score(
    given: Iterable[Iterable[str]], true: Iterable[Iterable[str]], words: Collection[str]
) -> dict[str, float]:
    """Precision and recall for each of `words`, averaged, and F1 of the two averages, in percent.

    A word that is never given has precision 0. `recalled` counts the words found at least once.
    """
    counts = {word: [0, 0, 0] for word in words}
    for guesses, answers in zip(map(set, given), map(set, true), strict=True):
        for column, tags in enumerate((guesses & answers, guesses, answers)):
            for tag in tags & counts.keys():
                counts[tag][column] += 1
    right, said, held = np.array(list(counts.values())).T
    precision, recall = (100 * float(np.mean(right / np.maximum(n, 1))) for n in (said, held))
    return {
        "f1": 2 * precision * recall / (precision + recall or 1),
        "precision": precision,
        "recall": recall,
        "recalled": int(np.count_nonzero(right)),
    }


def neighbours(
    queries: np.ndarray, known: np.ndarray, tags: Sequence[Sequence[int]], words: int
) -> np.ndarray:
    """Each query's best TAGS_A_PHOTO words, by a vote of the known photos nearest by cosine.

    Nearer photos count for more, and so do rarer words.
    """
    centre, spread = known.mean(0), known.std(0) + 1e-6
    queries, known = (_unit((rows - centre) / spread) for rows in (queries, known))
    worth = np.bincount([w for row in tags for w in row], minlength=words).clip(1) ** -RARITY
    count, best = min(NEIGHBOURS, len(known)), []
    for first in range(0, len(queries), 256):
        for cosines in queries[first : first + 256] @ known.T:
            votes = np.zeros(words)
            for photo in np.argpartition(-cosines, count - 1)[:count]:
                votes[tags[photo]] += np.exp(cosines[photo] / WARMTH)
            best.append(np.argsort(-votes * worth, kind="stable")[:TAGS_A_PHOTO])
    return np.array(best)


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)
