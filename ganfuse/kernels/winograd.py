"""The three passes of `geometry.py` on a CPU, by Winograd's minimal filtering.

Tensors are contiguous, float32 or float64. A 4×4 tile of outputs under r×r taps takes (r + 3)²
multiplications for each pair of channels in place of 16r²: 49 for 256 at stride 1. A stride-2 4×4
convolution is a 2×2 one on cells of 2×2 pixels: 25 for 64. The convolution is

    coarse = Aᵀ [(G weights) · (Bᵀ fine)]

and the other two passes are its adjoints. Transformed tensors are points × tiles × channels.
"""

from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from ganfuse.kernels.geometry import Conv
from ganfuse.kernels.windows import Windows

TILE = 4
# Where the polynomials are evaluated, beside infinity. Reciprocal pairs keep the rounding small.
_POINTS = (0.0, 1.0, -1.0, 2.0, -0.5, 0.5)
_TILES_AT_ONCE = 256


class _Side(NamedTuple):
    """The tiles of the fine or the coarse map, and the matrix that takes one to the points."""

    windows: Windows
    matrix: Tensor

    def enter(self, maps: Tensor) -> Tensor:
        return _to_points(self.matrix, self.windows.read(maps))

    def leave(self, points: Tensor, maps: Tensor) -> None:
        """Write the adjoint of `enter`."""
        rows, columns, span, _, phases, _ = self.windows
        tiles = _from_points(self.matrix, points, span, phases)
        self.windows.write(tiles.unflatten(0, (len(maps), rows, columns)), maps)


def down(conv: Conv, fine: Tensor, weights: Tensor) -> Tensor:
    """fine, weights → coarse."""
    wide, narrow, of_taps = _sides(conv, fine.dtype)
    filters, coarse = _filters(conv, of_taps, weights), fine.new_empty(conv.coarse)
    for given, out in wide.windows.runs(_TILES_AT_ONCE, fine, coarse):
        narrow.leave(torch.bmm(wide.enter(given), filters.mT), out)
    return coarse


def up(conv: Conv, coarse: Tensor, weights: Tensor) -> Tensor:
    """coarse, weights → fine."""
    wide, narrow, of_taps = _sides(conv, coarse.dtype)
    filters, fine = _filters(conv, of_taps, weights), coarse.new_empty(conv.fine)
    for given, out in wide.windows.runs(_TILES_AT_ONCE, coarse, fine):
        wide.leave(torch.bmm(narrow.enter(given), filters), out)
    return fine


def weight(conv: Conv, fine: Tensor, coarse: Tensor) -> Tensor:
    """fine, coarse → weights."""
    wide, narrow, of_taps = _sides(conv, fine.dtype)
    total = fine.new_empty(len(of_taps), conv.filters, conv.stride**2 * conv.channels)
    for number, (right, left) in enumerate(wide.windows.runs(_TILES_AT_ONCE, fine, coarse)):
        total.baddbmm_(narrow.enter(left).mT, wide.enter(right), beta=min(number, 1))
    taps = _from_points(of_taps, total, conv.kernel // conv.stride, conv.stride)
    return taps.contiguous().view(conv.weights)


def _sides(conv: Conv, dtype: torch.dtype) -> tuple[_Side, _Side, Tensor]:
    of_coarse, of_taps, of_fine = _transforms(conv.kernel // conv.stride, dtype)
    fine = Windows.of(conv, TILE)
    coarse = Windows(fine.rows, fine.columns, TILE, TILE)
    return _Side(fine, of_fine), _Side(coarse, of_coarse), of_taps


@cache
def _transforms(taps: int, dtype: torch.dtype) -> tuple[Tensor, ...]:
    """A, G and Bᵀ of Toom and Cook, for two dimensions: a row for each pair of points."""
    span = TILE + taps - 1
    points = torch.tensor(_POINTS[: span - 1], dtype=torch.float64)

    def evaluation(terms: int) -> Tensor:
        at_infinity = torch.eye(terms, dtype=torch.float64)[-1:]
        return torch.cat([torch.vander(points, terms, increasing=True), at_infinity])

    matrices = evaluation(TILE), evaluation(taps), evaluation(span).inverse().T.contiguous()
    return tuple(torch.kron(matrix, matrix).to(dtype) for matrix in matrices)


def _filters(conv: Conv, matrix: Tensor, weights: Tensor) -> Tensor:
    sides = (conv.kernel // conv.stride, conv.stride) * 2
    return _to_points(matrix, weights.view(conv.filters, *sides, conv.channels))


def _to_points(matrix: Tensor, squares: Tensor) -> Tensor:
    """… × side × phases × side × phases × C → points × squares × (phases² C)."""
    packed = squares.transpose(-4, -3).contiguous().flatten(-3)
    return _mix(matrix, packed.view(-1, matrix.shape[1], packed.shape[-1])).transpose(0, 1)


def _from_points(matrix: Tensor, points: Tensor, side: int, phases: int) -> Tensor:
    """The adjoint of `_to_points`."""
    packed = _mix(matrix.T, points.transpose(0, 1))
    return packed.view(len(packed), side, side, phases, phases, -1).transpose(2, 3)


def _mix(matrix: Tensor, squares: Tensor) -> Tensor:
    # A small product for each square stays in the cache, as one long product would not.
    return torch.bmm(matrix.expand(len(squares), -1, -1), squares)
