"""Run one training command again and again, ending each attempt with kill -9.

Attempts are forked, so that torch is imported once. Prints the step at which each was killed.
"""

import importlib
import json
import os
import random
import signal
import sys
import time
from pathlib import Path

from ganfuse.engine.run.logs import read_rows
from tests.run.helpers import train

LATE_IMPORTS = (
    "ganfuse.engine.run.launch",
    "ganfuse.engine.pix2pix.task",
    "tensorboard.summary.writer.record_writer",
    "torch.fx.experimental.symbolic_shapes",
)


def logged(run):
    rows = read_rows(run / "metrics.jsonl")
    return rows[-1]["step"] if rows else 0


def main(data, run, options, kills):
    for name in LATE_IMPORTS:
        importlib.import_module(name)
    chance = random.Random(0)
    for goal in sorted(chance.sample(range(1, options["steps"] * 3 // 4), kills)):
        if not (child := os.fork()):
            try:
                train(data, run, **options)
                signal.pause()
            finally:
                os._exit(1)
        while logged(run) < goal:
            assert os.waitpid(child, os.WNOHANG) == (0, 0), "an attempt failed by itself"
            time.sleep(0.002)
        # A third of the kills are aimed at a file that is being written.
        deadline = time.monotonic() + chance.uniform(0, 0.03)
        aimed = chance.random() < 1 / 3
        while time.monotonic() < deadline + aimed and not (aimed and any(run.glob(".partial-*"))):
            time.sleep(0.0005)
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        print(logged(run), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), json.loads(sys.argv[3]), int(sys.argv[4]))
