"""Word vectors from the tags themselves: skip-gram with negative sampling, and whitening."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

PAIRS_A_STEP = 1024
NEGATIVES = 5
# All pairs of a step share these draws, which stand for each pair's NEGATIVES.
SHARED_DRAWS = 64
RATE = 0.1


def skip_gram(photos: Sequence[Sequence[int]], count: int, size: int, seed: int) -> Tensor:
    """count×size vectors. A tag's context is the other tags of its photo."""
    chance = np.random.default_rng(seed)
    centres = torch.from_numpy(chance.normal(0, size**-0.5, (count, size)).astype(np.float32))
    photos = [tags for tags in photos if len(tags) > 1]
    if not photos:
        return centres
    tokens = torch.tensor(list(chain.from_iterable(photos)))
    lengths = np.array([len(tags) for tags in photos])
    first, length = np.repeat(lengths.cumsum() - lengths, lengths), np.repeat(lengths, lengths)
    popularity = np.bincount(tokens.numpy(), minlength=count) ** 0.75
    steps = min(max(200, count // 2), 20 + len(tokens) // 10)
    noise = chance.choice(count, (steps, SHARED_DRAWS), p=popularity / popularity.sum())
    contexts, squares = torch.zeros_like(centres), torch.full((2, count), 1e-3)
    for drawn in torch.from_numpy(noise):
        at = chance.integers(len(tokens), size=PAIRS_A_STEP)
        beside = first[at] + (at - first[at] + chance.integers(1, length[at])) % length[at]
        word, context = tokens[at], tokens[beside]
        u, v, negative = centres[word], contexts[context], contexts[drawn]
        pull = torch.sigmoid(-(u * v).sum(1, keepdim=True))
        push = torch.sigmoid(u @ negative.T) * (NEGATIVES / SHARED_DRAWS)
        _climb(centres, squares[0], word, pull * v - push @ negative)
        _climb(
            contexts, squares[1], torch.cat([context, drawn]), torch.cat([pull * u, -push.T @ u])
        )
    return centres


def whitened(vectors: Tensor) -> Tensor:
    """Give every direction that the words span the same spread.

    Skip-gram puts tags that keep the same company almost on one point, where no generator can hit
    one and miss the others.
    """
    unit = F.normalize(vectors.double())
    left, spreads, right = torch.linalg.svd(unit, full_matrices=False)
    kept = spreads > 1e-6 * spreads[0]
    return (left[:, kept] @ right[kept]).float()


def _climb(vectors: Tensor, squares: Tensor, rows: Tensor, slopes: Tensor) -> None:
    """Adagrad with one rate for each word, which touches only the words in `rows`."""
    words, place = rows.unique(return_inverse=True)
    slope = slopes.new_zeros(len(words), slopes.shape[1]).index_add_(0, place, slopes)
    squares[words] += slope.square().mean(1)
    vectors[words] += RATE * slope * squares[words, None].rsqrt()
