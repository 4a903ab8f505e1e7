"""A stack's forward and backward passes, as one autograd node.

Maps are channels-last and in the runtime's dtype, but for the last block's, which is exact. A block
whose input has a skip reads one buffer, which the two blocks that feed it write in place. Parameter
gradients go to their slots on side streams, while the data gradients run on down the stack.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ganfuse.kernels import conv as passes
from ganfuse.kernels.block import MOMENTUM, Block, Norm
from ganfuse.kernels.geometry import Conv, Pass
from ganfuse.kernels.pack import pack
from ganfuse.kernels.parts import total
from ganfuse.kernels.runtime import Runtime
from ganfuse.kernels.tail import Form, Gradients, Saved, Tail
from ganfuse.kernels.weights import Slot, slot_of


class _Record(NamedTuple):
    """What backward needs of one block."""

    block: Block
    conv: Conv
    x: Tensor
    tail: Tail
    saved: Saved


def run_stack(
    blocks: Sequence[Block],
    skips: Mapping[int, int],
    rows: Sequence[Sequence[Tensor]],
    keys: Tensor | None,
) -> Tensor:
    """`Stack.forward`, for blocks whose parameters have slots."""
    # One parameter stands for all: it tells autograd, and backward, whether the net learns.
    inputs = [part for row in rows for part in row]
    return _Stack.apply(blocks, skips, len(rows), keys, blocks[0].weight, *inputs)


class _Stack(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        blocks: Sequence[Block],
        skips: Mapping[int, int],
        groups: int,
        keys: Tensor | None,
        weight: Tensor,
        *inputs: Tensor,
    ) -> Tensor:
        runtime = _slot(weight).runtime
        images, _, height, width = inputs[0].shape
        channels = _slot(weight).shape[0 if blocks[0].spec.transposed else 3]
        x = inputs[0].new_empty(groups * images, height, width, channels, dtype=runtime.dtype)
        across = len(inputs) // groups
        if sum(part.shape[1] for part in inputs[:across]) != blocks[0].spec.inputs:
            raise ValueError(f"this stack takes {blocks[0].spec.inputs} channels")
        for group, out in enumerate(x.chunk(groups)):
            pack(runtime, inputs[group * across : (group + 1) * across], out)
        keeps = any(ctx.needs_input_grad)
        ctx.records, out = _forward(runtime, blocks, skips, x, groups, keys, keeps)
        ctx.skips, ctx.groups = skips, groups
        ctx.widths = [part.shape[1] for part in inputs[:across]]
        # The caller gets a tensor of its own, so that the record does not refer back to this node.
        return out.permute(0, 3, 1, 2).detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        learns, *wanted = ctx.needs_input_grad[4:]
        grads = grad.permute(0, 2, 3, 1).contiguous()[None]
        parts = _backward(ctx.records, ctx.skips, grads, learns, any(wanted))
        if parts is None:
            return (None,) * (5 + len(wanted))
        joined = total(parts, parts.dtype).permute(0, 3, 1, 2)
        rows = joined[:, : sum(ctx.widths)].chunk(ctx.groups)
        pieces = [piece for row in rows for piece in row.split(ctx.widths, 1)]
        return (None,) * 5 + tuple(p if w else None for p, w in zip(pieces, wanted, strict=True))


def _forward(
    runtime: Runtime,
    blocks: Sequence[Block],
    skips: Mapping[int, int],
    x: Tensor,
    groups: int,
    keys: Tensor | None,
    keeps: bool,
) -> tuple[list[_Record], Tensor]:
    readers = {writer: reader for reader, writer in skips.items()}
    buffers: dict[int, Tensor] = {}
    records = []
    for index, block in enumerate(blocks):
        spec, last = block.spec, index == len(blocks) - 1
        conv = _geometry(block, x)
        *size, padded = conv.fine if spec.transposed else conv.coarse
        shape = (size[0], size[1], size[2], spec.outputs)
        skip = None
        if index in readers:
            buffers[readers[index]] = x.new_empty(*size, blocks[readers[index]].spec.inputs)
            skip = buffers[readers[index]][..., : spec.outputs]
        if index + 1 in skips:
            following = buffers.pop(index + 1)
            if following.shape[:3] != shape[:3]:
                raise ValueError("the two ends of a skip connection differ in size")
            out = following[..., -spec.outputs :]
        else:
            out = following = x.new_empty(shape, dtype=runtime.exact if last else runtime.dtype)
        norm = block.norm
        form = Form(
            shape,
            padded,
            spec.activation,
            group={"none": 0, "image": 1, "batch": len(x) // groups}[spec.norm],
            given=spec.norm == "batch" and not block.training,
            shifted=norm is not None or spec.bias,
            dropout=spec.dropout if keys is not None else 0.0,
            skips=skip is not None,
            exact=last,
        )
        tail = _tail(block, form, out, skip, keys, index)
        which: Pass = "up" if spec.transposed else "down"
        saved = passes.forward(runtime, conv, which, x, _slot(block.weight).low, tail)
        if spec.norm == "batch" and block.training:
            assert norm is not None and saved.statistics is not None
            with runtime.aside(saved.statistics, ordered=True):
                _track(norm, block.bias, saved.statistics, form.group * size[1] * size[2])
        if keeps:
            records.append(_Record(block, conv, x, tail, saved))
        x = following
    return records, x


def _backward(
    records: list[_Record], skips: Mapping[int, int], grads: Tensor, learns: bool, to_input: bool
) -> Tensor | None:
    """Gives partial sums of the input's gradient. Each record is freed as it is used."""
    if not records:
        raise RuntimeError("a stack's backward pass can run only once")
    waiting: dict[int, Tensor] = {}
    gated: Gradients | None = None
    while records:
        block, conv, x, tail, saved = records.pop()
        index, slot, transposed = len(records), _slot(block.weight), block.spec.transposed
        runtime = slot.runtime
        if tail.form.given:
            raise RuntimeError("a stack with batch norm has no backward pass in eval mode")
        skip_grads, tail = waiting.pop(index, None), _as_needed(tail, learns)
        found, gated = gated or passes.tail_backward(runtime, grads, skip_grads, saved, tail), None
        which: Pass = "down" if transposed else "up"
        before = _as_needed(records[-1].tail, learns) if index and index not in skips else None
        if before and passes.can_gate(runtime, conv, waiting.get(index - 1), before):
            skip_grads = waiting.get(index - 1)
            gated = passes.gated_gradient(
                runtime, conv, which, found.z, slot.low, skip_grads, before
            )
        elif index or to_input:
            grads = passes.data_gradient(runtime, conv, which, found.z, slot.low)
        if index in skips:
            waiting[skips[index]], grads = grads.split(
                [records[skips[index]].block.spec.outputs, records[-1].block.spec.outputs], 4
            )
        if learns:
            with runtime.aside(x, found.z, heavy=slot.master.numel() >= 2**20):
                fine, coarse = (found.z, x) if transposed else (x, found.z)
                slot.receive(slot, passes.weight_gradient(runtime, conv, fine, coarse, slot.state))
            if found.shift is not None:
                with runtime.aside(found.scale, found.shift):
                    _deliver_vectors(block, found)
    return grads if to_input else None


