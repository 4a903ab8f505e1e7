"""Pairs at the size that a resizing model works at, where its outputs are not enlarged."""

from typing import Any

import numpy as np

from ganfuse.engine.data.examples import Example
from ganfuse.engine.data.sides import Side, sides


def at_model_scale(example: Example, card: dict[str, Any]) -> Example:
    """Resize both sides as the model resizes its input. Other models' pairs stay as they are."""
    size = card["resize"]
    if not size or list(example.input.shape[:2]) == list(size):
        return example
    source, target = sides(card)
    return Example(
        example.name,
        _resized(example.input, source, *size),
        _resized(example.target, target, *size),
    )


def _resized(image: np.ndarray, side: Side, height: int, width: int) -> np.ndarray:
    # Scoring an exported model needs torch for nothing else.
    import torch

    from ganfuse.engine.data.transforms import resize, resize_nearest

    batch = torch.from_numpy(image.astype(np.float32)).permute(2, 0, 1)[None]
    layers = batch.split([part.channels for part in side.pieces], 1)
    resized = [
        (resize_nearest if part.kind == "labels" else resize)(layer, height, width)
        for part, layer in zip(side.pieces, layers, strict=True)
    ]
    return side.finish(torch.cat(resized, 1)[0].permute(1, 2, 0).contiguous().numpy())
