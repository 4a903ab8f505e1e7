"""The pix2pix step, batch building included, by the engine and both baselines.

On a GPU a round is 50 steps; `ms_each` in the JSON is the time for one.
"""

import gc
from contextlib import closing

import pytest
import torch

from bench.baselines import has_bf16
from bench.cases import CASES, Setup, check_losses
from bench.runs import repeating, stepping

GPU = torch.cuda.is_available()
NAMES = list(CASES) if GPU else ["batch1", "batch8", "batch16", "64px"]
PRECISIONS = ["auto", "fp32"] if not GPU and has_bf16(torch.device("cpu")) else ["auto"]


def takes_seconds(name):
    """Such a step is repeated as little as can be: its parity check is its warm-up."""
    return not GPU and CASES[name].batch > 1 and CASES[name].width >= 64


@pytest.fixture(scope="module", params=NAMES)
def name(request):
    """Module scope keeps a case's contenders together in time."""
    return request.param


@pytest.fixture(scope="module")
def expected(name, device):
    return Setup(CASES[name], device).first_losses(1 if takes_seconds(name) else 2)


@pytest.fixture
def measure(name, expected, benchmark, time_on_device):
    """Check that `run(steps)` starts as the plain step does, then time it."""
    gc.collect()
    if GPU:
        torch.cuda.empty_cache()

    def check_and_time(run, same_masks=False):
        check_losses(torch.stack([run(1).clone() for _ in expected]), expected, same_masks)
        benchmark.group = f"step {name}"
        rounds, warmup_rounds = (3, 0) if takes_seconds(name) else (9, 1)
        time_on_device(run, 50 if GPU else 1, rounds, warmup_rounds, batch=CASES[name].batch)

    return check_and_time


def test_eager(name, device, measure):
    measure(repeating(Setup(CASES[name], device).eager().step))


@pytest.mark.parametrize("precision", PRECISIONS)
def test_engine(name, precision, device, measure):
    with closing(Setup(CASES[name], device, precision=precision).engine()) as stepper:
        measure(stepping(stepper), same_masks=True)


def test_tuned(name, device, measure):
    measure(repeating(Setup(CASES[name], device).tuned().step))
