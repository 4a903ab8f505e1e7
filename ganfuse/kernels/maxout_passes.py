"""A maxout layer's passes, each through the candidate chosen for its shape.

Every matrix may have any row stride, and has adjacent columns. Operands are in the runtime's dtype;
gradients and results may also be exact. Forward saves one value for each unit, never its pieces:

tanh, sigmoid  the activation's slope
the rest       a code: 0 if no gradient passes, `pieces` - p if piece p won, 2 below a leaky bend
"""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from ganfuse.kernels import maxout_cpu, maxout_torch
from ganfuse.kernels.choice import REFERENCE, Candidate, Trial
from ganfuse.kernels.launch import MAX_ELEMENTS
from ganfuse.kernels.maxout_layer import Masks, MaxoutSpec
from ganfuse.kernels.runtime import Runtime
from ganfuse.kernels.update import State, flats, reset, scratch_state, update


def rows_of(runtime: Runtime, rows: int, width: int, dtype: torch.dtype | None = None) -> Tensor:
    """An empty matrix. For Triton each row starts on a multiple of 16 elements."""
    stride = width + -width % 16 * runtime.triton
    return torch.empty(rows, stride, dtype=dtype or runtime.dtype, device=runtime.device)[:, :width]


def exact_cpu(runtime: Runtime) -> bool:
    """Whether `maxout_cpu` applies."""
    return runtime.device.type == "cpu" and runtime.dtype == runtime.exact and not runtime.triton


def stage(runtime: Runtime, batches: Sequence[Tensor], masks: Masks, out: Tensor) -> None:
    """Write the batches, floats or class indices, one under another and dropped out."""
    if len(batches) > 2 or len({x.dtype for x in batches}) > 1 or out.numel() >= MAX_ELEMENTS // 2:
        maxout_torch.stage(batches, masks, out)
        return
    runtime.chooser.pick(
        "maxout inputs", partial(_candidates, runtime, "stage"), partial(_stage_trial, runtime)
    )(batches, masks, out)


def forward(
    runtime: Runtime,
    spec: MaxoutSpec,
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    masks: Masks,
    out: Tensor,
    saved: Tensor,
) -> None:
    """Write `out` and `saved`."""
    runtime.chooser.pick(
        f"maxout forward {_describe(spec, len(x))}",
        partial(_candidates, runtime, "forward", spec, len(x)),
        partial(_forward_trial, runtime, spec, len(x), masks, out.dtype),
    )(spec, x, weight, bias, masks, out, saved)


def data_gradient(
    runtime: Runtime,
    spec: MaxoutSpec,
    grad: Tensor,
    saved: Tensor,
    weight: Tensor,
    masks: Masks,
    out: Tensor,
) -> None:
    """Write the input's gradient, through the `masks` of the input's own dropout."""
    runtime.chooser.pick(
        f"maxout data gradient {_describe(spec, len(grad))}",
        partial(_candidates, runtime, "data_gradient", spec, len(grad)),
        partial(_data_trial, runtime, spec, len(grad), masks, grad.dtype, out.dtype),
    )(spec, grad, saved, weight, masks, out)


def weight_gradient(
    runtime: Runtime,
    spec: MaxoutSpec,
    grad: Tensor,
    saved: Tensor,
    x: Tensor,
    weight: State | None,
    bias: State | None,
) -> tuple[Tensor | None, Tensor | None]:
    """The weight's and the bias's gradient as one part each, or None where it has been applied."""
    rule = weight.rule if weight else None
    return runtime.chooser.pick(
        f"maxout weight gradient {_describe(spec, len(x))} {rule or 'kept'}",
        partial(_candidates, runtime, "weight_gradient", spec, len(x)),
        partial(_weight_trial, runtime, spec, len(x), grad.dtype, rule),
    )(spec, grad, saved, x, weight, bias)


def _describe(spec: MaxoutSpec, rows: int) -> str:
    kind = f"{spec.pieces} pieces" if spec.pieces > 1 else spec.activation
    return f"{rows}x{spec.inputs} to {spec.units} {kind}" + " dropout" * bool(spec.dropout)


def _candidates(
    runtime: Runtime, name: str, spec: MaxoutSpec | None = None, rows: int = 0
) -> dict[str, Candidate]:
    found = {REFERENCE: getattr(maxout_torch, name)}
    if not runtime.triton:
        return found | maxout_cpu.candidates(name, spec) if exact_cpu(runtime) else found
    from ganfuse.kernels import maxout_triton

    if spec is None:
        return found | {"triton": maxout_triton.stage}
    # The tiles are sized for 16-bit operands. The interpreter has no such limit.
    narrow = runtime.dtype.itemsize == 2 or runtime.device.type == "cpu"
    sides = sorted([rows, spec.inputs, spec.pieces * spec.units])
    fits = 2 * sides[1] * sides[2] < MAX_ELEMENTS
    return found | maxout_triton.candidates(name, spec, rows) if narrow and fits else found


