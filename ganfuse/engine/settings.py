"""The settings that every kind of model shares. Each kind adds its own in a subclass."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

Precision = Literal["auto", "bf16", "fp16", "fp32", "fp64"]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What decides a run's result. `steps`, if given, takes the place of `epochs`."""

    epochs: int = 200
    steps: int | None = None
    batch_size: int = 1
    lr: float = 2e-4
    # The discriminator's rate, as a multiple of the generator's.
    lr_ratio: float = 1.0
    optimizer: Literal["adam", "sgd"] = "adam"
    beta1: float = 0.5
    beta2: float = 0.999
    # The final share of the run over which the rate falls linearly.
    decay: float = 0.0
    # The decay of the generator's weight average for each step; 0 keeps no average.
    ema: float = 0.0
    precision: Precision = "auto"
    seed: int = 0

    def total_steps(self, examples: int) -> int:
        """The run's length on a set of this size."""
        return self.steps or math.ceil(self.epochs * examples / self.batch_size)

    def rate(self, steps: np.ndarray, total: int) -> np.ndarray:
        """The generator's learning rate at these steps, counted from 0.

        It falls in 200 stairs, so a run of 200 epochs has the reference's rate in every epoch.
        """
        falling = round(200 * self.decay)
        stair = steps * 200 // total + 1
        return self.lr * (1 - np.maximum(0, stair - (200 - falling)) / (falling + 1))

    def momentum(self, steps: np.ndarray, total: int) -> np.ndarray:
        """SGD's momentum, or Adam's first beta, at these steps."""
        return np.full(len(steps), self.beta1)
