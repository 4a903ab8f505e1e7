"""Join a stack's inputs along channels, as one channels-last map in the working dtype.

sources  N×C×H×W each, any layout and float dtype
out      N×H×W×C', contiguous; channels past the sources' become zero
"""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from ganfuse.kernels.choice import REFERENCE, Candidate, Trial
from ganfuse.kernels.launch import MAX_ELEMENTS
from ganfuse.kernels.runtime import Runtime


def pack(runtime: Runtime, sources: Sequence[Tensor], out: Tensor) -> None:
    """Fill `out`."""
    if len(sources) > 2 or out.numel() >= MAX_ELEMENTS:
        _reference(sources, out)
    else:
        runtime.chooser.pick("pack", partial(_candidates, runtime), partial(_trial, runtime))(
            sources, out
        )


def _reference(sources: Sequence[Tensor], out: Tensor) -> None:
    start = 0
    for source in sources:
        out[..., start : start + source.shape[1]] = source.permute(0, 2, 3, 1)
        start += source.shape[1]
    out[..., start:] = 0


def _candidates(runtime: Runtime) -> dict[str, Candidate]:
    if not runtime.triton:
        return {REFERENCE: _reference}
    from ganfuse.kernels import copy_triton

    return {REFERENCE: _reference, "triton": copy_triton.pack}


def _trial(runtime: Runtime) -> Trial:
    sources = [runtime.random(2, 3, 96, 80, dtype=torch.float32) for _ in range(2)]

    def run(candidate: Candidate, _turn: int) -> list[Tensor]:
        out = torch.full((2, 96, 80, 8), torch.nan, dtype=runtime.dtype, device=runtime.device)
        candidate(sources, out)
        return [out]

    return run
