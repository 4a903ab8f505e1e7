"""One form for all that is timed: a call that queues some steps and gives the last result."""

from collections.abc import Callable
from itertools import count

import torch

from ganfuse.engine.step import Stepper

Run = Callable[[int], torch.Tensor]


def stepping(stepper: Stepper) -> Run:
    """Run a stepper on from where it stands."""
    steps = count()

    def run(length: int) -> torch.Tensor:
        first, *_ = (next(steps) for _ in range(length))
        return stepper.run(first, length)

    return run


def repeating(call: Callable[[], torch.Tensor]) -> Run:
    def run(times: int) -> torch.Tensor:
        for _ in range(times - 1):
            call()
        return call()

    return run
