"""The three passes of `geometry.py` on a CPU, as plain matrix products.

Tensors are contiguous, and the kernel's side is a multiple of the stride. A product has a row for
each coarse pixel and a column for each tap and channel. The weights are used where they lie: on
small maps oneDNN spends longer re-laying them than multiplying by them.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ganfuse.kernels.geometry import Conv
from ganfuse.kernels.windows import Windows

# Enough for a product to run at full speed, and few enough to stay in the cache.
_ROWS_AT_ONCE = 1024
_BAND = 16


def down(conv: Conv, fine: Tensor, weights: Tensor) -> Tensor:
    """fine, weights → coarse."""
    if _is_linear(conv):
        return fine @ weights.flatten(1).T
    windows, coarse = Windows.of(conv), fine.new_empty(conv.coarse)
    matrix = weights.flatten(1)
    for given, out in windows.runs(_ROWS_AT_ONCE, fine, coarse):
        patches, rows = _patches(windows, given), out.flatten(0, 2)
        if len(rows) <= conv.filters:
            # BLAS streams its left operand best, so the larger one goes there.
            rows.copy_((matrix @ patches.T).T)
        else:
            torch.mm(patches, matrix.T, out=rows)
    return coarse


def up(conv: Conv, coarse: Tensor, weights: Tensor) -> Tensor:
    """coarse, weights → fine."""
    if _is_linear(conv):
        return coarse @ weights.flatten(1)
    windows, fine = Windows.of(conv), coarse.new_empty(conv.fine)
    taps = weights.flatten(1, 2).transpose(0, 1)
    for given, out in windows.runs(_ROWS_AT_ONCE, coarse, fine):
        rows = given.flatten(0, 2)
        if _is_blas(coarse) and len(rows) <= 2 * conv.channels:
            # With a product for each tap, threads share out the weights and not the few rows.
            patches = torch.bmm(rows.expand(len(taps), -1, -1), taps).transpose(0, 1)
        else:
            patches = rows @ weights.flatten(1)
        windows.write(patches.view(*given.shape[:3], *(windows.span, conv.stride) * 2, -1), out)
    return fine


def up_thin(conv: Conv, coarse: Tensor, weights: Tensor) -> Tensor:
    """`up` to a few channels. Each tap is a plane, so its sums run along rows, not channels."""
    taps = weights.permute(3, 1, 2, 0).flatten(0, 2)
    planes = torch.bmm(taps.expand(len(coarse), -1, -1), coarse.flatten(1, 2).mT)
    fine = F.fold(planes, conv.fine[1:3], conv.kernel, padding=conv.padding, stride=conv.stride)
    return fine.permute(0, 2, 3, 1).contiguous()


def weight(conv: Conv, fine: Tensor, coarse: Tensor) -> Tensor:
    """fine, coarse → weights."""
    if _is_linear(conv):
        return (coarse.flatten(0, 2).T @ fine.flatten(0, 2)).view(conv.weights)
    windows, rows = Windows.of(conv), coarse.flatten(0, 2)
    if _is_blas(fine) and len(rows) <= _BAND and conv.filters % _BAND == 0:
        # BLAS clears its result before it adds to it. Band by band, both happen in the cache.
        bands = rows.T.unflatten(0, (-1, _BAND))
        patches = _patches(windows, fine).expand(len(bands), -1, -1)
        return torch.bmm(bands, patches).view(conv.weights)
    weights = fine.new_empty(conv.weights)
    # A running total would lose too much in 16 bits.
    at_once = _ROWS_AT_ONCE if fine.dtype.itemsize > 2 else coarse.numel()
    for number, (wide, narrow) in enumerate(windows.runs(at_once, fine, coarse)):
        rows = narrow.flatten(0, 2)
        weights.flatten(1).addmm_(rows.T, _patches(windows, wide), beta=min(number, 1))
    return weights


def _is_blas(operand: Tensor) -> bool:
    """Products in 16 bits go to oneDNN, which does best with them whole."""
    return operand.dtype.itemsize > 2


def _is_linear(conv: Conv) -> bool:
    """Whether each pixel is its own patch."""
    return conv.kernel == 1 and not conv.padding


def _patches(windows: Windows, fine: Tensor) -> Tensor:
    return windows.read(fine).contiguous().flatten(3).flatten(0, 2)
