"""From a generator's samples to a photo's tags. This file does not import torch."""

from collections.abc import Callable

import numpy as np

from ganfuse.engine.tags.card import Card
from ganfuse.errors import GanfuseError

# Cosines times this are logits, in training and in the shared vote.
SHARPNESS = 16.0
_COSINES_A_CALL = 2**21


def best_words(
    similarity: Callable[[np.ndarray], np.ndarray], card: Card, features: np.ndarray, top: int
) -> list[list[str]]:
    """Each photo's `top` tags, best first. `similarity` is the deployed graph."""
    size = max(1, min(64, _COSINES_A_CALL // (card.draws * len(card.words))))
    tags = []
    for first in range(0, len(features), size):
        cosines = similarity(features[first : first + size])
        if not np.isfinite(cosines).all():
            raise GanfuseError("The model gives values that are not finite. Train it again.")
        ranked = np.lexsort((-cosines.mean(1), -votes(cosines, card)))
        tags += [[card.words[at] for at in row] for row in ranked[:, :top]]
    return tags


def votes(cosines: np.ndarray, card: Card) -> np.ndarray:
    """N×words totals from N×draws×words cosines."""
    if card.nearest:
        last = max(0, cosines.shape[2] - card.nearest)
        ballots = cosines >= np.partition(cosines, last)[:, :, last, None]
    else:
        ballots = np.exp(SHARPNESS * cosines)
        ballots /= ballots.sum(2, keepdims=True)
    return ballots.sum(1) / np.array(card.counts, float) ** card.rarity
