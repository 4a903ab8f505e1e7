"""Whole stacks on the fused path, against plain torch in float64."""

import copy
import re

import pytest
import torch

from ganfuse.engine.pix2pix.nets import Generator, discriminator
from ganfuse.kernels import thin_triton, tiles
from ganfuse.kernels.block import BlockSpec
from ganfuse.kernels.launch import capability
from ganfuse.kernels.runtime import Runtime
from ganfuse.kernels.stack import Stack
from ganfuse.kernels.weights import Weights
from tests.kernels.harness import DEVICE, check_stack, each_dtype, results, runtime_for

NORMS = ["image", "batch", "none"]


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("norm", NORMS)
def test_the_fused_pass_is_the_plain_one_in_float64(norm):
    plain = Generator(3, 2, depth=4, width=3, norm=norm).double()
    fused = copy.deepcopy(plain)
    Weights(fused, Runtime(torch.device("cpu"), torch.float64, tune=False))
    x, keys, grad = torch.randn(2, 3, 16, 28), torch.arange(2), torch.randn(2, 2, 16, 28)
    torch.testing.assert_close(results(fused, [x], keys, grad), results(plain, [x], keys, grad))


@each_dtype
@pytest.mark.parametrize("norm", NORMS)
def test_generator(norm, dtype):
    stack = Generator(3, 2, depth=3, width=6, norm=norm).stack
    choices = check_stack(stack, [torch.randn(2, 3, 16, 24)], dtype, "^triton")
    assert all(choice.startswith("triton") for choice in choices)


@each_dtype
@pytest.mark.parametrize(
    ("norm", "force"), [("image", "taps|swapped|^triton ..x.$"), ("batch", "triton")]
)
def test_discriminator_keeps_two_batches_apart(norm, force, dtype):
    batches = [torch.randn(2, 4, 13, 11), 3 + torch.randn(2, 4, 13, 11)]
    check_stack(discriminator(4, 16, 16, norm), batches, dtype, force)


@each_dtype
@pytest.mark.parametrize("norm", ["image", "batch"])
@pytest.mark.parametrize(
    ("transposed", "force"),
    [
        (False, "statistics"),
        (True, "statistics"),
        (True, "merged"),
        (False, "split"),
        (True, "tma.*statistics"),
    ],
)
def test_statistics_from_the_convolution(norm, transposed, force, dtype, monkeypatch):
    if force != "split":
        # A sum is split only to fill a GPU, and these maps are too small to fill a real one.
        monkeypatch.setattr(tiles, "limits", lambda: (1, 99 * 1024))
    inputs = {"split": 32, "tma.*statistics": 64}.get(force, 8)
    specs = [BlockSpec(inputs, 40, transposed=transposed, norm=norm), BlockSpec(40, 1, 1, 1, 0)]
    size = (8, 14 if inputs == 64 else 9) if transposed else (35, 37)
    choices = check_stack(Stack(specs), [torch.randn(2, inputs, *size)], dtype, force)
    assert re.search(force, choices[1])


@each_dtype
@pytest.mark.parametrize("force", ["thin", "gate", "tma.*gate", "apart"])
def test_the_ends_of_a_u_net(force, dtype, monkeypatch):
    for module in (tiles, thin_triton):
        monkeypatch.setattr(module, "limits", lambda: (1, 99 * 1024))
    width = 64 if "tma" in force else 32
    specs = [
        BlockSpec(3, width, bias=True),
        BlockSpec(width, 64, bias=True, activation="relu"),
        BlockSpec(64, width, transposed=True, activation="relu"),
        BlockSpec(2 * width, 3, transposed=True, bias=True, activation="tanh"),
    ]
    size = (32, 56) if "tma" in force else (12, 68)
    choices = check_stack(Stack(specs, {3: 0}), [torch.randn(2, 3, *size)], dtype, force)
    if "tma" not in force or capability() in ((0, 0), (9, 0)):
        assert sum(bool(re.search(force, choice)) for choice in choices) >= 2


def test_running_statistics_serve_in_eval_mode():
    plain = Generator(3, 3, depth=3, width=8, norm="batch")
    x = torch.randn(2, 3, 16, 16)
    plain(x * 2 + 1)
    fused = copy.deepcopy(plain.eval())
    Weights(fused, runtime_for(torch.float16))
    with torch.no_grad():
        torch.testing.assert_close(fused(x.to(DEVICE)).cpu(), plain(x), atol=1e-4, rtol=1e-2)
