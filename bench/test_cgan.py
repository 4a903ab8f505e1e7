"""Each class-conditional recipe's step at batch 100, batch building included.

On a GPU a round is 200 steps; `ms_each` in the JSON is the time for one. That the eager baseline
is the engine's computation, parameter for parameter, is shown in tests/cgan/test_step.py.
"""

import pytest
import torch

from bench.cgan_cases import RECIPE_NAMES, UPDATES, Setup
from ganfuse.kernels.heap import keep_freed_memory

GPU = torch.cuda.is_available()


@pytest.fixture
def measure(recipe, benchmark, time_on_device):
    benchmark.group = f"cgan {recipe}"
    return lambda run: time_on_device(run, 200 if GPU else 5, 7, batch=100)


@pytest.mark.parametrize("recipe", RECIPE_NAMES)
class TestCgan:
    def test_engine(self, recipe, device, measure):
        measure(Setup(recipe, device).checked_engine())
        keep_freed_memory(False)

    def test_eager(self, recipe, device, measure):
        measure(Setup(recipe, device).checked_eager())

    @pytest.mark.gpu
    @pytest.mark.parametrize("update", UPDATES)
    def test_tuned(self, recipe, update, device, measure):
        measure(Setup(recipe, device).checked_tuned(update))
