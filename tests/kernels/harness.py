"""Run a stack through chosen kernels, and judge it against float64 beside torch's own error."""

import copy
from collections import defaultdict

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
    assert_error(*errors(result, by_torch, exact), dtype, name)


def errors(result, by_torch, exact):
    return [relative_error(found.to(exact.device), exact).item() for found in (result, by_torch)]


def assert_error(error, torchs_error, dtype, name):
    allowed = 2 * torchs_error + torch.finfo(dtype).eps * (8 if dtype == torch.float32 else 1)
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
    # In bf16 rounding tips some ReLUs, and one tipped unit can move a small net's gradient by a
    # tenth, on either path. So there the paths are compared by their median over many inputs.
    draws = 15 if dtype == torch.bfloat16 else 1
    keys = torch.arange(sum(map(len, inputs))) * 977 + 5
    runtimes = (runtime_for(dtype, force), Runtime(DEVICE, dtype, force="^torch$"))
    seen = defaultdict(list)
    for draw in range(draws):
        given = [(x + torch.randn_like(x) if draw else x).to(dtype).float() for x in inputs]
        grad = torch.randn_like(copy.deepcopy(stack)(*given, keys=keys))
        runs = []
        for runtime in runtimes:
            net = copy.deepcopy(stack)
            Weights(net, runtime)
            runs.append(results(net, given, keys, grad))
        for name, exact in results(copy.deepcopy(stack).double(), given, keys, grad).items():
            seen[name].append(errors(*(run[name] for run in runs), exact))
    for name, pairs in seen.items():
        assert_error(*torch.tensor(pairs).median(0).values.tolist(), dtype, name)
    return [record["choice"] for record in runtimes[0].chooser.used.values()]
