"""Every Triton candidate for a convolution's passes, against float64."""

import math

import pytest
import torch

from ganfuse.kernels import conv_torch, conv_weight_triton, products, update_torch
from ganfuse.kernels.geometry import Conv
from ganfuse.kernels.update import flats, scratch_state
from tests.kernels.harness import DEVICE, DTYPES, assert_as_close_as_torch, runtime_for

CONVS = [
    Conv(2, 10, 6, 8, 24, 4, 2, 1),
    Conv(1, 7, 9, 5, 3, 4, 2, 1),
    Conv(3, 2, 2, 64, 128, 4, 2, 1),
    Conv(1, 2, 8, 32, 16, 4, 2, 1),
    Conv(1, 6, 7, 64, 8, 4, 1, 1),
    Conv(2, 5, 4, 24, 16, 1, 1, 0),
    Conv(2, 4, 4, 16, 8, 4, 1, 0),
    Conv(1, 5, 6, 8, 16, 3, 1, 1),
    Conv(1, 16, 30, 64, 64, 4, 2, 1),
    Conv(1, 16, 16, 64, 64, 4, 2, 1),
    Conv(1, 8, 8, 64, 64, 4, 1, 1),
    Conv(2, 6, 70, 8, 32, 4, 2, 1),
]
if DEVICE.type == "cuda":
    CONVS += [Conv(5, 64, 48, 64, 256, 4, 2, 1), Conv(3, 32, 32, 256, 128, 4, 1, 1)]
    CONVS += [Conv(3, 250, 262, 8, 128, 4, 2, 1)]
# The second dtype differs only in its operands' type, so every third shape is enough for it.
each_conv = pytest.mark.parametrize(
    ("conv", "dtype"),
    [(conv, DTYPES[0]) for conv in CONVS] + [(conv, DTYPES[1]) for conv in CONVS[2::3]],
    ids=str,
)


def operands(dtype, *shapes):
    torch.manual_seed(0)
    return [torch.randn(shape).to(DEVICE, dtype) for shape in shapes]


@each_conv
@pytest.mark.parametrize("which", ["down", "up"])
def test_down_and_up(conv, which, dtype):
    x, weights = operands(dtype, conv.fine if which == "down" else conv.coarse, conv.weights)
    reference = getattr(conv_torch, which)
    exact, by_torch = reference(conv, x.double(), weights.double()), reference(conv, x, weights)
    candidates = products.data_candidates(conv, which)
    assert candidates
    for name, run in candidates.items():
        assert_as_close_as_torch(run(x, weights).double().sum(0), by_torch, exact, dtype, name)


@each_conv
def test_weight(conv, dtype):
    fine, coarse = operands(dtype, conv.fine, conv.coarse)
    exact = conv_torch.weight(conv, fine.double(), coarse.double())
    by_torch = conv_torch.weight(conv, fine, coarse)
    for name, run in conv_weight_triton.candidates(conv).items():
        found = run(fine, coarse, None).double().sum(0)
        assert_as_close_as_torch(found, by_torch, exact, dtype, name)


@pytest.mark.parametrize("rule", ["adam+ema", "sgd"])
@pytest.mark.parametrize("conv", CONVS[1:3], ids=str)
def test_the_epilogue_is_the_optimisers_step(conv, rule):
    runtime = runtime_for(torch.float16)
    fine, coarse = operands(torch.float16, conv.fine, conv.coarse)
    state, expected = (scratch_state(runtime, rule, math.prod(conv.weights)) for _ in range(2))
    gradient = conv_torch.weight(conv, fine.double(), coarse.double()).float().view(1, -1)
    run = list(conv_weight_triton.candidates(conv).values())[-1]
    for _ in range(2):
        assert run(fine, coarse, state) is None
        update_torch.update(gradient, expected)
    for found, wanted in zip(flats(state), flats(expected), strict=True):
        if found is not state.second:
            loose = 2e-3 if found is state.low else 1e-4
            torch.testing.assert_close(found, wanted, rtol=loose, atol=1e-4)
