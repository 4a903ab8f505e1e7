"""A class-conditional generator as it is sampled and exported.

noise   N×100 float32, standard normal, whatever the recipe trained on
label   N int64, indices into the card's classes
output  N×C×H×W float32, 0 to 255
"""

import math
from typing import Any

import numpy as np
from torch import Tensor, nn

from ganfuse.engine.cgan.card import Card
from ganfuse.engine.cgan.nets import Generator
from ganfuse.engine.cgan.settings import NOISE_SIZE
from ganfuse.engine.deployable import Arrays, Axis, Deployable
from ganfuse.errors import GanfuseError


class Painter(nn.Module):
    """A generator in the units above."""

    def __init__(self, card: Card, generator: nn.Module) -> None:
        super().__init__()
        assert isinstance(generator, Generator)
        self.generator = generator
        self.uniform = card.noise == "uniform"

    def forward(self, noise: Tensor, label: Tensor) -> Tensor:
        if self.uniform:
            noise = (noise / math.sqrt(2)).erf() * math.sqrt(3)
        low = self.generator.low
        return (self.generator((noise, label)) - low) * (255 / (1 - low))


def deployable(card: dict[str, Any], generator: nn.Module, noise: bool = False) -> Deployable:
    """The generator with its inputs, and examples that cover every class."""
    if noise:
        raise GanfuseError("--noise is for pix2pix. A class-conditional graph always takes noise.")
    read = Card.from_json(card)
    random = np.random.default_rng(0)
    examples: list[Arrays] = [
        {
            "noise": random.standard_normal((count, NOISE_SIZE), np.float32),
            "label": np.arange(count, dtype=np.int64) % len(read.classes),
        }
        for count in (3, 1, max(64, len(read.classes)))
    ]
    batch = Axis("batch", usual=64, most=1024)
    return Deployable(
        module=Painter(read, generator).eval(),
        inputs={"noise": (batch, NOISE_SIZE), "label": (batch,)},
        examples=examples,
        span=255.0,
    )
