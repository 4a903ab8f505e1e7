"""A block's passes, each through the candidate chosen for its shape. Maps are N×H×W×C.

forward           the convolution and its tail
tail_backward     from the output's gradients to that of the convolution's result
data_gradient     gives partial sums, which the block before adds up in its `tail_backward`
gated_gradient    those two at once, where the block before has only an activation
weight_gradient   gives partial sums, or applies them to the optimiser's state
"""

import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from ganfuse.kernels import conv_cpu, conv_torch, norm_cpu, norm_torch
from ganfuse.kernels.choice import REFERENCE, Candidate, Trial
from ganfuse.kernels.geometry import Conv, Pass
from ganfuse.kernels.launch import MAX_ELEMENTS
from ganfuse.kernels.parts import total
from ganfuse.kernels.runtime import Runtime
from ganfuse.kernels.tail import Form, Gradients, Saved, Tail, made_up
from ganfuse.kernels.timing import TURNS
from ganfuse.kernels.update import State, flats, reset, scratch_state, update


def forward(
    runtime: Runtime, conv: Conv, which: Pass, x: Tensor, weights: Tensor, tail: Tail
) -> Saved:
    """Write `tail.out` and `tail.skip`."""
    problem = (runtime, conv, which, tail.form)
    return runtime.chooser.pick(
        f"forward {which} {conv} {tail.form}",
        partial(_forward_candidates, *problem),
        partial(_forward_trial, *problem),
    )(x, weights, tail)


def tail_backward(
    runtime: Runtime, grads: Tensor, skip_grads: Tensor | None, saved: Saved, tail: Tail
) -> Gradients:
    """`grads` and `skip_grads` are partial sums."""
    form = tail.form
    return runtime.chooser.pick(
        f"tail backward {'x'.join(map(str, form.shape))} {form}",
        partial(_tail_candidates, runtime, form),
        partial(_tail_trial, runtime, form),
    )(grads, skip_grads, saved, tail, runtime.dtype)


def data_gradient(runtime: Runtime, conv: Conv, which: Pass, z: Tensor, weights: Tensor) -> Tensor:
    """`which` is the pass that gives the gradient: the opposite of the forward one."""
    return runtime.chooser.pick(
        f"data gradient {which} {conv}",
        partial(_data_candidates, runtime, conv, which),
        partial(_data_trial, runtime, conv, which),
    )(z, weights)


def can_gate(runtime: Runtime, conv: Conv, skip_grads: Tensor | None, tail: Tail) -> bool:
    """Whether `gated_gradient` can take this tail, which is that of the block before."""
    form = tail.form
    only_a_slope = not (form.group or form.dropout or form.activation == "tanh")
    one_part = skip_grads is None or len(skip_grads) == 1
    return only_a_slope and one_part and _has_triton_product(runtime, conv)


def gated_gradient(
    runtime: Runtime,
    conv: Conv,
    which: Pass,
    z: Tensor,
    weights: Tensor,
    skip_grads: Tensor | None,
    tail: Tail,
) -> Gradients:
    """`data_gradient`, and then the `tail_backward` of the block before."""
    return runtime.chooser.pick(
        f"data gradient {which} {conv} through {tail.form}",
        partial(_gated_candidates, runtime, conv, which),
        partial(_gated_trial, runtime, conv, which, tail.form),
    )(z, weights, skip_grads, tail)


def weight_gradient(
    runtime: Runtime, conv: Conv, fine: Tensor, coarse: Tensor, state: State | None
) -> Tensor | None:
    """Gives None if it has applied the gradient to `state`."""
    rule = state.rule if state else None
    return runtime.chooser.pick(
        f"weight gradient {conv} {rule or 'kept'}",
        partial(_weight_candidates, runtime, conv),
        partial(_weight_trial, runtime, conv, rule),
    )(fine, coarse, state)


def _library(runtime: Runtime, conv: Conv, which: Pass) -> dict[str, Candidate]:
    """Passes made of torch's operators, bound to the geometry."""
    passes = {REFERENCE: getattr(conv_torch, which)}
    if runtime.device.type == "cpu":
        passes |= conv_cpu.candidates(conv, which, runtime.dtype)
    return {name: partial(run, conv) for name, run in passes.items()}


