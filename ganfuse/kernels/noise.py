"""A generator's noise, from `random.py`. With Triton it is one kernel, where torch takes thirty.

keys     N int64
result   N×count float32, of zero mean and unit variance
"""

import math
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from ganfuse.kernels.choice import REFERENCE, Candidate, Trial
from ganfuse.kernels.random import normal, uniform
from ganfuse.kernels.runtime import Runtime

NoiseKind = Literal["normal", "uniform"]


def noise(keys: Tensor, stream: int, count: int, kind: NoiseKind) -> Tensor:
    """Draw through the active runtime's choice, if there is one."""
    runtime, chosen = None if torch.compiler.is_compiling() else Runtime.current(), _reference
    if runtime is not None and runtime.triton:
        chosen = runtime.chooser.pick(f"noise {kind}", _candidates, partial(_trial, runtime, kind))
    return chosen(keys, stream, count, kind)


def _reference(keys: Tensor, stream: int, count: int, kind: NoiseKind) -> Tensor:
    if kind == "normal":
        return normal(keys, stream, count)
    return (uniform(keys, stream, count) - 0.5) * math.sqrt(12)


def _candidates() -> dict[str, Candidate]:
    from ganfuse.kernels import noise_triton

    return {REFERENCE: _reference, "triton": noise_triton.noise}


def _trial(runtime: Runtime, kind: NoiseKind) -> Trial:
    keys = torch.arange(100, device=runtime.device) * 21_474_836
    return lambda candidate, _turn: [candidate(keys, 7, 100, kind)]
