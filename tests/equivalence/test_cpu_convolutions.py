"""The CPU's convolution passes, against torch's in float64."""

import random
from itertools import product

import pytest
import torch

from ganfuse.kernels import conv_cpu, conv_gemm, conv_torch, winograd
from ganfuse.kernels.choice import relative_error
from ganfuse.kernels.geometry import Conv

OPERANDS = {"down": ("fine", "weights"), "up": ("coarse", "weights"), "weight": ("fine", "coarse")}


def operands(conv, which):
    return [torch.randn(getattr(conv, name), dtype=torch.float64) for name in OPERANDS[which]]


@pytest.fixture(autouse=True)
def _poisoned_memory():
    """Deterministic mode fills fresh tensors with NaN, which shows an element never written."""
    torch.manual_seed(0)
    torch._C._set_deterministic_algorithms(True)
    yield
    torch._C._set_deterministic_algorithms(False)


@pytest.mark.parametrize(
    ("module", "name"), [*product([conv_gemm, winograd], OPERANDS), (conv_gemm, "up_thin")]
)
def test_random_geometries(module, name):
    which = name.removesuffix("_thin")
    draw = random.Random(0)
    kernels = [(4, 2), (4, 1)] + [(1, 1), (2, 2), (3, 1)] * (module is conv_gemm)
    for _ in range(60):
        kernel, stride = draw.choice(kernels)
        padding = draw.randrange(min(kernel, 3))
        sides = [draw.randint(max(1, kernel - 2 * padding), draw.choice([4, 40])) for _ in "hw"]
        images, channels = (draw.choice([1, 2, 7]) for _ in range(2))
        filters = draw.choice([1, 5, 32])
        conv = Conv(images, *sides, channels, filters, kernel, stride, padding)
        given = operands(conv, which)
        result = getattr(module, name)(conv, *given)
        assert result.is_contiguous(), conv
        assert relative_error(result, getattr(conv_torch, which)(conv, *given)) < 1e-12, conv


@pytest.mark.parametrize("which", OPERANDS)
@pytest.mark.parametrize(
    ("conv", "dtype", "name", "tolerance"),
    [
        (Conv(5, 32, 32, 32, 64, 4, 1, 1), torch.float32, "winograd", 1e-5),
        (Conv(5, 64, 64, 32, 64, 4, 2, 1), torch.float32, "winograd", 1e-5),
        (Conv(1, 4, 4, 64, 64, 4, 2, 1), torch.float32, "gemm", 1e-6),
        (Conv(9, 32, 32, 3, 8, 4, 2, 1), torch.bfloat16, "gemm", 1e-2),
    ],
)
def test_rounding(conv, dtype, name, tolerance, which):
    given = [tensor.to(dtype) for tensor in operands(conv, which)]
    expected = getattr(conv_torch, which)(conv, *(tensor.double() for tensor in given))
    result = conv_cpu.candidates(conv, which, dtype)[name](conv, *given)
    assert result.dtype == dtype
    assert relative_error(result, expected) < tolerance
