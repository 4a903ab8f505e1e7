"""A tagger as it is used and exported. The vote, which is not continuous, stays outside.

features    N×F float32, as the extractor gives them
seed        1 int64, only with `noise`; seed 0 gives the draws of the graph without it
similarity  N×draws×words float32: the cosine of each sample with each of the card's words
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ganfuse.engine.cgan.objective import NOISE
from ganfuse.engine.deployable import Axis, Deployable
from ganfuse.engine.tags.card import Card
from ganfuse.engine.tags.nets import Generator
from ganfuse.engine.tags.settings import NOISE_SIZE
from ganfuse.kernels.hashing import PRIME, fold
from ganfuse.kernels.random import normal


class Tagger(nn.Module):
    """Every photo meets the same noise, so its tags depend on nothing but the photo."""

    noise: Tensor

    def __init__(self, generator: nn.Module, draws: int) -> None:
        super().__init__()
        assert isinstance(generator, Generator)
        self.generator, self.draws = generator, draws
        zero = torch.zeros(1, dtype=torch.int64, device=generator.words.device)
        self.register_buffer("noise", self._draw(zero))

    def forward(self, features: Tensor, seed: Tensor | None = None) -> Tensor:
        noise = self.noise if seed is None else self._draw(seed)
        return self.generator.similarity(noise, features)

    def _draw(self, seed: Tensor) -> Tensor:
        keys = fold(seed % PRIME, torch.arange(self.draws, device=seed.device))
        return normal(keys, NOISE, NOISE_SIZE).to(next(self.generator.parameters()).dtype)


def deployable(card: dict[str, Any], generator: nn.Module, noise: bool = False) -> Deployable:
    """The generator with its inputs, and examples with the training features' mean and spread."""
    read = Card.from_json(card)
    tagger = Tagger(generator, read.draws).eval()
    mean, spread = (x.cpu().numpy() for x in (tagger.generator.mean, tagger.generator.spread))
    random = np.random.default_rng(0)
    examples = [
        {"features": mean + scale * spread * random.standard_normal((count, len(mean)), np.float32)}
        | ({"seed": np.array([count])} if noise else {})
        for count, scale in ((3, 1), (1, 0), (16, 2))
    ]
    inputs: dict[str, tuple[int | Axis, ...]] = {
        "features": (Axis("batch", usual=16, most=256), read.features)
    }
    return Deployable(
        module=tagger,
        inputs=inputs | ({"seed": (1,)} if noise else {}),
        examples=examples,
        span=2.0,
        output="similarity",
    )
