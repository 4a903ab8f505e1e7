"""A tiny pix2pix problem, and ways to compare what runs leave behind."""

import hashlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from safetensors.torch import load_file

import ganfuse
from ganfuse.engine.images import write_image

ROOT = Path(__file__).parents[2]
TINY = {"recipe": "tiny", "size": 16, "width": 4, "device": "cpu"}
STARTED = []
ENV = {**os.environ, "PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}


def make_pairs(folder, train=7, val=2, seed=0, side=16):
    """Side-by-side pairs whose target is the input's negative."""
    random = np.random.default_rng(seed)
    for split, count in {"train": train, "val": val}.items():
        for number in range(count):
            image = random.integers(0, 256, (side, side, 3), np.uint8)
            write_image(folder / split / f"{number}.png", np.hstack([image, 255 - image]))
    return folder


def train(data, out, **options):
    return ganfuse.train("pix2pix", data, out, **TINY | options)


def arguments(data, out, **options):
    """The command line that matches `train`."""
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in (TINY | options).items()]
    return ["train", "pix2pix", str(data), f"--out={out}", *flags]


def start(*words, env=None):
    """Start Python on these arguments, with both output streams in one pipe."""
    process = subprocess.Popen(
        [sys.executable, *map(str, words)],
        env=ENV | {"GANFUSE_CACHE": os.environ["GANFUSE_CACHE"]} | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    STARTED.append(process)
    return process


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, process.communicate()[0]
        time.sleep(0.02)


def checkpoints(run):
    return sorted(run.glob("checkpoint-*"))


def state(run):
    return load_file(checkpoints(run)[-1])


def metrics(run, name="metrics.jsonl"):
    return [json.loads(line) for line in (run / name).read_text().splitlines()]


def digests(run, names=None):
    files = [run / name for name in names] if names else run.iterdir()
    return {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def outcome(run):
    """The files that must not depend on interruptions."""
    models = [path.name for path in run.glob("*.safetensors") if "checkpoint" not in path.name]
    return digests(run, [*models, checkpoints(run)[-1].name, "metrics.jsonl", "preview.png"])
