"""Upsample-then-convolve, as a constraint on a 4×4 transposed convolution at stride 2.

Doubling each pixel and then convolving with a 3×3 kernel is such a layer whose taps satisfy
k₀ - k₁ + k₂ - k₃ = 0 along each axis. It cannot turn a flat map into a checkerboard. Taking the
rest out of the weights after each update keeps the layer's kernels, cost, files and exports.
"""

import torch
from torch import Tensor


def ripple() -> Tensor:
    """The 16×16 projection of a kernel's taps onto the part that breaks the constraint."""
    signs = torch.tensor([1.0, -1.0, 1.0, -1.0])
    along_one_axis = torch.eye(4) - torch.outer(signs, signs) / 4
    return torch.eye(16) - torch.kron(along_one_axis, along_one_axis)
