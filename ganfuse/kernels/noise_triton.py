"""The noise of `noise.py`, in Triton."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from ganfuse.kernels.common_triton import fold, wait_for_inputs
from ganfuse.kernels.launch import cdiv, launch

_TAU, _SPREAD = tl.constexpr(2 * math.pi), tl.constexpr(math.sqrt(12))


@triton.jit
def _uniform(key: tl.tensor, place: tl.tensor) -> tl.tensor:
    return ((fold(key, place) & 8388607).to(tl.float32) + 0.5) / 8388608


@triton.jit(do_not_specialize=["stream", "count"])
def _noise(
    keys: tl.tensor, stream: tl.tensor, count: tl.tensor, out: tl.tensor,
    NORMAL: tl.constexpr, BLOCK: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    wait_for_inputs(OVERLAP)
    row = tl.program_id(0)
    place = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    key = fold(tl.load(keys + row), stream)
    x = _uniform(key, place)
    if NORMAL:
        # The GPU's quick logarithm can be positive just under 1.
        x = tl.sqrt(tl.abs(2 * tl.log(x))) * tl.cos(_uniform(key, place + count) * _TAU)
    else:
        x = (x - 0.5) * _SPREAD
    tl.store(out + row * count + place, x, place < count)


def noise(keys: Tensor, stream: int, count: int, kind: str) -> Tensor:
    out = torch.empty(len(keys), count, device=keys.device)
    grid = (len(keys), cdiv(count, 128))
    launch(_noise, grid, keys.contiguous(), stream, count, out, NORMAL=kind == "normal", BLOCK=128)
    return out
