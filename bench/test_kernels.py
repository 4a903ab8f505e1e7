"""One block's forward and backward pass, by the chosen kernels and by torch's own operators."""

import copy

import pytest
import torch

from ganfuse.engine.precision import working_dtype
from ganfuse.kernels.block import BlockSpec
from ganfuse.kernels.choice import relative_error
from ganfuse.kernels.graphs import capturing
from ganfuse.kernels.launch import why_no_triton
from ganfuse.kernels.runtime import Runtime
from ganfuse.kernels.stack import Stack
from ganfuse.kernels.weights import Weights

GPU = torch.cuda.is_available()
# Layers of the paper's nets at 256 px, with the side of their input.
LAYERS = {
    "first": (BlockSpec(6, 64, bias=True), 256),
    "encoder": (BlockSpec(128, 256, norm="image"), 64),
    "deep": (BlockSpec(1024, 512, transposed=True, norm="image", activation="relu"), 4),
    "decoder": (BlockSpec(256, 64, transposed=True, norm="image", activation="relu"), 64),
    "stride1": (BlockSpec(256, 512, stride=1, norm="image"), 32),
}


@pytest.mark.parametrize("kernels", ["chosen", "torch"])
@pytest.mark.parametrize("batch", [1, 16] if GPU else [1])
@pytest.mark.parametrize("layer", LAYERS)
def test_block(layer, batch, kernels, device, benchmark, time_on_device):
    spec, side = LAYERS[layer]
    torch.manual_seed(0)
    # The 1×1 head keeps the block from being the last, whose output would be float32.
    plain = Stack([spec, BlockSpec(spec.outputs, 8, 1, 1, 0, activation="none")]).to(device)
    fused, dtype = copy.deepcopy(plain), working_dtype("auto", device)
    force = "^torch$" if kernels == "torch" else None
    runtime = Runtime(device, dtype, GPU and not why_no_triton(), force=force)
    Weights(fused, runtime)
    x = torch.randn(batch, spec.inputs, side, side, device=device, requires_grad=True)

    def passes(net):
        out = net(x)
        found = torch.autograd.grad(out.square().sum(), x)[0]
        return out.detach(), found

    with runtime.active():
        runtime.prepare(lambda: passes(fused))
        for found, expected in zip(passes(fused), passes(plain), strict=True):
            assert relative_error(found, expected) < (0.1 if dtype.itemsize == 2 else 0.01)
        if GPU:
            with capturing() as graph:
                passes(fused)

        def run(count):
            for _ in range(count):
                graph.replay() if GPU else passes(fused)

        benchmark.group = f"block {layer} batch {batch}"
        time_on_device(run, 100 if GPU else 1, 7, batch=batch)