def _fits_triton(runtime: Runtime, *shapes: tuple[int, ...]) -> bool:
    # A map may be half of a buffer that is twice as wide.
    return runtime.triton and all(2 * math.prod(shape) < MAX_ELEMENTS for shape in shapes)


def _has_triton_product(runtime: Runtime, conv: Conv) -> bool:
    # The tiles are sized for 16-bit operands. The interpreter has no such limit.
    narrow = runtime.dtype.itemsize == 2 or runtime.device.type == "cpu"
    return narrow and _fits_triton(runtime, conv.fine, conv.coarse)


def _forward_candidates(
    runtime: Runtime, conv: Conv, which: Pass, form: Form
) -> dict[str, Candidate]:
    def then(product: Candidate, finish: Candidate, x: Tensor, w: Tensor, tail: Tail) -> Saved:
        if form.exact and not form.group:
            # A library rounds its result to the operands' dtype, which the output must not suffer.
            x, w = x.to(runtime.exact), w.to(runtime.exact)
        return finish(product(x, w)[None], tail)

    library = _library(runtime, conv, which)
    finish = partial(_cpu_tail, runtime) if _has_cpu_tail(runtime, form) else norm_torch.forward
    found: dict[str, Candidate] = {
        name: partial(then, product, finish) for name, product in library.items()
    }
    if _fits_triton(runtime, conv.fine, conv.coarse):
        from ganfuse.kernels import norm_triton, products

        for name, kernel in norm_triton.candidates(form).items():
            found[f"cudnn, {name}"] = partial(then, library[REFERENCE], kernel)
        if _has_triton_product(runtime, conv):
            found |= products.forward_candidates(conv, which, form)
    return found


def _has_cpu_tail(runtime: Runtime, form: Form) -> bool:
    on_cpu = runtime.device.type == "cpu" and not runtime.triton
    return on_cpu and norm_cpu.suits(form, runtime.dtype)


def _cpu_tail(runtime: Runtime, parts: Tensor, tail: Tail) -> Saved:
    """It is chosen apart from the product, so that no product is timed twice."""
    form = tail.form
    return runtime.chooser.pick(
        f"tail forward {'x'.join(map(str, form.shape))} {form}",
        lambda: {REFERENCE: norm_torch.forward, "grouped": norm_cpu.forward},
        lambda: _writing_trial(runtime, form, [(runtime.random(1, *form.shape),)] * TURNS),
    )(parts, tail)


def _tail_candidates(runtime: Runtime, form: Form) -> dict[str, Candidate]:
    if _has_cpu_tail(runtime, form):
        return {REFERENCE: norm_torch.backward, "grouped": norm_cpu.backward}
    if not _fits_triton(runtime, (*form.shape[:3], form.padded)):
        return {REFERENCE: norm_torch.backward}
    from ganfuse.kernels import norm_backward_triton

    return {REFERENCE: norm_torch.backward, **norm_backward_triton.candidates(form)}


def _data_candidates(runtime: Runtime, conv: Conv, which: Pass) -> dict[str, Candidate]:
    found = {name: _one_part(run) for name, run in _library(runtime, conv, which).items()}
    if _has_triton_product(runtime, conv):
        from ganfuse.kernels import products

        found |= products.data_candidates(conv, which)
    return found


def _gated_candidates(runtime: Runtime, conv: Conv, which: Pass) -> dict[str, Candidate]:
    from ganfuse.kernels import products

    def reference(z: Tensor, weights: Tensor, skip_grads: Tensor | None, tail: Tail) -> Gradients:
        grads = getattr(conv_torch, which)(conv, z, weights)[None]
        return norm_torch.backward(grads, skip_grads, Saved(), tail, runtime.dtype)

    def apart(z: Tensor, weights: Tensor, skip_grads: Tensor | None, tail: Tail) -> Gradients:
        grads = data_gradient(runtime, conv, which, z, weights)
        return tail_backward(runtime, grads, skip_grads, Saved(), tail)

    return {REFERENCE: reference, **products.gated_candidates(conv, which), "triton apart": apart}


def _weight_candidates(runtime: Runtime, conv: Conv) -> dict[str, Candidate]:
    found = {name: _one_part(run) for name, run in _library(runtime, conv, "weight").items()}
    if _has_triton_product(runtime, conv):
        from ganfuse.kernels import conv_weight_triton

        found |= conv_weight_triton.candidates(conv)
    return found


