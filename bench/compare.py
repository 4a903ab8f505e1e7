"""Time the engine beside both baselines in one process, and print a line of JSON for each case.

python -m bench.compare [CASE...] [--only engine,eager,tuned] [--lock FILE]

A case is a name from `cases.py`, or `predict`. Every contender's first results are checked before
it is timed. Processes that share a `--lock` take turns on the GPU.
"""

import argparse
import gc
import json
import statistics
import time
from collections.abc import Callable
from contextlib import nullcontext
from itertools import count
from typing import Any

import torch
from filelock import FileLock

from bench import baselines
from bench.cases import CASES, Setup, check_losses
from ganfuse.engine.inference import accelerate
from ganfuse.engine.step import Stepper
from ganfuse.kernels.choice import relative_error

Run = Callable[[int], torch.Tensor]


def milliseconds(run: Run, seconds: float = 0.12, rounds: int = 5) -> float:
    """The median time of one unit, over rounds of about `seconds`, on the host's clock."""

    def each(units: int) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        run(units)
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / units

    units = max(3, round(seconds / each(3)))
    return round(1000 * statistics.median(each(units) for _ in range(rounds)), 4)


def stepping(stepper: Stepper) -> Run:
    """Run a stepper on from where it stands."""
    steps = count()

    def run(length: int) -> torch.Tensor:
        first, *_ = (next(steps) for _ in range(length))
        return stepper.run(first, length)

    return run


def repeating(call: Callable[[], torch.Tensor]) -> Run:
    def run(times: int) -> torch.Tensor:
        for _ in range(times - 1):
            call()
        return call()

    return run


def compare_step(setup: Setup, contenders: list[str]) -> dict[str, Any]:
    """Milliseconds a step, and peak mebibytes from the nets' creation on, less the data's."""
    expected, result = setup.first_losses(), {}
    build = {
        "engine": lambda: stepping(setup.engine()),
        "eager": lambda: repeating(setup.eager().step),
        "tuned": lambda: repeating(setup.tuned().step),
    }
    if "engine" in contenders:
        # Tuning and cuDNN's search come first, so that their scratch memory counts for no one.
        setup.engine(capture=False).close()
    for name in contenders:
        gc.collect()
        before = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        run = build[name]()
        check_losses(torch.stack([run(1).clone() for _ in expected]), expected, name == "engine")
        result[f"{name} ms"] = milliseconds(run)
        result[f"{name} MiB"] = (torch.cuda.max_memory_allocated() - before) >> 20
        del run
    return result


def compare_predict(setup: Setup, contenders: list[str]) -> dict[str, Any]:
    """Milliseconds for one image that is already on the device."""
    image = torch.rand(1, 3, *setup.case.size, device=setup.device) * 2 - 1
    plain = setup.plain_nets()[0]
    fast = accelerate(setup.nets()[0].to(setup.device))
    build = {
        "engine": lambda: lambda: fast(image),
        "eager": lambda: baselines.eager_inference(plain, image),
        "tuned": lambda: baselines.tuned_inference(plain, image),
    }
    expected, result = build["eager"]()(), {}
    for name in contenders:
        call = build[name]()
        error = relative_error(call(), expected).item()
        assert error < 0.03, f"{name} differs from eager by {error}"
        result[f"{name} ms"] = milliseconds(repeating(call))
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["batch1", "batch16", "batch64", "predict"])
    parser.add_argument("--only", default="engine,eager,tuned")
    parser.add_argument("--lock")
    options = parser.parse_args()
    for name in options.cases:
        compare = compare_predict if name == "predict" else compare_step
        setup = Setup(CASES["batch1" if name == "predict" else name], "cuda")
        with FileLock(options.lock) if options.lock else nullcontext():
            result = compare(setup, options.only.split(","))
        print(
            json.dumps({"case": name, "device": torch.cuda.get_device_name()} | result), flush=True
        )


if __name__ == "__main__":
    main()
