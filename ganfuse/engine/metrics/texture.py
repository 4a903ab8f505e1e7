"""A distance between two sets of images that sees blur and artefacts and needs no weights.

It is the sliced Wasserstein distance between patches of a Laplacian pyramid (Karras et al.,
arXiv 1710.10196). Both sets are scaled by the real one's spread, where they scale each by its
own, so that a loss of contrast counts.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

PATCH = 5
DIRECTIONS = 64
PATCHES_PER_SIDE = 24
COARSEST = 16


def texture_profile(images: Tensor) -> Tensor:
    """Levels × DIRECTIONS × samples: the sorted projections of patches of N×C×H×W images."""
    channels = images.shape[1]
    chance = torch.Generator().manual_seed(0)
    directions = torch.randn(DIRECTIONS, channels * PATCH**2, generator=chance).to(images)
    levels = []
    while min(images.shape[2:]) >= 2 * COARSEST:
        coarse = F.avg_pool2d(images, 2)
        levels.append(images - F.interpolate(coarse, images.shape[2:], mode="bilinear"))
        images = coarse
    projected = [directions @ _patches(level) for level in [*levels, images]]
    return torch.stack(projected).sort().values


def texture_distance(real: Tensor, fake: Tensor) -> Tensor:
    """For each level, the distance between two profiles of the same shape."""
    spread = real.std(2).mean(1).clamp(min=1e-3)
    return (real - fake).abs().mean((1, 2)) / spread


def _patches(images: Tensor) -> Tensor:
    """One column for each patch. Scattered corners meet every phase of a checkerboard."""
    golden = (math.sqrt(5) - 1) / 2
    scatter = torch.arange(PATCHES_PER_SIDE, device=images.device) * golden % 1
    offsets = torch.arange(PATCH, device=images.device)
    rows, columns = (
        ((scatter * max(1, side - PATCH + 1)).long()[:, None] + offsets).clamp(max=side - 1)
        for side in images.shape[2:]
    )
    patches = images[:, :, rows][..., columns]
    return patches.permute(1, 3, 5, 0, 2, 4).flatten(3).flatten(0, 2)
