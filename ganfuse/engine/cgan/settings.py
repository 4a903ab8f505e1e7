"""What decides a class-conditional run. This file does not import torch."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ganfuse.engine.settings import Settings
from ganfuse.errors import GanfuseError

SHORTEST_SIDE, LONGEST_SIDE = 4, 128
MOST_CLASSES = 1000
MOST_WIDTH = 256
NOISE_SIZE = 100

_LIMITS = {
    "width": (1, MOST_WIDTH),
    "joint_pieces": (1, 64),
    "dropout": (0, 0.95),
    "image_dropout": (0, 0.95),
    "classifier_weight": (0, 1000),
    "lr_divisor": (1, 2),
    "final_beta1": (0, 0.999),
}


@dataclass(frozen=True, kw_only=True)
class CganSettings(Settings):
    """Recipes set most of these."""

    batch_size: int = 100
    nets: Literal["conv", "maxout", "embedding"] = "conv"
    noise: Literal["normal", "uniform"] = "normal"
    loss: Literal["cross-entropy", "least-squares", "hinge"] = "cross-entropy"
    # Which generator the run keeps: the last, or the one with the best validation likelihood.
    keep: Literal["last", "parzen"] = "last"

    # Height and width. None takes them from the images.
    size: tuple[int, int] | None = None
    # Off by default, since a mirrored digit or letter belongs to no class.
    flip: bool = False
    # Differentiable augmentation; "auto" turns it on for small sets.
    augment: Literal["auto", "on", "off"] = "off"

    # For the conv nets. `norm` is the discriminator's; the generator has batch norm.
    width: int = 32
    norm: Literal["image", "batch", "none"] = "batch"
    classifier_weight: float = 1.0

    # For the perceptrons' discriminators.
    dropout: float = 0.5
    image_dropout: float = 0.2
    joint_pieces: int = 4
    # How far from zero the maxout nets' first weights lie.
    spreads: Literal["narrow", "wide"] = "narrow"

    # The paper's schedule: the rate is divided by this at each step, down to a millionth, and the
    # momentum moves from `beta1` to `final_beta1` over 125,000 steps (250 epochs of MNIST).
    lr_divisor: float = 1.0
    final_beta1: float | None = None

    def __post_init__(self) -> None:
        if self.size and not all(SHORTEST_SIDE <= side <= LONGEST_SIDE for side in self.size):
            raise GanfuseError(
                f"--size is from {SHORTEST_SIDE} to {LONGEST_SIDE} on each side for a "
                f"class-conditional GAN, not {self.size[0]}x{self.size[1]}."
            )
        for name, (least, most) in _LIMITS.items():
            if (value := getattr(self, name)) is not None and not least <= value <= most:
                raise GanfuseError(f"{name} must be from {least} to {most}, not {value}.")
        if self.nets != "maxout" and self.batch_size < 2:
            raise GanfuseError("Batch norm needs a --batch-size of 2 or more.")

    def rate(self, steps: np.ndarray, total: int) -> np.ndarray:
        if self.lr_divisor == 1:
            return super().rate(steps, total)
        return np.maximum(
            super().rate(steps, total) * self.lr_divisor ** -steps.astype(float), 1e-6
        )

    def momentum(self, steps: np.ndarray, total: int) -> np.ndarray:
        final = self.beta1 if self.final_beta1 is None else self.final_beta1
        return np.interp(steps, (0, 125_000), (self.beta1, final))