def _one_part(product: Candidate) -> Candidate:
    return lambda a, b, _state=None: product(a, b)[None]


def _operands(runtime: Runtime, conv: Conv, which: Pass) -> tuple[Tensor, list[Tensor]]:
    x = runtime.random(*(conv.fine if which == "down" else conv.coarse))
    weights = runtime.random(*conv.weights, std=1 / (conv.kernel * math.sqrt(x.shape[3])))
    return x, [weights.clone() if runtime.stream else weights for _ in range(TURNS)]


def _forward_trial(runtime: Runtime, conv: Conv, which: Pass, form: Form) -> Trial:
    x, weights = _operands(runtime, conv, which)
    return _writing_trial(runtime, form, [(x, each) for each in weights])


def _writing_trial(runtime: Runtime, form: Form, operands: Sequence[tuple[Tensor, ...]]) -> Trial:
    """For candidates that take a turn's operands and a tail."""
    tail = made_up(runtime, form)
    outputs = [tensor for tensor in (tail.out, tail.skip) if tensor is not None]

    def run(candidate: Candidate, turn: int) -> list[Tensor]:
        for tensor in outputs if turn < 0 else ():
            tensor.fill_(torch.nan)
        saved = candidate(*operands[turn], tail)
        return outputs + [tensor for tensor in saved if tensor is not None and not form.given]

    return run


def _tail_trial(runtime: Runtime, form: Form) -> Trial:
    tail = made_up(runtime, form)
    saved = norm_torch.forward(runtime.random(1, *form.shape), tail)
    grads = runtime.random(1, *form.shape, dtype=tail.out.dtype)
    skip_grads = runtime.random(1, *form.shape) if form.skips else None

    def run(candidate: Candidate, turn: int) -> list[Tensor]:
        return _compared(candidate(grads, skip_grads, saved, tail, runtime.dtype), turn)

    return run


def _data_trial(runtime: Runtime, conv: Conv, which: Pass) -> Trial:
    z, weights = _operands(runtime, conv, which)
    if not runtime.triton:
        return lambda candidate, turn: [candidate(z, weights[turn])]
    from ganfuse.kernels import norm_triton

    # Partial sums cost their reader time, so a reader is timed with them.
    shape = conv.coarse if which == "down" else conv.fine
    tail = made_up(runtime, Form(shape, shape[3], "none"))

    def run(candidate: Candidate, turn: int) -> list[Tensor]:
        parts = candidate(z, weights[turn])
        if turn < 0:
            return [parts.sum(0, dtype=runtime.exact)]
        norm_triton.forward(parts, tail)
        return []

    return run


def _gated_trial(runtime: Runtime, conv: Conv, which: Pass, form: Form) -> Trial:
    z, weights = _operands(runtime, conv, which)
    tail = made_up(runtime, form)
    skip_grads = None if tail.skip is None else tail.skip[None]
    return lambda candidate, turn: _compared(candidate(z, weights[turn], skip_grads, tail), turn)


def _compared(found: Gradients, turn: int) -> list[Tensor]:
    z, *parameters = found
    return [z] + [parts.sum(0) for parts in parameters if parts is not None and turn < 0]


def _weight_trial(runtime: Runtime, conv: Conv, rule: str | None) -> Trial:
    fine = runtime.random(*conv.fine)
    coarse = runtime.random(*conv.coarse, std=1 / math.sqrt(math.prod(conv.coarse[:3])))
    if rule is None or not runtime.triton:
        # Without Triton every candidate is followed by the same update, so that is not timed.
        return lambda candidate, _turn: [total(candidate(fine, coarse, None), runtime.exact)]
    states = [scratch_state(runtime, rule, math.prod(conv.weights)) for _ in range(2)]

    def run(candidate: Candidate, turn: int) -> list[Tensor]:
        state = reset(states[0]) if turn < 0 else states[turn % 2]
        parts = candidate(fine, coarse, state)
        if parts is not None:
            update(runtime, parts.flatten(1), state)
        # A tap that only meets padding is left alone, which equals an update from a zero state.
        return [flat for flat in flats(state) if flat is not state.second]

    return run
