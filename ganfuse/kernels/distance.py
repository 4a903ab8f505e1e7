"""The L1 or L2 loss of a generator's output. With Triton, its whole backward pass is one kernel.

fake, real  N×C×H×W in any layout; the kernels take float32 and channels-last
The loss also passes `fake` on. What flows back through that copy, from a discriminator or another
distance, is added in the same kernel. The loss itself is summed on a side stream, as backward does
not need it, so it can be read only after the runtime's next `join`.
"""

from functools import partial
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from ganfuse.kernels.choice import REFERENCE, Candidate, Trial
from ganfuse.kernels.launch import MAX_ELEMENTS
from ganfuse.kernels.runtime import Runtime

Power = Literal[1, 2]


class Passes(NamedTuple):
    """`mean(fake, real, power)`, and `gradient(fake, real, power, weight, onto)`."""

    mean: Candidate
    gradient: Candidate


def distance(fake: Tensor, real: Tensor, power: Power) -> tuple[Tensor, Tensor]:
    """`fake` again, and the mean of |fake - real| ** power."""
    runtime = Runtime.current()
    suits = fake.dtype == real.dtype == torch.float32 and fake.numel() < MAX_ELEMENTS
    if runtime is None or not runtime.triton or not suits:
        return fake, _mean(fake, real, power)
    chosen = runtime.chooser.pick(
        f"distance l{power}", _candidates, partial(_trial, runtime, power)
    )
    return _Distance.apply(fake, real, power, chosen(), runtime)


class _Distance(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, fake: Tensor, real: Tensor, power: Power, passes: Passes, runtime: Runtime
    ) -> tuple[Tensor, Tensor]:
        ctx.set_materialize_grads(False)
        operands = (_dense(fake.detach()), _dense(real))
        ctx.gradient = partial(passes.gradient, *operands, power)
        with runtime.aside(*operands):
            return fake.detach(), passes.mean(*operands, power)

    @staticmethod
    def backward(ctx: Any, onto: Tensor | None, weight: Tensor | None) -> tuple[Tensor | None, ...]:
        if weight is not None:
            onto = ctx.gradient(weight, None if onto is None else _dense(onto))
        return onto, None, None, None, None


def _dense(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)


def _mean(fake: Tensor, real: Tensor, power: Power) -> Tensor:
    return (torch.nn.functional.l1_loss if power == 1 else torch.nn.functional.mse_loss)(fake, real)


def _gradient(
    fake: Tensor, real: Tensor, power: Power, weight: Tensor, onto: Tensor | None
) -> Tensor:
    slope = (fake - real).sign() if power == 1 else 2 * (fake - real)
    own = slope * (weight / fake.numel())
    return own if onto is None else onto + own


def _candidates() -> dict[str, Candidate]:
    from ganfuse.kernels import distance_triton

    return {
        REFERENCE: partial(Passes, _mean, _gradient),
        "triton": partial(Passes, distance_triton.mean, distance_triton.gradient),
    }


def _trial(runtime: Runtime, power: Power) -> Trial:
    fake, real, onto = (_dense(runtime.random(2, 3, 96, 80, dtype=torch.float32)) for _ in range(3))
    weight = fake.new_full((), fake.numel())

    def run(candidate: Candidate, _turn: int) -> list[Tensor]:
        passes = candidate()
        return [passes.mean(fake, real, power), passes.gradient(fake, real, power, weight, onto)]

    return run
