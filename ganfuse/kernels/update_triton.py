"""The optimiser step of `update.py`, in Triton. State is float32.

`apply_gradient` is also the epilogue of the weight-gradient kernels.
"""

import triton
import triton.language as tl
from torch import Tensor

from ganfuse.kernels.common_triton import wait_for_inputs
from ganfuse.kernels.launch import cdiv, launch
from ganfuse.kernels.update import ADAM_EPSILON, Hyper, State

_EPSILON = tl.constexpr(ADAM_EPSILON)
_RATE, _BETA1, _BETA2, _, _FIRST_FIX, _SECOND_FIX, _AVERAGE, _SKIP = (
    tl.constexpr(int(place)) for place in Hyper
)


@triton.jit
def apply_gradient(
    gradient: tl.tensor, at: tl.tensor, mask: tl.tensor,
    master: tl.tensor, first: tl.tensor, second: tl.tensor, average: tl.tensor, low: tl.tensor,
    hyper: tl.tensor,
) -> None:  # fmt: skip
    """Update the elements at offsets `at`. The last six arguments are a `State`'s first six."""
    # The state is read once a step, so it should not push activations out of the cache.
    weight = tl.load(master + at, mask, eviction_policy="evict_first")
    moment = tl.load(first + at, mask, eviction_policy="evict_first")
    if second is not None:
        square = tl.load(second + at, mask, eviction_policy="evict_first")
    if average is not None:
        mean = tl.load(average + at, mask, eviction_policy="evict_first")
    rate, beta1 = tl.load(hyper + _RATE), tl.load(hyper + _BETA1)
    mask = mask & (tl.load(hyper + _SKIP).to(tl.int32) == 0)
    if second is not None:
        moment += (1 - beta1) * (gradient - moment)
        square += (1 - tl.load(hyper + _BETA2)) * (gradient * gradient - square)
        scale = tl.sqrt(square) * tl.load(hyper + _SECOND_FIX) + _EPSILON
        weight -= rate * tl.load(hyper + _FIRST_FIX) * moment / scale
        tl.store(second + at, square, mask, eviction_policy="evict_first")
    else:
        moment = beta1 * moment + gradient
        weight -= rate * moment
    tl.store(first + at, moment, mask, eviction_policy="evict_first")
    tl.store(master + at, weight, mask, eviction_policy="evict_first")
    if average is not None:
        mean += tl.load(hyper + _AVERAGE) * (weight - mean)
        tl.store(average + at, mean, mask, eviction_policy="evict_first")
    if low is not None:
        tl.store(low + at, weight, mask)


@triton.jit(do_not_specialize=["count"])
def _update(
    parts: tl.tensor, count: tl.tensor, stride: tl.tensor, size: tl.tensor,
    master: tl.tensor, first: tl.tensor, second: tl.tensor, average: tl.tensor, low: tl.tensor,
    hyper: tl.tensor, PARTS: tl.constexpr, BLOCK: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    wait_for_inputs(OVERLAP)
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros((PARTS, BLOCK), tl.float32)
    for start in range(0, count, PARTS):
        part = start + tl.arange(0, PARTS)[:, None]
        mask = (part < count) & (at < size)[None, :]
        total += tl.load(parts + part.to(tl.int64) * stride + at[None, :], mask, 0.0)
    apply_gradient(tl.sum(total, 0), at, at < size, master, first, second, average, low, hyper)


def update(parts: Tensor, state: State) -> None:
    """Sum the parts and apply them, in one pass."""
    count, size = parts.shape
    rows, block = (1, 1024) if count == 1 else (4, 512) if count <= 16 else (64, 32)
    if count > 512:
        rows, block = 512, 8
    grid = (cdiv(size, block),)
    arguments = (parts, count, parts.stride(0), size, *state[:6])
    launch(_update, grid, *arguments, early=False, PARTS=rows, BLOCK=block)
