"""Drawing samples from an opened model of any format. This file does not import torch."""

from collections.abc import Callable, Sequence

import numpy as np

from ganfuse.engine.cgan.card import Card
from ganfuse.engine.cgan.settings import NOISE_SIZE
from ganfuse.engine.data.sides import cast

# Every call of the net has this many rows, so that a sample's rounding never depends on its batch.
BATCH = 64


def draw(
    run: Callable[..., np.ndarray], card: Card, labels: Sequence[int], count: int, seed: int = 0
) -> np.ndarray:
    """Labels × count × H×W×C uint8. A sample depends on its label, its number and the seed alone.

    `run(noise=, label=)` computes the deployed graph.
    """
    channels, height, width = card.shape
    total = len(labels) * count
    noise = np.zeros((total + -total % BATCH, NOISE_SIZE), np.float32)
    asked = np.zeros(len(noise), np.int64)
    asked[:total] = np.repeat(labels, count)
    for rows, label in zip(np.split(noise[:total], len(labels)), labels, strict=True):
        np.random.default_rng([label, seed]).standard_normal(dtype=np.float32, out=rows)
    images = np.empty((len(noise), height, width, channels), np.uint8)
    for first in range(0, total, BATCH):
        batch = slice(first, first + BATCH)
        output = run(noise=noise[batch], label=asked[batch])
        images[batch] = cast(output.transpose(0, 2, 3, 1), "uint8")
    return images[:total].reshape(len(labels), count, height, width, channels)


def as_pictures(images: np.ndarray | Sequence[np.ndarray]) -> list[list[np.ndarray]]:
    """Rows of grey or RGB images as rows of H×W×3 pictures."""
    return [[image.repeat(3 // image.shape[2], 2) for image in row] for row in images]