def _made_up(runtime: Runtime, rows: int, width: int, dtype: torch.dtype | None = None) -> Tensor:
    """Quarters, whose products add up exactly in any order: so pieces tie, and ties must agree."""
    return rows_of(runtime, rows, width, dtype).copy_(
        runtime.random(rows, width, std=4).round() / 4
    )


def _made_up_masks(masks: Masks) -> Masks:
    if masks.keys is None:
        return masks
    return masks._replace(keys=7919 * torch.arange(len(masks.keys), device=masks.keys.device))


def _made_up_layer(runtime: Runtime, spec: MaxoutSpec, rows: int) -> tuple[Tensor, Tensor, Tensor]:
    scale = 0.5 ** (spec.inputs.bit_length() // 2)
    weight = _made_up(runtime, spec.pieces * spec.units, spec.inputs).contiguous() * scale
    bias = _made_up(runtime, 1, len(weight), runtime.exact)[0]
    return _made_up(runtime, rows, spec.inputs), weight, bias


def _after_forward(runtime: Runtime, spec: MaxoutSpec, rows: int) -> tuple[Tensor, Tensor, Tensor]:
    """An input, a weight, and what forward saves for them."""
    x, weight, bias = _made_up_layer(runtime, spec, rows)
    saved = rows_of(runtime, rows, spec.units, spec.saved_dtype(runtime.dtype))
    masks = Masks(torch.arange(rows, device=runtime.device), 0, spec.dropout)
    maxout_torch.forward(spec, x, weight, bias, masks, rows_of(runtime, rows, spec.units), saved)
    return x, weight, saved


def _stage_trial(runtime: Runtime) -> Trial:
    floats = [_made_up(runtime, 50, 300, runtime.exact) for _ in range(2)]
    keys = torch.arange(50, device=runtime.device)
    outs = [rows_of(runtime, 100, 300), rows_of(runtime, 50, 50)]

    def run(candidate: Candidate, turn: int) -> list[Tensor]:
        _poison(outs, turn)
        candidate(floats, Masks(keys, 3, 0.25), outs[0])
        candidate([keys], Masks(), outs[1])
        return outs

    return run


def _forward_trial(
    runtime: Runtime, spec: MaxoutSpec, rows: int, masks: Masks, dtype: torch.dtype
) -> Trial:
    operands = (*_made_up_layer(runtime, spec, rows), _made_up_masks(masks))
    outs = [rows_of(runtime, rows, spec.units, d) for d in (dtype, spec.saved_dtype(runtime.dtype))]

    def run(candidate: Candidate, turn: int) -> list[Tensor]:
        _poison(outs, turn)
        candidate(spec, *operands, *outs)
        return outs

    return run


def _data_trial(
    runtime: Runtime,
    spec: MaxoutSpec,
    rows: int,
    masks: Masks,
    grad_dtype: torch.dtype,
    dtype: torch.dtype,
) -> Trial:
    _, weight, saved = _after_forward(runtime, spec, rows)
    grad, masks = _made_up(runtime, rows, spec.units, grad_dtype), _made_up_masks(masks)
    out = rows_of(runtime, rows, spec.inputs, dtype)

    def run(candidate: Candidate, turn: int) -> list[Tensor]:
        _poison([out], turn)
        candidate(spec, grad, saved, weight, masks, out)
        return [out]

    return run


def _weight_trial(
    runtime: Runtime, spec: MaxoutSpec, rows: int, grad_dtype: torch.dtype, rule: str | None
) -> Trial:
    x, weight, saved = _after_forward(runtime, spec, rows)
    grad = _made_up(runtime, rows, spec.units, grad_dtype).div_(rows**0.5)
    if rule is None:
        return lambda candidate, _turn: candidate(spec, grad, saved, x, None, None)
    states = [scratch_state(runtime, rule, size) for size in (weight.numel(), len(weight))]

    def run(candidate: Candidate, turn: int) -> list[Tensor]:
        for state in states if turn < 0 else ():
            reset(state)
        for parts, state in zip(candidate(spec, grad, saved, x, *states), states, strict=True):
            if parts is not None:
                update(runtime, parts.flatten(1), state)
        return [flat for state in states for flat in flats(state)]

    return run


def _poison(outs: Sequence[Tensor], turn: int) -> None:
    for out in outs if turn < 0 else ():
        out.fill_(torch.nan if out.is_floating_point() else 255)
