"""Time the whole `ganfuse train` command against the bare step of the same run.

    python -m bench.whole_run pix2pix DATA --seconds 20 100 --set input_side=right

The bare step is timed first, which also warms the caches. Each command then gets as many steps as
the bare step would take in the given time, and its default validation, report and checkpoints.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from ganfuse.cli import options
from ganfuse.engine import kinds
from ganfuse.engine.devices import pick_device
from ganfuse.engine.run.config import resolve
from ganfuse.engine.step import Stepper

SUMMARY = re.compile(r"first step after (\S+) s; \d+ steps in (\S+) s, .* and save (\S+) s")


def seconds_a_step(stepper: Stepper, seconds: float = 2.0) -> float:
    """Double the number of steps until they take half of `seconds` or more."""
    step, count = 0, stepper.task.steps_per_graph
    while True:
        began = time.perf_counter()
        losses = stepper.run(step, count).cpu()
        elapsed = time.perf_counter() - began
        assert losses.isfinite().all(), "the step diverged"
        if step and elapsed >= seconds / 2:
            return elapsed / count
        step, count = step + count, 2 * count


def bare_step(args: argparse.Namespace) -> float:
    """Seconds for a step with nothing else to do."""
    device = pick_device(args.device)
    given = options.settings(args.set, steps=args.bare_steps)
    settings = resolve(args.kind, args.recipe, options=given)[1]
    task = kinds.part(args.kind, "task").build_task(args.data, settings, device)
    stepper = Stepper(task, settings, device)
    stepper.start()
    seconds = seconds_a_step(stepper)
    stepper.close()
    return seconds


def whole_command(args: argparse.Namespace, steps: int, run: Path) -> dict[str, float]:
    """The command's own account of its time, and the wall clock's."""
    command = [sys.executable, "-m", "ganfuse", "train", args.kind, str(args.data), f"--out={run}"]
    command += [f"--steps={steps}", f"--device={args.device}", *(f"--set={x}" for x in args.set)]
    command += [f"--recipe={args.recipe}"] if args.recipe else []
    began = time.perf_counter()
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    wall = time.perf_counter() - began
    print(output)
    first, training, saving = map(float, SUMMARY.findall(output)[0])
    return {"first step": first, "training": training, "saving": saving, "wall": wall}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=kinds.KINDS)
    parser.add_argument("data", type=Path)
    parser.add_argument("--recipe")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--seconds", type=float, nargs="+", default=[20, 100])
    parser.add_argument("--bare-steps", type=int, default=80_000, help="the bare run's length")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the runs")
    args = parser.parse_args()

    step = bare_step(args)
    torch.cuda.empty_cache()
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for seconds in args.seconds:
            steps = max(1, round(seconds / step))
            times = whole_command(args, steps, (args.keep or Path(scratch)) / f"{seconds:g}s")
            shares = {
                "share while training": steps * step / times["training"],
                "share with saving": steps * step / (times["training"] + times["saving"]),
                "share of wall": steps * step / times["wall"],
            }
            rows.append({"bare ms": 1000 * step, "steps": steps, **times, **shares})
    for row in rows:
        print(json.dumps({name: round(value, 3) for name, value in row.items()}))


if __name__ == "__main__":
    main()
