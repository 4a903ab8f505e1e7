"""Print one replay of a case's step, a line for each kernel: start, length, stream, grid and name.

python -m bench.timeline CASE
"""

import json
import sys
import tempfile

import torch
from torch.profiler import ProfilerActivity, profile

from bench.cases import CASES, Setup
from ganfuse.engine.step import Stepper


def timeline(stepper: Stepper) -> list[str]:
    """In microseconds. A kernel that starts early includes its wait for the one before."""
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        stepper.run(0, 4)
        torch.cuda.synchronize()
    with tempfile.NamedTemporaryFile("r", suffix=".json") as file:
        profiler.export_chrome_trace(file.name)
        with open(file.name) as trace:
            events = [e for e in json.load(trace)["traceEvents"] if e.get("cat") == "kernel"]
    events.sort(key=lambda event: event["ts"])
    replays: dict[int, list[dict]] = {}
    for event in events:
        replays.setdefault(event["args"]["correlation"], []).append(event)
    replay = [kernels for kernels in replays.values() if len(kernels) > 10][-2]
    return [
        f"{e['ts'] - replay[0]['ts']:7.1f} {e['dur']:6.1f} {e['args']['stream']:3} "
        f"{'x'.join(map(str, e['args']['grid'][:2])):9} {e['name'].removeprefix('void ')[:70]}"
        for e in replay
    ]


if __name__ == "__main__":
    print("\n".join(timeline(Setup(CASES[sys.argv[1]], "cuda").engine())))
