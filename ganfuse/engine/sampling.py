"""Which example, and which random key, each place of each step's batch gets.

The run is one endless row of shuffled epochs, cut into global batches. So every batch is full,
every epoch visits every example once, and nothing depends on the loader or the number of ranks.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ganfuse.kernels.hashing import PRIME, fold

_ORDER, _KEYS = 0, 1


@dataclass(frozen=True)
class Sampler:
    """One rank's view of the run's order."""

    seed: int
    count: int
    batch_size: int
    rank: int = 0
    ranks: int = 1

    @property
    def places(self) -> range:
        """This rank's places in the global batch. Ranks differ by at most one."""
        first, end = (self.batch_size * rank // self.ranks for rank in (self.rank, self.rank + 1))
        return range(first, end)

    def draw(self, first_step: int, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """Example indices and keys, both steps × places, int64."""
        step = np.arange(first_step, first_step + steps, dtype=np.int64)[:, None]
        place = np.array(self.places, dtype=np.int64)
        epoch, offset = np.divmod(step * self.batch_size + place, self.count)
        index = np.empty_like(offset)
        for number in np.unique(epoch):
            within = epoch == number
            index[within] = _order(self.seed, self.count, int(number))[offset[within]]
        return index, fold(fold(fold(self.seed % PRIME, _KEYS), step), place)


@lru_cache(maxsize=2)
def _order(seed: int, count: int, epoch: int) -> np.ndarray:
    key = fold(fold(seed % PRIME, _ORDER), epoch)
    return np.argsort(fold(key, np.arange(count, dtype=np.int64)))
