"""A fork's forward and backward passes, as one autograd node.

Rows are in the runtime's dtype, but for the result, which is exact. The branches write side by side
into the buffer that the trunk reads, the later ones on side streams. Parameter gradients go to
their slots on side streams, while the data gradients run on down the net.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn

from ganfuse.kernels import maxout_passes as passes
from ganfuse.kernels.maxout_cpu import Repeats
from ganfuse.kernels.maxout_layer import Masks, MaxoutSpec, dropout
from ganfuse.kernels.maxout_passes import rows_of
from ganfuse.kernels.runtime import Runtime
from ganfuse.kernels.weights import Slot, slot_of


class Layer(Protocol):
    """What is needed of a `Maxout`."""

    spec: MaxoutSpec
    weight: nn.Parameter
    bias: nn.Parameter


class _Record(NamedTuple):
    """What backward needs of one layer."""

    spec: MaxoutSpec
    weight: Slot
    bias: Slot
    x: Tensor
    saved: Tensor
    repeats: Repeats | None = None


def run_fork(
    branches: Sequence[Layer | None],
    trunk: Sequence[Layer],
    widths: Sequence[int],
    rates: Sequence[float],
    batches: Sequence[Sequence[Tensor]],
    keys: Tensor | None,
    stream: int,
) -> Tensor:
    """`Fork.forward`, for layers whose parameters have slots."""
    count = len(batches[0][0] if keys is None else keys)
    for batch in batches:
        for x, width in zip(batch, widths, strict=True):
            if x.shape != ((count, width) if x.is_floating_point() else (count,)):
                raise ValueError(f"expected {count} rows of {width}, not {tuple(x.shape)}")
    masks = [Masks(keys, stream + at, rate) for at, rate in enumerate(rates)]
    # One parameter stands for all: it tells autograd, and backward, whether the net learns.
    weight = next(layer for layer in (*branches, *trunk) if layer).weight
    inputs = [x for batch in batches for x in batch]
    return _Fork.apply(branches, trunk, widths, masks, weight, *inputs)


class _Fork(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        branches: Sequence[Layer | None],
        trunk: Sequence[Layer],
        widths: Sequence[int],
        masks: Sequence[Masks],
        weight: Tensor,
        *inputs: Tensor,
    ) -> Tensor:
        runtime, count = _slot(weight).runtime, len(branches)
        rows = len(inputs) // count * len(inputs[0])
        keys, stream, _ = masks[0]

        def result(width: int, last: bool) -> Tensor:
            if last:
                return torch.empty(rows, width, dtype=runtime.exact, device=runtime.device)
            return rows_of(runtime, rows, width)

        def record(layer: Layer, x: Tensor, repeats: Repeats | None = None) -> _Record:
            spec = replace(layer.spec, spread=None, dropout=layer.spec.dropout * (keys is not None))
            saved = rows_of(runtime, len(x), spec.units, spec.saved_dtype(runtime.dtype))
            return _Record(spec, _slot(layer.weight), _slot(layer.bias), x, saved, repeats)

        def run(layer: _Record, out: Tensor, stream: int) -> None:
            operands = layer.x, layer.weight.low, layer.bias.master
            own = Masks(keys, stream, layer.spec.dropout)
            forward = layer.repeats.forward if layer.repeats else partial(passes.forward, runtime)
            forward(layer.spec, *operands, own, out, layer.saved)

        ctx.spans = [b.spec.units if b else w for b, w in zip(branches, widths, strict=True)]
        x = result(sum(ctx.spans), not trunk)
        given = [inputs[at::count] for at in range(count)]
        repeats, last = None, branches[-1]
        if trunk and last and _repeats_pay(runtime, last.spec, given[-1], masks[-1]):
            repeats = Repeats(torch.cat(given[-1]), last.spec.inputs, sum(ctx.spans[:-1]))
            given[-1] = (torch.arange(repeats.classes),)
        # Everything that outlives a side stream's work is allocated on this one.
        ctx.branches = [
            b and record(b, rows_of(runtime, sum(map(len, batches)), b.spec.inputs))
            for b, batches in zip(branches, given, strict=True)
        ]
        for at, out in reversed(list(enumerate(x.split(ctx.spans, 1)))):
            with runtime.aside() if at else nullcontext():
                branch = ctx.branches[at]
                passes.stage(runtime, given[at], masks[at], branch.x if branch else out)
                if branch:
                    run(branch, out[: len(branch.x)], stream + count + at)
        runtime.join()
        ctx.trunk = []
        for at, layer in enumerate(trunk):
            ctx.trunk.append(record(layer, x, None if at else repeats))
            x = result(layer.spec.units, at == len(trunk) - 1)
            run(ctx.trunk[-1], x, stream + 2 * count + at)
        ctx.masks = masks
        return x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        learns, *wanted = ctx.needs_input_grad[4:]
        count = len(ctx.branches)
        grad = grad.contiguous()
        # A CPU skips the columns of a first input that is passed on and wants no gradient.
        idle = 0 if ctx.branches[0] or any(wanted[::count]) or count == 1 else ctx.spans[0]
        for at, layer in reversed(list(enumerate(ctx.trunk))):
            runtime = layer.weight.runtime
            below = rows_of(runtime, *layer.x.shape)
            start = idle if at == 0 and passes.exact_cpu(runtime) else 0
            _backward(layer, grad, learns, below, Masks(), start)
            grad = below
        found: list[Tensor | None] = [None] * len(wanted)
        for at, (branch, own) in enumerate(
            zip(ctx.branches, grad.split(ctx.spans, 1), strict=True)
        ):
            to_input = None
            if branch:
                if any(wanted[at::count]):
                    to_input = own.new_empty(branch.x.shape, dtype=branch.weight.runtime.exact)
                _backward(branch, own[: len(branch.x)], learns, to_input, ctx.masks[at])
            elif any(wanted[at::count]):
                to_input = dropout(own, *ctx.masks[at])
            if to_input is not None:
                found[at::count] = to_input.chunk(len(wanted) // count)
        return (None,) * 5 + tuple(g if w else None for g, w in zip(found, wanted, strict=True))


def _backward(
    layer: _Record, grad: Tensor, learns: bool, out: Tensor | None, masks: Masks, start: int = 0
) -> None:
    """Write the input's gradient to `out`, from column `start`, before the weights change."""
    spec, weight, bias, x, saved, repeats = layer
    runtime = weight.runtime
    parts: tuple[Tensor | None, Tensor | None] | None = None
    if out is not None and repeats:
        parts = repeats.backward(spec, grad, saved, x, weight.low, out)
    elif out is not None:
        rest, low = replace(spec, inputs=spec.inputs - start), weight.low[:, start:]
        passes.data_gradient(runtime, rest, grad, saved, low, masks, out[:, start:])
    if learns:
        with runtime.aside(x, grad, saved):
            states = weight.state, bias.state
            parts = parts or passes.weight_gradient(runtime, spec, grad, saved, x, *states)
            weight.receive(weight, parts[0])
            bias.receive(bias, parts[1])


def _repeats_pay(runtime: Runtime, spec: MaxoutSpec, given: Sequence[Tensor], masks: Masks) -> bool:
    """Whether this is a wide branch that gives equal rows for equal labels, and labels repeat."""
    if any(x.is_floating_point() for x in given) or spec.dropout or masks.rate:
        return False
    return spec.units >= 256 and spec.inputs < sum(map(len, given)) and passes.exact_cpu(runtime)


def _slot(parameter: Tensor) -> Slot:
    slot = slot_of(parameter)
    assert slot is not None
    return slot
