"""Scores that compare samples with real images. All take N×H×W×C uint8 tensors."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

SIGMAS = tuple(np.logspace(-1, 0, 10).tolist())
# Below this diversity a class counts as collapsed.
COLLAPSED = 0.3
# The most floats that a block of images may take while distances are measured.
_BLOCK = 2**24


@dataclass(frozen=True)
class Parzen:
    """A mean log-likelihood, its standard error, and the window's width."""

    score: float
    error: float
    sigma: float


def parzen(samples: Tensor, validation: Tensor, test: Tensor | None = None) -> Parzen:
    """The likelihood of `test` under Gaussian windows on the samples, with pixels in [0, 1].

    The width is that of `SIGMAS` which suits `validation` best. Without `test`, the score is that
    of `validation`.
    """
    tried = _likelihoods(samples, validation, SIGMAS)
    best = int(tried.mean(1).argmax())
    each = tried[best] if test is None else _likelihoods(samples, test, SIGMAS[best : best + 1])[0]
    error = each.std(correction=0) / math.sqrt(len(each))
    return Parzen(float(each.mean()), float(error), SIGMAS[best])


def diversity(samples: Tensor, real: Tensor) -> float | None:
    """How far a sample lies from the nearest other one, as a share of the same for real images.

    Both sets are cut to one size. Unlike a variance, this also falls to 0 when a class is drawn
    as a handful of fixed pictures. None if the real images do not vary.
    """
    count = min(len(samples), len(real))
    if count < 2 or not (usual := _spacing(real[:count])):
        return None
    return _spacing(samples[:count]) / usual


def _spacing(images: Tensor) -> float:
    squares = _squared_distances(images, images).fill_diagonal_(math.inf)
    # Rounding leaves equal images a little apart; unequal ones are at least a grey level apart.
    nearest = images[squares.argmin(1)]
    return float((images.float() - nearest).flatten(1).norm(dim=1).mean())


def _likelihoods(samples: Tensor, images: Tensor, sigmas: tuple[float, ...]) -> Tensor:
    """Sigmas × images, float64."""
    rows = []
    for block in images.split(max(1, _BLOCK // len(samples))):
        squares = _squared_distances(block, samples)
        nearest = squares.amin(1, keepdim=True)
        # Terms this small add nothing, and as denormal numbers they would be slow.
        beyond = squares.sub_(nearest)
        for sigma in sigmas:
            scale = -0.5 / sigma**2
            total = (beyond * scale).clamp_(min=-60).exp_().sum(1)
            rows.append(total.log().double() + scale * nearest[:, 0].double())
    sums = torch.stack([torch.cat(rows[at :: len(sigmas)]) for at in range(len(sigmas))])
    volumes = [samples[0].numel() * math.log(sigma * math.sqrt(2 * math.pi)) for sigma in sigmas]
    return sums - sums.new_tensor(volumes)[:, None] - math.log(len(samples))


def _squared_distances(first: Tensor, second: Tensor) -> Tensor:
    """Between every pair, with pixels in [0, 1]. Centring keeps float32's cancellation small."""
    first, second = first.flatten(1), second.flatten(1)
    squares = torch.zeros(len(first), len(second), device=first.device)
    columns = max(1, _BLOCK // max(len(first), len(second)))
    for left, right in zip(first.split(columns, 1), second.split(columns, 1), strict=True):
        centre = right.float().mean(0)
        left, right = (left - centre) / 255, (right - centre) / 255
        squares.addmm_(left, right.T, alpha=-2)
        squares.add_(left.square().sum(1, keepdim=True)).add_(right.square().sum(1))
    return squares.clamp_(min=0)
