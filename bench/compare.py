"""Time the engine beside its baselines in one process, and print a line of JSON for each case.

python -m bench.compare [CASE...] [--only engine,eager,tuned] [--wait]

A case is a name from `cases.py`, `predict`, or `cgan-RECIPE`. Every contender's first results are
checked before it is timed. `--wait` builds the baselines, prints `ready`, and goes on when its
input closes, so that many processes can start together and then have the GPU in turn.
"""

import argparse
import gc
import json
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from filelock import FileLock

from bench import baselines, cgan_cases
from bench.cases import CASES, Setup, check_losses
from bench.cgan_plain import STEPS_PER_GRAPH
from bench.runs import Run, repeating, stepping
from ganfuse.cache import cache_dir
from ganfuse.engine.inference import accelerate
from ganfuse.kernels.choice import relative_error

CGAN_CASES = [f"cgan-{recipe}" for recipe in cgan_cases.RECIPE_NAMES]
NAMES = [*CASES, "predict", *CGAN_CASES]
# Each builds a contender, checks it, and gives its run.
Builders = dict[str, Callable[[], Run]]


def milliseconds(run: Run, unit: int = 1, seconds: float = 0.12, rounds: int = 5) -> float:
    """The median time of one step, over rounds of about `seconds`, on the host's clock."""

    def each(units: int) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        run(units * unit)
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / units

    units = max(3, round(seconds / each(3)))
    return round(1000 * statistics.median(each(units) for _ in range(rounds)) / unit, 4)


def searching_alone() -> FileLock:
    """cuDNN's search for eager's algorithms can take most of the free memory, for a moment."""
    return FileLock(cache_dir("bench") / "search.lock")


def step_builders(setup: Setup) -> Builders:
    with searching_alone():
        expected = setup.first_losses()

    def checked(run: Run, same_masks: bool = False) -> Run:
        check_losses(torch.stack([run(1).clone() for _ in expected]), expected, same_masks)
        return run

    def engine() -> Run:
        # Tuning comes first, so that its scratch memory does not count.
        setup.engine(capture=False).close()
        gc.collect()
        torch.cuda.reset_peak_memory_stats()
        return checked(stepping(setup.engine()), same_masks=True)

    return {
        "eager": lambda: checked(repeating(setup.eager().step)),
        "tuned": lambda: checked(repeating(setup.tuned().step)),
        "engine": engine,
    }


def predict_builders(setup: Setup) -> Builders:
    """For one image that is already on the device."""
    image = torch.rand(1, 3, *setup.case.size, device=setup.device) * 2 - 1
    plain = setup.plain_nets()[0]
    with searching_alone():
        expected = baselines.eager_inference(plain, image)()

    def checked(call: Callable[[], torch.Tensor]) -> Run:
        error = relative_error(call(), expected).item()
        assert error < 0.03, f"it differs from eager by {error}"
        return repeating(call)

    return {
        "eager": lambda: checked(baselines.eager_inference(plain, image)),
        "tuned": lambda: checked(baselines.tuned_inference(plain, image)),
        "engine": lambda: checked(partial(accelerate(setup.nets()[0].to(setup.device)), image)),
    }


def cgan_builders(setup: cgan_cases.Setup) -> Builders:
    tuned = {f"tuned-{way}": partial(setup.checked_tuned, way) for way in cgan_cases.UPDATES}
    return {"eager": setup.checked_eager, **tuned, "engine": setup.checked_engine}


def compare(case: str, only: tuple[str, ...], wait: bool) -> dict[str, Any]:
    """Milliseconds a step, and peak mebibytes from the nets' creation on, less the data's."""
    if case in CGAN_CASES:
        builders = cgan_builders(cgan_cases.Setup(case.removeprefix("cgan-"), "cuda"))
    elif case == "predict":
        builders = predict_builders(Setup(CASES["batch1"], "cuda"))
    else:
        builders = step_builders(Setup(CASES[case], "cuda"))
    runs, result = {}, {}
    for name in (name for name in builders if name.startswith(only)):
        if wait and name == "engine":
            print("ready", flush=True)
            sys.stdin.read()
        gc.collect()
        before = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        runs[name] = builders[name]()
        if case in CASES:
            result[f"{name} MiB"] = (torch.cuda.max_memory_allocated() - before) >> 20
    unit = STEPS_PER_GRAPH if case in CGAN_CASES else 1
    return {f"{name} ms": milliseconds(run, unit) for name, run in runs.items()} | result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["batch1", "batch16", "batch64", "predict"])
    parser.add_argument("--only", default="engine,eager,tuned")
    parser.add_argument("--wait", action="store_true")
    options = parser.parse_args()
    for case in options.cases:
        result = compare(case, tuple(options.only.split(",")), options.wait)
        about = {"case": case, "device": torch.cuda.get_device_name()}
        print(json.dumps(about | result), flush=True)


if __name__ == "__main__":
    main()
