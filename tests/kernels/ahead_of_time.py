"""Compile kernels for a GPU that is not here, and print each one's resources as a line of JSON.

python -m tests.kernels.ahead_of_time SM [all]

Without `all` it takes each variant once, and leaves out the smallest matrix tiles. This is
a program of its own because Triton cannot interpret and compile in one process.
"""

import json
import re
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from ganfuse.kernels import launch

SHARED_KIB = {80: 163, 89: 99, 90: 227, 100: 227, 120: 99}


def aim_at(sm):
    target = GPUTarget("cuda", sm, 32)
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: 0,
            get_current_stream=lambda _device: 0,
            get_current_target=lambda: target,
        )
    )
    launch.capability = lambda: divmod(sm, 10)
    launch.limits = lambda: (132, SHARED_KIB[sm] * 1024)


def work(everything):
    """Calls that each launch a kernel or a few, with a label."""
    from ganfuse.kernels import (
        augment_triton,
        conv_weight_triton,
        copy_triton,
        distance_triton,
        norm_backward_triton,
        norm_triton,
        products,
        thin_triton,
        update_triton,
    )
    from ganfuse.kernels.geometry import Conv
    from ganfuse.kernels.runtime import Runtime
    from ganfuse.kernels.tail import Form, Saved, made_up
    from ganfuse.kernels.update import scratch_state

    runtime = Runtime(torch.device("cpu"), torch.bfloat16)
    runtime.random = lambda *shape, dtype=None, std=1: torch.empty(
        shape, dtype=dtype or runtime.dtype
    )
    new, state, seen = runtime.random, scratch_state(runtime, "adam+ema", 64), set()

    def fresh(candidates, *family):
        for name, run in candidates.items():
            key = (
                family if everything else family[0],
                *re.findall(
                    r"thin|gate|tma|statistics|taps|merged|swapped|\d+x\d+\S*(?: w\d)?", name
                ),
            )
            size = re.search(r"(\d+)x(\d+)x", name)
            small = size and int(size[1]) * int(size[2]) < 64 * 64 and "taps" not in name
            if key not in seen and (everything or not small):
                seen.add(key)
                yield f"{family} {name}", run

    convs = [
        Conv(2, 128, 128, 64, 256, 4, 2, 1),
        Conv(1, 64, 64, 8, 64, 4, 2, 1),
        Conv(1, 31, 31, 512, 8, 4, 1, 1),
        Conv(1, 16, 16, 512, 512, 4, 2, 1),
        Conv(1, 4, 4, 512, 512, 4, 2, 1),
    ]
    for conv in convs:
        passes = [("up", conv.coarse, conv.fine), ("down", conv.fine, conv.coarse)]
        for which, source, shape in passes:
            form = Form(shape, shape[3], "leaky", int(shape[3] > 8), shifted=True, skips=True)
            candidates = products.forward_candidates(conv, which, form)
            for label, run in fresh(candidates, "forward", which, str(conv)):
                yield label, run, (new(*source), new(*conv.weights), made_up(runtime, form))
        logits = Form((*conv.coarse[:3], 1), conv.filters, "none", shifted=True, exact=True)
        for label, run in fresh(products.forward_candidates(conv, "down", logits), "logits"):
            if "taps" in label:
                yield label, run, (new(*conv.fine), new(*conv.weights), made_up(runtime, logits))
        for label, run in fresh(conv_weight_triton.candidates(conv), "weight", str(conv)):
            yield label, run, (new(*conv.fine), new(*conv.coarse), state)
    for filters in (64, 128) if everything else (128,):
        thin = Conv(1, 256, 256, 8, filters, 4, 2, 1)
        first = Form(thin.coarse, filters, "leaky", shifted=True, skips=True)
        last = Form((*thin.fine[:3], 3), 8, "tanh", shifted=True, exact=True)
        for which, source, form in (("down", thin.fine, first), ("up", thin.coarse, last)):
            for walk in thin_triton.walks(thin, which):
                operands = (new(*source), new(*thin.weights))
                yield f"{which} {walk}", walk.with_tail, (*operands, made_up(runtime, form))
                yield f"{which} {walk}", walk.parts, operands
        for walk in thin_triton.walks(thin, "weight"):
            yield f"weight {walk}", walk.weight, (new(*thin.fine), new(*thin.coarse), None)
    second = Conv(2, 128, 128, 64, 128, 4, 2, 1)
    tail = made_up(runtime, Form(second.fine, 64, "leaky", shifted=True, skips=True))
    for label, run in fresh(products.gated_candidates(second, "up"), "gated"):
        yield label, run, (new(*second.coarse), new(*second.weights), tail.skip[None], tail)
    for images, side in [(1, 4), (16, 16), (1, 32), (4, 128)]:
        shape, drops = (images, side, side, 128), 0.5 * (side < 32)
        form = Form(shape, 128, "leaky", 1, shifted=True, skips=True, dropout=drops)
        tail, parts = made_up(runtime, form), new(4, *shape, dtype=torch.float32)
        saved = Saved(new(*shape), new(images, 2, 128, dtype=torch.float32))
        for label, run in fresh(norm_triton.candidates(form), "tail"):
            yield label, run, (parts, tail)
        for label, run in fresh(norm_backward_triton.candidates(form), "tail backward"):
            yield label, run, (parts, new(1, *shape), saved, tail, runtime.dtype)
    yield "update", update_triton.update, (torch.empty(40, 64), state)
    image = torch.empty(1, 8, 8, 3).permute(0, 3, 1, 2)
    yield "distance", distance_triton.mean, (image, image, 1)
    yield "distance gradient", distance_triton.gradient, (image, image, 1, torch.ones(()), image)
    yield "augment", augment_triton.augment, (image, torch.empty(1, 7), True, False)
    yield "pack", copy_triton.pack, ([image, image], new(1, 8, 8, 8))
    pixels, windows = new(64, 3, dtype=torch.uint8), new(1, 3, dtype=torch.int64)
    yield "crop", copy_triton.crop, (pixels, windows, (8, 8), torch.empty(3), torch.empty(3))


def resources(kernel):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    ptx = kernel.asm["ptx"]
    return {
        "kernel": kernel.name,
        "registers": int(re.search(r"REG:(\d+)", usage)[1]),
        "spilled": int(re.search(r"STACK:(\d+)", usage)[1]),
        "shared": kernel.metadata.shared,
        "wgmma": "wgmma.mma_async" in ptx,
        "wide copies": len(re.findall(r"cp\.async\.(?:cg\.shared.*0x10|bulk\.tensor)", ptx)),
        "narrow accesses": len(re.findall(r"(?:ld|st)\.global(?:\.L1::\w+)?\.b16", ptx)),
    }


def main(sm, everything):
    aim_at(sm)
    compiled, seen = [], set()
    launch._compiling.set(compiled)
    for label, run, arguments in work(everything):
        run(*arguments)
        for kernel in compiled:
            if kernel.hash not in seen:
                seen.add(kernel.hash)
                print(json.dumps({"label": label} | resources(kernel)), flush=True)
        compiled.clear()


if __name__ == "__main__":
    main(int(sys.argv[1]), "all" in sys.argv)
