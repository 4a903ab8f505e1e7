"""Differentiable augmentation (Zhao et al., 2020), which keeps D from memorising a small set.

D sees real and fake images through it alike, so G does not learn to draw the changes.
"""

import torch
from torch import Tensor

from ganfuse.kernels.random import uniform


def augment(images: Tensor, keys: Tensor, stream: int) -> Tensor:
    """Change the tone of N×C×H×W images, move them by up to an eighth, and blank a patch."""
    count, _, height, width = images.shape
    draws = (uniform(keys, stream, 7).to(images.dtype) - 0.5)[:, :, None, None]
    brightness, saturation, contrast = draws[:, :3, None].unbind(1)
    down, across, patch_row, patch_column = draws[:, 3:].unbind(1)

    grey = images.mean(1, keepdim=True)
    mean = grey.mean((2, 3), keepdim=True)
    toned = (grey - mean + (images - grey) * (1 + saturation)) * (1 + contrast) + mean + brightness

    rows = torch.arange(height, device=images.device)[:, None]
    columns = torch.arange(width, device=images.device)
    from_row = rows + (down * (height / 4)).round().long()
    from_column = columns + (across * (width / 4)).round().long()
    inside = (from_row >= 0) & (from_row < height) & (from_column >= 0) & (from_column < width)
    patch = ((rows / height - 0.5 - patch_row).abs() < 0.2) & (
        (columns / width - 0.5 - patch_column).abs() < 0.2
    )
    # Wrapping makes the move a permutation, so its gradient never adds two values in one place.
    place = (from_row % height * width + from_column % width).reshape(count, -1, 1)
    pixels = toned.permute(0, 2, 3, 1).flatten(1, 2)
    moved = pixels.gather(1, place.expand_as(pixels)).unflatten(1, (height, width))
    return (moved * (inside & ~patch)[..., None]).permute(0, 3, 1, 2)
