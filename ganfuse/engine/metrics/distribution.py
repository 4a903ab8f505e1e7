"""FID and KID between two sets of N×D features."""

import math

import torch
from torch import Tensor, nn
from torchmetrics.image.fid import FrechetInceptionDistance
from torchmetrics.image.kid import poly_mmd

KID_BLOCK = 1000


class _Given(nn.Identity):
    def __init__(self, num_features: int) -> None:
        super().__init__()
        self.num_features = num_features


def fid(real: Tensor, fake: Tensor) -> float:
    """The Fréchet distance between Gaussians fitted to the two sets."""
    both = torch.cat([real, fake]).double().cpu()
    if len(both) < both.shape[1]:
        # A rotation into the samples' own span keeps the distance and shrinks the eigenproblem.
        both = torch.linalg.qr(both.T, mode="r").R.T
    metric = FrechetInceptionDistance(_Given(both.shape[1]), sync_on_compute=False)
    metric.update(both[: len(real)], real=True)
    metric.update(both[len(real) :], real=False)
    return max(0.0, float(metric.compute()))


def kid(real: Tensor, fake: Tensor) -> float:
    """The unbiased squared MMD under the cubic kernel, for equally large sets.

    Past KID_BLOCK images it is the mean over interleaved blocks, so it needs no random subsets.
    """
    blocks = math.ceil(len(real) / KID_BLOCK)
    parts = [
        poly_mmd(real[first::blocks].double(), fake[first::blocks].double())
        for first in range(blocks)
    ]
    return float(torch.stack(parts).mean())
