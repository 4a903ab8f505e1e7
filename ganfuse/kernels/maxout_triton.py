"""The passes of `maxout_passes.py` in Triton: one kernel each.

Forward holds a unit's pieces in neighbouring columns of the accumulator and stores only the winner.
Backward rebuilds each piece's gradient in registers from the saved codes, so neither pass ever has
the pieces in memory. The weight gradient ends in the optimiser's update.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ganfuse.kernels import maxout_layer
from ganfuse.kernels.block import SLOPES
from ganfuse.kernels.choice import Candidate
from ganfuse.kernels.common_triton import activate, wait_for_inputs
from ganfuse.kernels.launch import cdiv, launch, limits, pitch, power_of_two
from ganfuse.kernels.maxout_layer import Masks, MaxoutSpec, drop_below
from ganfuse.kernels.update import State
from ganfuse.kernels.update_triton import apply_gradient

_STREAMS = tl.constexpr(maxout_layer.STREAMS)
_COLUMN_STEP = tl.constexpr(maxout_layer.COLUMN_STEP)
_STREAM_STEP = tl.constexpr(maxout_layer.STREAM_STEP)
_FIRST_MIX = tl.constexpr(maxout_layer.FIRST_MIX)
_SECOND_MIX = tl.constexpr(maxout_layer.SECOND_MIX)
_LEAK = tl.constexpr(SLOPES["leaky"])


class Tile(NamedTuple):
    """A program's share of a product's result, and the depth of one turn of its loop."""

    rows: int
    columns: int
    depth: int
    warps: int = 4

    def within(self, rows: int, columns: int, depth: int) -> "Tile":
        """No larger than a problem needs."""
        sides = zip(self, (rows, columns, depth), strict=False)
        fitted = [max(16, min(own, power_of_two(side))) for own, side in sides]
        return Tile._make([*fitted, self.warps])

    def options(self, loaded: int) -> dict[str, int]:
        """`loaded` is the bytes that one turn loads for each unit of depth."""
        stages = max(1, min(4, limits()[1] * 2 // 3 // (loaded * self.depth)))
        sides = dict(zip(("BM", "BN", "BK"), self, strict=False))
        return sides | {"num_warps": self.warps, "num_stages": stages}


# At batch 100 a product is bound by latency, so small tiles and deep turns win.
_THIN = Tile(32, 32, 128), Tile(16, 32, 256), Tile(32, 64, 128), Tile(64, 32, 128)
_WIDE = Tile(64, 64, 64), Tile(128, 128, 64, 8)
_UPDATING = Tile(32, 64, 64), Tile(32, 32, 128), Tile(64, 32, 128), Tile(64, 64, 64, 8)


@triton.jit
def _kept(
    keys: tl.tensor, first_stream: tl.tensor, row: tl.tensor, column: tl.tensor,
    KEYS: tl.constexpr, BELOW: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """`maxout_layer.kept`."""
    own = (first_stream + row // KEYS * _STREAMS).to(tl.int64)
    x = (tl.load(keys + row % KEYS) + own * _STREAM_STEP).to(tl.int32)[:, None]
    x += (column.to(tl.int64) * _COLUMN_STEP).to(tl.int32)[None, :]
    x = (x ^ (x >> 16)) * _FIRST_MIX
    return (x ^ (x >> 15)) * _SECOND_MIX >= BELOW


@triton.jit(do_not_specialize=["first_stream"])
def _stage(
    first: tl.tensor, first_pitch: tl.tensor, second: tl.tensor, second_pitch: tl.tensor,
    out: tl.tensor, out_pitch: tl.tensor, keys: tl.tensor, first_stream: tl.tensor,
    EACH: tl.constexpr, WIDTH: tl.constexpr, INDICES: tl.constexpr,
    KEYS: tl.constexpr, BELOW: tl.constexpr, GAIN: tl.constexpr,
    BM: tl.constexpr, BN: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    wait_for_inputs(OVERLAP)
    place = tl.program_id(0) * BM + tl.arange(0, BM)
    column = tl.program_id(1) * BN + tl.arange(0, BN)
    inside = (place < EACH)[:, None] & (column < WIDTH)[None, :]
    batch = tl.program_id(2)
    if INDICES:
        index = tl.load(first + place * first_pitch, (place < EACH) & (batch == 0), 0)
        index += tl.load(second + place * second_pitch, (place < EACH) & (batch == 1), 0)
        x = (index[:, None] == column[None, :]).to(tl.float32)
    else:
        x = tl.load(first + place[:, None] * first_pitch + column, inside & (batch == 0), 0.0)
        x += tl.load(second + place[:, None] * second_pitch + column, inside & (batch == 1), 0.0)
    row = batch * EACH + place
    if keys is not None:
        x = tl.where(_kept(keys, first_stream, row, column, KEYS, BELOW), x * GAIN, 0.0)
    tl.store(out + row[:, None] * out_pitch + column, x, inside)


@triton.jit(do_not_specialize=["first_stream"])
def _forward(
    x: tl.tensor, x_pitch: tl.tensor, weight: tl.tensor, bias: tl.tensor,
    out: tl.tensor, out_pitch: tl.tensor, saved: tl.tensor, saved_pitch: tl.tensor,
    keys: tl.tensor, first_stream: tl.tensor,
    KEYS: tl.constexpr, BELOW: tl.constexpr, GAIN: tl.constexpr,
    ROWS: tl.constexpr, INPUTS: tl.constexpr, UNITS: tl.constexpr, PIECES: tl.constexpr,
    ACTIVATION: tl.constexpr, AT_ONCE: tl.constexpr,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    wait_for_inputs(OVERLAP)
    BU: tl.constexpr = BN // AT_ONCE
    row = tl.program_id(0) * BM + tl.arange(0, BM)
    column = tl.arange(0, BN)
    column_unit = tl.program_id(1) * BU + column // AT_ONCE
    y = tl.full((BM, BU), float("-inf"), tl.float32)
    note = tl.full((BM, BU), 1, tl.int32)
    for first_piece in range(0, PIECES, AT_ONCE):
        piece = first_piece + column % AT_ONCE
        real = (column_unit < UNITS) & (piece < PIECES)
        weight_row = piece * UNITS + column_unit
        shift = tl.load(bias + weight_row, real, float("-inf"))
        h = tl.zeros((BM, BN), tl.float32)
        for start in range(0, INPUTS, BK):
            k = start + tl.arange(0, BK)
            a = tl.load(x + row[:, None] * x_pitch + k, (row < ROWS)[:, None] & (k < INPUTS), 0.0)
            b = tl.load(
                weight + weight_row * INPUTS + k[:, None], real & (k < INPUTS)[:, None], 0.0
            )
            h = tl.dot(a, b, h)
        h += shift[None, :]
        if PIECES == 1:
            y = h
        else:
            pieces = tl.reshape(h, (BM, BU, AT_ONCE))
            best = tl.max(pieces, 2)
            code = PIECES - first_piece - tl.arange(0, AT_ONCE)[None, None, :]
            winner = tl.max(tl.where(pieces == best[:, :, None], code, 0), 2)
            note = tl.where(best > y, winner, note)
            y = tl.maximum(y, best)

    unit = tl.program_id(1) * BU + tl.arange(0, BU)
    inside = (row < ROWS)[:, None] & (unit < UNITS)[None, :]
    notes = saved + row[:, None] * saved_pitch + unit
    if ACTIVATION == "sigmoid":
        y = tl.sigmoid(y)
        tl.store(notes, y * (1 - y), inside)
    elif ACTIVATION == "tanh":
        y = activate(y, 0.0, True)
        tl.store(notes, 1 - y * y, inside)
    else:
        if ACTIVATION == "relu":
            note = tl.where(y > 0, 1, 0)
            y = tl.where(y < 0, 0.0, y)
        elif ACTIVATION == "leaky":
            note = tl.where(y > 0, 1, 2)
            y = activate(y, _LEAK, False)
        if keys is not None:
            kept = _kept(keys, first_stream, row, unit, KEYS, BELOW)
            y = tl.where(kept, y * GAIN, 0.0)
            note = tl.where(kept, note, 0)
        tl.store(notes, note, inside)
    tl.store(out + row[:, None] * out_pitch + unit, y, inside)


@triton.jit
def _of_piece(
    grads: tl.tensor, notes: tl.tensor, inside: tl.tensor, code: tl.tensor, ACTIVATION: tl.constexpr
) -> tl.tensor:
    """A tile of one piece's gradient, short of dropout's gain."""
    grad = tl.load(grads, inside, 0.0)
    note = tl.load(notes, inside, 0)
    if ACTIVATION == "sigmoid" or ACTIVATION == "tanh":
        z = grad.to(tl.float32) * note.to(tl.float32)
    elif ACTIVATION == "leaky":
        z = grad.to(tl.float32) * tl.where(note == 1, 1.0, tl.where(note == 2, _LEAK, 0.0))
    else:
        z = tl.where(note.to(tl.int32) == code, grad, tl.zeros_like(grad))
    return z


@triton.jit(do_not_specialize=["first_stream"])
def _data_gradient(
    grad: tl.tensor, grad_pitch: tl.tensor, saved: tl.tensor, saved_pitch: tl.tensor,
    weight: tl.tensor, out: tl.tensor, out_pitch: tl.tensor, keys: tl.tensor,
    first_stream: tl.tensor,
    KEYS: tl.constexpr, BELOW: tl.constexpr, GAIN: tl.constexpr, OWN_GAIN: tl.constexpr,
    ROWS: tl.constexpr, INPUTS: tl.constexpr, UNITS: tl.constexpr, PIECES: tl.constexpr,
    ACTIVATION: tl.constexpr,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    wait_for_inputs(OVERLAP)
    TURNS: tl.constexpr = (UNITS + BK - 1) // BK
    row = tl.program_id(0) * BM + tl.arange(0, BM)
    k = tl.program_id(1) * BN + tl.arange(0, BN)
    total = tl.zeros((BM, BN), tl.float32)
    for turn in range(PIECES * TURNS):
        piece = turn // TURNS
        unit = turn % TURNS * BK + tl.arange(0, BK)
        z = _of_piece(
            grad + row[:, None] * grad_pitch + unit,
            saved + row[:, None] * saved_pitch + unit,
            (row < ROWS)[:, None] & (unit < UNITS),
            PIECES - piece,
            ACTIVATION,
        )
        weights = weight + (piece * UNITS + unit)[:, None] * INPUTS + k
        b = tl.load(weights, (unit < UNITS)[:, None] & (k < INPUTS), 0.0)
        total = tl.dot(z.to(b.dtype), b, total)
    total *= OWN_GAIN
    if keys is not None:
        total = tl.where(_kept(keys, first_stream, row, k, KEYS, BELOW), total * GAIN, 0.0)
    tl.store(out + row[:, None] * out_pitch + k, total, (row < ROWS)[:, None] & (k < INPUTS))


@triton.jit
def _weight_gradient(
    grad: tl.tensor, grad_pitch: tl.tensor, saved: tl.tensor, saved_pitch: tl.tensor,
    x: tl.tensor, x_pitch: tl.tensor,
    weight: tl.tensor, first: tl.tensor, second: tl.tensor, average: tl.tensor, low: tl.tensor,
    bias: tl.tensor, bias_first: tl.tensor, bias_second: tl.tensor, bias_average: tl.tensor,
    bias_low: tl.tensor, hyper: tl.tensor, OWN_GAIN: tl.constexpr,
    ROWS: tl.constexpr, INPUTS: tl.constexpr, UNITS: tl.constexpr, PIECES: tl.constexpr,
    ACTIVATION: tl.constexpr,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    """Without `hyper`, `weight` and `bias` take the gradients. Program column 0 does the bias."""
    wait_for_inputs(OVERLAP)
    TILES: tl.constexpr = (UNITS + BM - 1) // BM
    piece = tl.program_id(1) // TILES
    unit = tl.program_id(1) % TILES * BM + tl.arange(0, BM)
    weight_row = piece * UNITS + unit
    grads, notes, real = grad + unit[:, None], saved + unit[:, None], (unit < UNITS)[:, None]
    if tl.program_id(0) == 0:
        sums = tl.zeros((BM,), tl.float32)
        for start in range(0, ROWS, BK):
            row = start + tl.arange(0, BK)
            z = _of_piece(
                grads + row * grad_pitch, notes + row * saved_pitch, real & (row < ROWS),
                PIECES - piece, ACTIVATION,
            )  # fmt: skip
            sums += tl.sum(z.to(tl.float32), 1)
        if hyper is None:
            tl.store(bias + weight_row, sums * OWN_GAIN, unit < UNITS)
        else:
            apply_gradient(
                sums * OWN_GAIN, weight_row, unit < UNITS,
                bias, bias_first, bias_second, bias_average, bias_low, hyper,
            )  # fmt: skip
    else:
        k = (tl.program_id(0) - 1) * BN + tl.arange(0, BN)
        total = tl.zeros((BM, BN), tl.float32)
        for start in range(0, ROWS, BK):
            row = start + tl.arange(0, BK)
            z = _of_piece(
                grads + row * grad_pitch, notes + row * saved_pitch, real & (row < ROWS),
                PIECES - piece, ACTIVATION,
            )  # fmt: skip
            b = tl.load(x + row[:, None] * x_pitch + k, (row < ROWS)[:, None] & (k < INPUTS), 0.0)
            total = tl.dot(z.to(b.dtype), b, total)
        at, inside = weight_row[:, None] * INPUTS + k, real & (k < INPUTS)
        if hyper is None:
            tl.store(weight + at, total * OWN_GAIN, inside)
        else:
            apply_gradient(total * OWN_GAIN, at, inside, weight, first, second, average, low, hyper)


def candidates(name: str, spec: MaxoutSpec, rows: int) -> dict[str, Candidate]:
    """A pass with each tile that may suit its shape."""
    outputs = spec.units * _at_once(spec)
    passes: dict[str, tuple[Candidate, tuple[int, int, int]]] = {
        "forward": (forward, (rows, outputs, spec.inputs)),
        "data_gradient": (data_gradient, (rows, spec.inputs, spec.units)),
        "weight_gradient": (weight_gradient, (spec.units, spec.inputs, rows)),
    }
    run, sides = passes[name]
    offered = _UPDATING if run is weight_gradient else _THIN if rows <= 256 else _THIN[2:] + _WIDE
    tiles = dict.fromkeys(tile.within(*sides) for tile in offered)
    return {"triton {}x{}x{} w{}".format(*tile): partial(run, tile) for tile in tiles}


def stage(batches: Sequence[Tensor], masks: Masks, out: Tensor) -> None:
    """One or two batches of one dtype."""
    indices = not batches[0].is_floating_point()
    batches = [x if indices or x.stride(1) == 1 else x.contiguous() for x in batches]
    each, width = len(batches[0]), out.shape[1]
    columns = max(16, min(128, power_of_two(width)))
    rows = 512 // columns
    launch(
        _stage,
        (cdiv(each, rows), cdiv(width, columns), len(batches)),
        *_pitched(batches[0], batches[-1], out),
        **_dropping(masks),
        EACH=each,
        WIDTH=width,
        INDICES=indices,
        BM=rows,
        BN=columns,
    )


def forward(
    tile: Tile,
    spec: MaxoutSpec,
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    masks: Masks,
    out: Tensor,
    saved: Tensor,
) -> None:
    launch(
        _forward,
        (cdiv(len(x), tile.rows), cdiv(spec.units * _at_once(spec), tile.columns)),
        *_pitched(x),
        weight,
        bias,
        *_pitched(out, saved),
        **_dropping(masks),
        **_shape(spec, len(x)),
        AT_ONCE=_at_once(spec),
        **tile.options((tile.rows + tile.columns) * x.itemsize),
    )


def data_gradient(
    tile: Tile,
    spec: MaxoutSpec,
    grad: Tensor,
    saved: Tensor,
    weight: Tensor,
    masks: Masks,
    out: Tensor,
) -> None:
    launch(
        _data_gradient,
        (cdiv(len(grad), tile.rows), cdiv(spec.inputs, tile.columns)),
        *_pitched(grad, saved),
        weight,
        *_pitched(out),
        **_dropping(masks),
        OWN_GAIN=1 / (1 - spec.dropout),
        **_shape(spec, len(grad)),
        **tile.options(
            tile.rows * (grad.itemsize + saved.itemsize) + tile.columns * weight.itemsize
        ),
    )


def weight_gradient(
    tile: Tile,
    spec: MaxoutSpec,
    grad: Tensor,
    saved: Tensor,
    x: Tensor,
    weight: State | None,
    bias: State | None,
) -> tuple[Tensor | None, Tensor | None]:
    found: tuple[Tensor | None, Tensor | None] = None, None
    if weight and bias:
        targets: tuple[Tensor | None, ...] = (*weight[:5], *bias[:6])
    else:
        outputs = spec.pieces * spec.units
        empty = partial(x.new_empty, dtype=torch.float32)
        found = empty((1, outputs, spec.inputs)), empty((1, outputs))
        targets = (found[0], *[None] * 4, found[1], *[None] * 5)
    options = tile.options(tile.rows * (grad.itemsize + saved.itemsize) + tile.columns * x.itemsize)
    # The loop is a few turns, and buffers for more would keep other programs off the processor.
    options["num_stages"] = min(options["num_stages"], 3, cdiv(len(x), tile.depth))
    launch(
        _weight_gradient,
        (1 + cdiv(spec.inputs, tile.columns), spec.pieces * cdiv(spec.units, tile.rows)),
        *_pitched(grad, saved, x),
        *targets,
        OWN_GAIN=1 / (1 - spec.dropout),
        **_shape(spec, len(x)),
        **options,
    )
    return found


def _at_once(spec: MaxoutSpec) -> int:
    """How many of a unit's pieces one product computes."""
    return min(8, power_of_two(spec.pieces))


def _pitched(*matrices: Tensor) -> list[Any]:
    return [item for matrix in matrices for item in (matrix, pitch(matrix.stride(0)))]


def _shape(spec: MaxoutSpec, rows: int) -> dict[str, Any]:
    sizes = {"ROWS": rows, "INPUTS": spec.inputs, "UNITS": spec.units, "PIECES": spec.pieces}
    return sizes | {"ACTIVATION": spec.activation}


def _dropping(masks: Masks) -> dict[str, Any]:
    keys, stream, rate = masks
    if keys is None or not rate:
        return {"keys": None, "first_stream": 0, "KEYS": 1, "BELOW": 0, "GAIN": 1.0}
    constants = {"KEYS": len(keys), "BELOW": drop_below(rate), "GAIN": 1 / (1 - rate)}
    return {"keys": keys.contiguous(), "first_stream": stream, **constants}
