"""One optimiser step on a flat run of parameters: Adam or SGD, the average and the working copy.

parts    S×E in any float dtype: the gradient is their sum
state    flat tensors of E values, updated in place
"""

from collections.abc import Mapping
from enum import IntEnum
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from ganfuse.kernels.choice import REFERENCE, Candidate, Trial
from ganfuse.kernels.runtime import Runtime

ADAM_EPSILON = 1e-8


class Hyper(IntEnum):
    """The places of a step's scalars in `State.hyper`, which lives on the device."""

    RATE = 0
    BETA1 = 1
    BETA2 = 2
    # The number of this update, from 1, and Adam's two bias corrections for it.
    COUNT = 3
    FIRST_FIX = 4
    SECOND_FIX = 5
    # How far the average moves towards the new weights.
    AVERAGE = 6
    # Not zero: change nothing. It serves warm-up, and an overflow in float16.
    SKIP = 7


class State(NamedTuple):
    """Without `second` the rule is SGD with momentum. `low` is the low-precision working copy."""

    master: Tensor
    first: Tensor
    second: Tensor | None
    average: Tensor | None
    low: Tensor | None
    hyper: Tensor
    # Adam's betas once more, because torch's fused Adam takes them from the host.
    betas: tuple[float, float]

    def cut(self, span: slice) -> "State":
        """The state of some of the parameters."""
        optional = (self.second, self.average, self.low)
        second, average, low = (None if flat is None else flat[span] for flat in optional)
        master, first = self.master[span], self.first[span]
        return State(master, first, second, average, low, self.hyper, self.betas)

    @property
    def rule(self) -> str:
        """A name for what an update does."""
        return ("sgd" if self.second is None else "adam") + "+ema" * (self.average is not None)


def update(runtime: Runtime, parts: Tensor, state: State) -> None:
    """Apply the gradient."""
    runtime.chooser.pick(
        f"update {state.rule}", partial(_candidates, runtime), partial(_trial, runtime, state.rule)
    )(parts, state)


def scratch_state(runtime: Runtime, rule: str, size: int) -> State:
    """An empty state for trials, whose first update moves each weight by about its gradient."""
    zeros = partial(torch.zeros, size, device=runtime.device, dtype=runtime.exact)
    hyper = [1.0, 0.5, 0.75, 1.0, 2.0, 2.0, 0.25, 0.0]
    state = State(
        zeros(),
        zeros(),
        zeros() if "adam" in rule else None,
        zeros() if "ema" in rule else None,
        zeros(dtype=runtime.dtype) if runtime.dtype != runtime.exact else None,
        torch.tensor(hyper, device=runtime.device, dtype=runtime.exact),
        (hyper[Hyper.BETA1], hyper[Hyper.BETA2]),
    )
    return reset(state)


def reset(state: State) -> State:
    """Return a scratch state to its start."""
    for flat in flats(state):
        flat.zero_()
    if state.second is not None:
        # From zero, Adam would keep only each gradient's sign, which rounding can flip.
        state.second.fill_(1)
    return state


def flats(state: State) -> list[Tensor]:
    """The tensors that an update writes."""
    return [flat for flat in state[:5] if isinstance(flat, Tensor)]


def _candidates(runtime: Runtime) -> Mapping[str, Candidate]:
    from ganfuse.kernels import update_torch

    if not runtime.triton:
        return {REFERENCE: update_torch.update}
    from ganfuse.kernels import update_triton

    return {REFERENCE: update_torch.update, "triton": update_triton.update}


def _trial(runtime: Runtime, rule: str) -> Trial:
    parts = runtime.random(3, 2**16, dtype=runtime.exact)
    state = scratch_state(runtime, rule, parts.shape[1])

    def run(candidate: Candidate, turn: int) -> list[Tensor]:
        candidate(parts, reset(state) if turn < 0 else state)
        return flats(state)

    return run
