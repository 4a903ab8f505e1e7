"""One example for each tag of each photo, from features that stay on the device."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
from torch import Tensor

from ganfuse.engine.sampling import Sampler


class TagSource:
    """A batch is (features as extracted, one word's number for each)."""

    def __init__(self, features: Tensor, tags: Sequence[Sequence[int]]) -> None:
        self.features = features
        photos = np.repeat(np.arange(len(tags)), [len(words) for words in tags])
        self.examples = np.stack([photos, np.fromiter(chain.from_iterable(tags), np.int64)], 1)
        self.count = len(self.examples)

    def plan(self, index: np.ndarray, keys: np.ndarray) -> np.ndarray:
        return self.examples[index]

    def batch(self, rows: Tensor) -> tuple[Tensor, ...]:
        return self.features[rows[:, 0]], rows[:, 1]

    def stream(self, sampler: Sampler, first_step: int) -> None:
        return None
