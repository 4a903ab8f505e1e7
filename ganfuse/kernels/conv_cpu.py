"""Convolution passes that can beat oneDNN's, with the signatures of `conv_torch.py`."""

import torch

from ganfuse.kernels import conv_gemm, winograd
from ganfuse.kernels.choice import Candidate
from ganfuse.kernels.geometry import Conv, Pass


def candidates(conv: Conv, which: Pass, dtype: torch.dtype) -> dict[str, Candidate]:
    """Those that suit this layer, by name. Any that cannot win is left out, to tune faster."""
    found: dict[str, Candidate] = {}
    if conv.kernel % conv.stride:
        return found
    images, rows, columns, _ = conv.coarse
    pixels = images * rows * columns
    # Winograd must spread the cost of transforming the weights over enough pixels.
    tiled = conv.kernel == 4 and conv.stride <= 2 and dtype.itemsize >= 4
    tiled &= min(conv.channels, conv.filters) >= 32 and min(rows, columns) >= 3
    tiled &= pixels >= 128 * conv.stride**2
    # Copying out the patches must be cheap beside multiplying them.
    if conv.filters >= 8 and not (tiled and pixels >= 1024):
        found["gemm"] = getattr(conv_gemm, which)
    if which == "up" and conv.channels <= 4:
        found["fold"] = conv_gemm.up_thin
    # A narrow strided layer saves too little to pay for tiles that overhang the map.
    covered = (rows + -rows % winograd.TILE) * (columns + -columns % winograd.TILE)
    if tiled and (conv.stride == 1 or conv.channels >= 64 or covered < 1.25 * rows * columns):
        found["winograd"] = getattr(winograd, which)
    return found
