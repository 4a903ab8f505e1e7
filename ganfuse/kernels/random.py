"""Random tensors derived from one int64 key for each example.

`stream` tells apart the uses of a key. A stack's dropout takes its layers' indices, 0 to 99.
"""

import math

import torch
from torch import Tensor

from ganfuse.kernels.hashing import PRIME, fold


def bits(keys: Tensor, stream: int, count: int) -> Tensor:
    """N×count integers, uniform on [0, PRIME)."""
    return fold(fold(keys, stream)[:, None], torch.arange(count, device=keys.device))


def uniform(keys: Tensor, stream: int, count: int) -> Tensor:
    """N×count float32 values, uniform on the open interval (0, 1)."""
    return ((bits(keys, stream, count) % 2**23).float() + 0.5) / 2**23


def normal(keys: Tensor, stream: int, count: int) -> Tensor:
    """N×count standard normal float32 values (Box and Muller)."""
    pairs = uniform(keys, stream, 2 * count)
    return (-2 * pairs[:, :count].log()).sqrt() * (2 * math.pi * pairs[:, count:]).cos()


def drop_below(rate: float) -> int:
    """The threshold on `bits` under which an element is dropped."""
    return int(rate * PRIME)


def dropout(x: Tensor, keys: Tensor, stream: int, rate: float) -> Tensor:
    """Inverted dropout of N×C or N×C×H×W. Elements are numbered in channels-last order."""
    last = x.movedim(1, -1)
    kept = bits(keys, stream, math.prod(last.shape[1:])) >= drop_below(rate)
    return x * kept.reshape(last.shape).movedim(-1, 1).to(x.dtype) / (1 - rate)
