"""The two passes of `distance.py`, in Triton. All tensors are float32, dense and laid out alike."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ganfuse.kernels.common_triton import wait_for_inputs
from ganfuse.kernels.launch import cdiv, launch


@triton.jit
def _distance(
    fake: tl.tensor, real: tl.tensor, size: tl.tensor, share: tl.tensor,
    sums: tl.tensor, weight: tl.tensor, onto: tl.tensor, result: tl.tensor,
    POWER: tl.constexpr, BLOCK: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    """Write this block's part of the mean to `sums`, or else the gradient to `result`."""
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    wait_for_inputs(OVERLAP)
    gap = tl.load(fake + at, at < size, 0.0) - tl.load(real + at, at < size, 0.0)
    if sums is not None:
        tl.store(sums + tl.program_id(0), tl.sum(tl.abs(gap) if POWER == 1 else gap * gap) * share)
    else:
        slope = tl.where(gap > 0, 1.0, tl.where(gap < 0, -1.0, gap)) if POWER == 1 else 2 * gap
        total = slope * (tl.load(weight) * share)
        if onto is not None:
            total += tl.load(onto + at, at < size)
        tl.store(result + at, total, at < size)


def mean(fake: Tensor, real: Tensor, power: int) -> Tensor:
    """The loss."""
    size = fake.numel()
    sums = fake.new_empty(cdiv(size, 4096))
    arguments = (fake, real, size, 1 / size, sums, None, None, None)
    launch(_distance, (len(sums),), *arguments, early=False, POWER=power, BLOCK=4096)
    return sums.sum()


def gradient(fake: Tensor, real: Tensor, power: int, weight: Tensor, onto: Tensor | None) -> Tensor:
    """`weight` times the loss's gradient by `fake`, added to `onto`."""
    size, result = fake.numel(), torch.empty_like(fake)
    arguments = (fake, real, size, 1 / size, None, weight, onto, result)
    launch(_distance, (cdiv(size, 1024),), *arguments, POWER=power, BLOCK=1024)
    return result
