"""Run a stack through chosen kernels, and judge it against float64 beside torch's own error."""

import copy

import pytest
import torch

from ganfuse.kernels.choice import relative_error
from ganfuse.kernels.runtime import Runtime
from ganfuse.kernels.weights import Weights

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
# Without a GPU the interpreter runs the kernels, and it gets bf16 wrong.
DTYPES = (
    [torch.bfloat16, torch.float16] if DEVICE.type == "cuda" else [torch.float32, torch.float16]
)
each_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)


def runtime_for(dtype, force="^triton|triton"):
    return Runtime(DEVICE, dtype, triton=True, force=force)


def assert_as_close_as_torch(result, by_torch, exact, dtype, name=""):
    error = relative_error(result.to(exact.device), exact).item()
    allowed = 2 * relative_error(by_torch.to(exact.device), exact).item() + 8 * torch.finfo(
        dtype
    ).eps / (1 if dtype == torch.float32 else 8)
    assert error <= allowed, f"{name}: error {error:.1e}, allowed {allowed:.1e}"


def results(net, inputs, keys, grad):
    """The output, and every gradient and buffer, by name."""
    like = next(net.parameters())
    inputs = [x.to(like).requires_grad_() for x in copy.deepcopy(inputs)]
    out = net(*inputs, keys=keys.to(like.device))
    out.backward(grad.to(like))
    found = {"output": out.detach()} | {f"input {i}": x.grad for i, x in enumerate(inputs)}
    return found | {name: p.grad for name, p in net.named_parameters()} | dict(net.named_buffers())


def check_stack(stack, inputs, dtype, force):
    """Gives the choices that were used."""
    with torch.no_grad():
        for parameter in stack.parameters():
            parameter.copy_((parameter + 0.1 * torch.randn_like(parameter)).to(dtype))
    inputs = [x.to(dtype).float() for x in inputs]
    keys = torch.arange(sum(map(len, inputs))) * 977 + 5
    grad = torch.randn_like(copy.deepcopy(stack)(*inputs, keys=keys))
    exact = results(copy.deepcopy(stack).double(), inputs, keys, grad)
    runs = []
    for runtime in (runtime_for(dtype, force), Runtime(DEVICE, dtype, force="^torch$")):
        net = copy.deepcopy(stack)
        Weights(net, runtime)
        runs.append((results(net, inputs, keys, grad), runtime))
    (found, runtime), (by_torch, _) = runs
    for name, expected in exact.items():
        assert_as_close_as_torch(found[name], by_torch[name], expected, dtype, name)
    return [record["choice"] for record in runtime.chooser.used.values()]
