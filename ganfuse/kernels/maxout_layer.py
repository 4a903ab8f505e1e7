"""A maxout layer's shape, and its dropout masks.

A perceptron drops about as many elements as it has time to touch, so its masks come from a 32-bit
mixer, which vectorises, and not from `hashing.fold`. They too depend only on an example's key, a
stream and the element's column.
"""

from dataclasses import dataclass
from types import ModuleType
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

Activation = Literal["leaky", "relu", "tanh", "sigmoid", "none"]

# One batch's pass through a Fork takes this many random streams.
STREAMS = 20
# Odd int32 constants: the steps between columns and streams, and the mixer's two multipliers.
COLUMN_STEP, STREAM_STEP, FIRST_MIX, SECOND_MIX = -1640531527, 1779033703, 2146121005, -2073254261


@dataclass(frozen=True)
class MaxoutSpec:
    """A layer's shape. With one piece it is a linear layer, and may have an activation.

    Weights start uniform in ±`spread`, by default 1/√inputs. `dropout` acts on the result.
    """

    inputs: int
    units: int
    pieces: int = 1
    activation: Activation = "none"
    dropout: float = 0.0
    spread: float | None = None

    def __post_init__(self) -> None:
        if self.pieces > 1 and self.activation != "none":
            raise ValueError("maxout is its own activation")
        if self.dropout and self.smooth:
            raise ValueError(f"{self.activation} is for output layers, which have no dropout")

    @property
    def smooth(self) -> bool:
        """Whether the activation is curved, so that backward needs its slope and not a code."""
        return self.activation in ("tanh", "sigmoid")

    def saved_dtype(self, working: torch.dtype) -> torch.dtype:
        """The dtype of what forward saves for each unit: see maxout_passes.py."""
        return working if self.smooth else torch.uint8 if self.pieces < 256 else torch.int32


class Masks(NamedTuple):
    """One use of dropout: the arguments of `dropout`."""

    keys: Tensor | None = None
    stream: int = 0
    rate: float = 0.0


def drop_below(rate: float) -> int:
    """The threshold on the mixer's int32 under which an element is dropped."""
    return int(rate * 2**32) - 2**31


def mixed(xp: ModuleType, keys: Any, stream: int, batches: int, width: int) -> Any:
    """The mixer's int32 values behind `kept`. `xp` is torch or numpy, as `keys` is."""
    streams = xp.arange(stream, stream + batches * STREAMS, STREAMS, device=keys.device)
    rows = xp.asarray(keys + streams[:, None] * STREAM_STEP, dtype=xp.int32, device=keys.device)
    x = rows.reshape(-1, 1) + xp.arange(width, device=keys.device, dtype=xp.int32) * COLUMN_STEP
    x ^= x >> 16
    x *= FIRST_MIX
    x ^= x >> 15
    x *= SECOND_MIX
    return x


def kept(keys: Tensor, stream: int, batches: int, width: int, rate: float) -> Tensor:
    """(batches × N)×width int32 ones and zeros. Batch b takes the stream `stream + b * STREAMS`."""
    return mixed(torch, keys, stream, batches, width).ge_(drop_below(rate))


def dropout(x: Tensor, keys: Tensor | None, stream: int, rate: float) -> Tensor:
    """Inverted dropout of one or more joined batches, each with a row for each key."""
    if keys is None or not rate:
        return x
    mask = kept(keys, stream, len(x) // len(keys), x.shape[1], rate)
    return x * mask.to(x.dtype).div_(1 - rate)


def as_rows(x: Tensor, width: int, dtype: torch.dtype) -> Tensor:
    """Floats as they are, and class indices as one-hot rows."""
    rows = x if x.is_floating_point() else x[:, None] == torch.arange(width, device=x.device)
    return rows.to(dtype)