def _as_needed(tail: Tail, learns: bool) -> Tail:
    """A bias that does not learn needs no gradient."""
    if learns or tail.form.group:
        return tail
    return tail._replace(form=replace(tail.form, shifted=False), shift=None)


def _deliver_vectors(block: Block, found: Gradients) -> None:
    assert found.shift is not None
    pairs: list[tuple[Tensor | None, Tensor | None]] = [(block.bias, found.shift)]
    if block.norm is not None:
        # A norm removes any bias before it, so that bias has no gradient.
        none = None if block.bias is None else torch.zeros_like(found.shift[:1])
        pairs = [
            (block.norm.weight, found.scale),
            (block.norm.bias, found.shift),
            (block.bias, none),
        ]
    for parameter, parts in pairs:
        if parameter is not None:
            _slot(parameter).receive(_slot(parameter), parts)


def _geometry(block: Block, x: Tensor) -> Conv:
    spec = block.spec
    filters, _, _, channels = _slot(block.weight).shape
    images, height, width, _ = x.shape
    if spec.transposed:
        height, width = (
            (side - 1) * spec.stride + spec.kernel - 2 * spec.padding for side in (height, width)
        )
    conv = Conv(images, height, width, channels, filters, spec.kernel, spec.stride, spec.padding)
    if min(conv.coarse) < 1:
        raise ValueError(f"a map of {height}×{width} is too small for this layer")
    return conv


def _tail(
    block: Block, form: Form, out: Tensor, skip: Tensor | None, keys: Tensor | None, index: int
) -> Tail:
    norm, keys = block.norm, keys if form.dropout else None
    if norm is None:
        bias = None if block.bias is None else _slot(block.bias).master
        return Tail(form, out, skip, None, bias, None, keys, index)
    statistics = None
    if form.given:
        mean = norm.running_mean if block.bias is None else norm.running_mean - block.bias
        statistics = torch.stack([mean, norm.running_var])[None]
    scale, shift = _slot(norm.weight).master, _slot(norm.bias).master
    return Tail(form, out, skip, scale, shift, statistics, keys, index)


def _track(norm: Norm, bias: Tensor | None, statistics: Tensor, count: int) -> None:
    """Move the running statistics as `BatchNorm2d` would, one group after another."""
    for mean, variance in statistics:
        norm.running_mean.lerp_(mean if bias is None else mean + bias, MOMENTUM)
        norm.running_var.lerp_(variance * (count / max(1, count - 1)), MOMENTUM)


def _slot(parameter: Tensor) -> Slot:
    slot = slot_of(parameter)
    assert slot is not None
    return slot
