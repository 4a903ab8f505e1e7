"""Partial sums, which kernels hand on along a tensor's leading axis."""

import torch
from torch import Tensor


def total(parts: Tensor, dtype: torch.dtype) -> Tensor:
    """Their sum in `dtype`. A single part that has this dtype is not copied."""
    return parts[0].to(dtype) if len(parts) == 1 else parts.sum(0, dtype=dtype)
