"""Run a stack through chosen kernels, and judge it against float64 beside torch's own error."""

import copy
from collections import defaultdict
from unittest import mock

import pytest
import torch

from ganfuse.kernels import block, conv
from ganfuse.kernels.block import activate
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


def stack_errors(stack, runtime, *given):
    """The error of each of `results` on this runtime.

    Rounding tips units that lie near zero to the other side of their ReLU, and one such unit can
    move a small net's gradient by a tenth. So the float64 gradients are taken with each unit on
    the side that this run found. The output is held to plain float64.
    """
    fused = copy.deepcopy(stack)
    Weights(fused, runtime)
    with mock.patch.object(conv, "forward", wraps=conv.forward) as forward:
        found = results(fused, *given)
    outputs = (call.args[-1].out.permute(0, 3, 1, 2).cpu() for call in forward.call_args_list)

    def on_the_same_side(h, activation):
        side = torch.where(next(outputs) > 0, 1, -1)
        if activation in ("leaky", "relu"):
            h = h + (h.abs() * side - h).detach()
        return activate(h, activation)

    with mock.patch.object(block, "activate", on_the_same_side):
        exact = results(copy.deepcopy(stack).double(), *given)
    exact["output"] = results(copy.deepcopy(stack).double(), *given)["output"]
    return {name: relative_error(found[name].cpu(), exact[name]).item() for name in exact}


def check_stack(stack, inputs, dtype, force):
    """Gives the choices that were used."""
    with torch.no_grad():
        for parameter in stack.parameters():
            parameter.copy_((parameter + 0.1 * torch.randn_like(parameter)).to(dtype))
    # A few channels' error is itself a noisy figure in bf16, so there it is a median over inputs.
    draws = 9 if dtype == torch.bfloat16 else 1
    keys = torch.arange(sum(map(len, inputs))) * 977 + 5
    runtimes = (runtime_for(dtype, force), Runtime(DEVICE, dtype, force="^torch$"))
    seen = defaultdict(list)
    for draw in range(draws):
        given = [(x + torch.randn_like(x) if draw else x).to(dtype).float() for x in inputs]
        grad = torch.randn_like(copy.deepcopy(stack)(*given, keys=keys))
        ours, torchs = (stack_errors(stack, runtime, given, keys, grad) for runtime in runtimes)
        for name, error in ours.items():
            seen[name].append([error, torchs[name]])
    for name, pairs in seen.items():
        assert_error(*torch.tensor(pairs).median(0).values.tolist(), dtype, name)
    return [record["choice"] for record in runtimes[0].chooser.used.values()]
