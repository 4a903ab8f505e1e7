"""The pix2pix step, batch building included, by the engine and both baselines.

On a GPU a round is 50 steps; `ms_each` in the JSON is the time for one.
"""

import gc
from functools import cache
from itertools import count

import pytest
import torch

from bench.cases import CASES, Setup, check_losses

GPU = torch.cuda.is_available()
NAMES = list(CASES) if GPU else ["batch1", "batch8", "batch16", "64px"]


@cache
def expected_losses(name, device):
    return Setup(CASES[name], device).first_losses()


@pytest.fixture
def measure(name, benchmark, device, time_on_device):
    """Check that `run(steps)` starts as the plain step does, then time it."""
    expected = expected_losses(name, device)
    gc.collect()
    if GPU:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()

    def check_and_time(run, same_masks=False):
        check_losses(torch.stack([run(1).clone() for _ in expected]), expected, same_masks)
        benchmark.group = f"step {name}"
        case = CASES[name]
        rounds = 7 if GPU or case.batch == 1 or case.width < 64 else 3
        time_on_device(run, 50 if GPU else 1, rounds, batch=case.batch)
        if GPU:
            benchmark.extra_info["peak_bytes"] = torch.cuda.max_memory_allocated()

    return check_and_time


def repeated(step):
    return lambda steps: [step() for _ in range(steps)][-1]


@pytest.mark.parametrize("name", NAMES)
class TestStep:
    def test_engine(self, name, device, measure):
        stepper = Setup(CASES[name], device).engine()
        steps = count()

        def run(length):
            first, *_ = (next(steps) for _ in range(length))
            return stepper.run(first, length)

        measure(run, same_masks=True)
        stepper.close()

    def test_eager(self, name, device, measure):
        measure(repeated(Setup(CASES[name], device).eager().step))

    def test_tuned(self, name, device, measure):
        measure(repeated(Setup(CASES[name], device).tuned().step))
