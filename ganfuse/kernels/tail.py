"""What follows a block's convolution: bias or norm, activation, dropout, and the skip.

Maps are N×H×W×C. `parts` is a map with a leading axis of partial sums still to be added; its
channels may be padded past those of `out`. `out`, `skip` and gradients may be channel slices of
wider buffers. Statistics are float32 (float64 with such maps).

forward(parts, tail) → Saved            writes `tail.out` and `tail.skip`
backward(grads, skip_grads, saved, tail) → Gradients

Backward needs the norm's input and statistics or, without a norm, only `tail.out`. Dropout masks
are derived again from the keys.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ganfuse.kernels.block import SLOPES, Activation
from ganfuse.kernels.runtime import Runtime


@dataclass(frozen=True)
class Form:
    """All about a tail that decides which kernel is fastest."""

    shape: tuple[int, int, int, int]
    # Stored channels of the convolution's result, and of its gradient.
    padded: int
    activation: Activation
    # Images that share statistics; 0 without a norm.
    group: int = 0
    # The norm uses running statistics. There is no backward pass then.
    given: bool = False
    shifted: bool = False
    dropout: float = 0.0
    skips: bool = False
    # `out` and its gradient have the runtime's exact dtype.
    exact: bool = False

    @property
    def slope(self) -> float:
        return SLOPES.get(self.activation, 1.0)

    def __str__(self) -> str:
        flags = ("given", "shifted", "dropout", "skips", "exact")
        words = [f"norm{self.group}"] * bool(self.group) + [self.activation]
        return " ".join(words + [flag for flag in flags if getattr(self, flag)])


class Tail(NamedTuple):
    """A tail with its tensors. `shift` is the norm's, or without a norm the convolution's bias."""

    form: Form
    out: Tensor
    skip: Tensor | None
    scale: Tensor | None
    shift: Tensor | None
    # 1 × 2 × C: the running mean and variance.
    statistics: Tensor | None
    keys: Tensor | None
    stream: int


class Saved(NamedTuple):
    """The norm's input, and groups × 2 × C means and variances. Both are None without a norm."""

    z: Tensor | None = None
    statistics: Tensor | None = None


class Gradients(NamedTuple):
    """Of the convolution's result (contiguous, padded), and S×C partial sums for the parameters."""

    z: Tensor
    scale: Tensor | None
    shift: Tensor | None


def made_up(runtime: Runtime, form: Form) -> Tail:
    """A tail for trials."""
    channels, exact = form.shape[3], runtime.exact
    keys = torch.arange(form.shape[0], device=runtime.device)
    return Tail(
        form,
        runtime.random(*form.shape, dtype=exact if form.exact else None, std=0.3),
        runtime.random(*form.shape[:3], 2 * channels)[..., :channels] if form.skips else None,
        1 + runtime.random(channels, dtype=exact, std=0.2) if form.group else None,
        runtime.random(form.padded, dtype=exact, std=0.2) if form.shifted else None,
        runtime.random(1, 2, channels, dtype=exact).abs() + 0.5 if form.given else None,
        keys if form.dropout else None,
        0,
    )
