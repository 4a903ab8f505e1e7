"""Compile the maxout, loss and noise kernels for a GPU that is not here: a line of JSON for each.

python -m tests.cgan.ahead_of_time SM [all]

Without `all` it takes the largest tile of each pass only.
"""

import json
import sys

import torch

from ganfuse.kernels import launch
from tests.kernels.ahead_of_time import aim_at, resources


def work(everything):
    from ganfuse.kernels import maxout_triton, noise_triton, verdict_triton
    from ganfuse.kernels.maxout_layer import Masks, MaxoutSpec
    from ganfuse.kernels.maxout_passes import rows_of
    from ganfuse.kernels.runtime import Runtime
    from ganfuse.kernels.update import scratch_state
    from ganfuse.kernels.verdict import Verdict

    runtime = Runtime(torch.device("cpu"), torch.bfloat16, triton=True)
    keys, state = torch.arange(100), scratch_state(runtime, "adam+ema", 64)
    layers = [(200, MaxoutSpec(784, 240, 5, dropout=0.5))]
    if everything:
        layers += [
            (100, MaxoutSpec(1200, 784, activation="sigmoid")),
            (200, MaxoutSpec(290, 240, 4, dropout=0.5)),
            (200, MaxoutSpec(10, 50, 5, dropout=0.5)),
            (200, MaxoutSpec(240, 1)),
            (1000, MaxoutSpec(512, 512, activation="leaky", dropout=0.4)),
            (1000, MaxoutSpec(512, 100, 11)),
        ]
    for rows, spec in layers:
        x, masks = rows_of(runtime, rows, spec.inputs), Masks(keys, 300, spec.dropout)
        y = rows_of(runtime, rows, spec.units, torch.float32 if spec.smooth else None)
        saved = rows_of(runtime, rows, spec.units, spec.saved_dtype(runtime.dtype))
        for name, arguments in {
            "forward": (x, state.low, state.master, masks, y, saved),
            "data_gradient": (y, saved, state.low, masks, x),
            "weight_gradient": (y, saved, x, state, state),
        }.items():
            offered = list(maxout_triton.candidates(name, spec, rows).items())
            for label, run in offered if everything else offered[-1:]:
                yield f"{spec.inputs}x{spec.units}x{spec.pieces} {label}", run, (spec, *arguments)
    out = rows_of(runtime, 200, 784)
    yield "floats", maxout_triton.stage, ([torch.empty(100, 784)] * 2, Masks(keys, 1, 0.2), out)
    yield "indices", maxout_triton.stage, ([keys], Masks(), out[:100, :10])
    yield "noise", noise_triton.noise, (keys, 100, 100, "normal")
    rule = Verdict("cross-entropy", "discriminator", 1.0)
    yield "classes", verdict_triton.loss, (rule, torch.empty(200, 21), [keys, keys])
    if everything:
        for kind in ("hinge", "least-squares", "cross-entropy"):
            for player in ("generator", "discriminator"):
                yield (
                    kind,
                    verdict_triton.loss,
                    (Verdict(kind, player), torch.empty(100, 1), [keys]),
                )


if __name__ == "__main__":
    aim_at(int(sys.argv[1]))
    compiled = []
    launch._compiling.set(compiled)
    for label, run, arguments in work("all" in sys.argv):
        run(*arguments)
        print(json.dumps({"label": label} | resources(compiled.pop())), flush=True)
