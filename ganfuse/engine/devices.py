"""Turning `--device` into a device that exists, and working on it from other threads."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch

from ganfuse.errors import GanfuseError


def pick_device(name: str | torch.device = "auto") -> torch.device:
    """`auto` is a GPU if there is one. A GPU that is asked for and missing is an error."""
    text = str(name).strip().lower()
    if text == "cpu" or (text == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    found = re.fullmatch(r"auto|cuda(?::([0-9]+))?", text)
    if not found:
        raise GanfuseError(f"--device must be auto, cpu, cuda or cuda:N, not {name!r}.")
    if not torch.cuda.is_available():
        raise GanfuseError(
            f"{text} was asked for, and torch sees no NVIDIA GPU. Check nvidia-smi and that torch "
            "is a CUDA build, or use --device cpu."
        )
    index = int(found[1]) if found[1] else torch.cuda.current_device()
    if index >= torch.cuda.device_count():
        raise GanfuseError(
            f"{text} was asked for, and torch sees only {torch.cuda.device_count()} GPUs, "
            "counted from 0."
        )
    return torch.device("cuda", index)


@contextmanager
def on_stream(stream: torch.cuda.Stream | None) -> Iterator[None]:
    """Queue a helper thread's GPU work on `stream`. None stands for the CPU."""
    if stream is not None:
        # A new thread starts on GPU 0, and would take memory there.
        torch.cuda.set_device(stream.device)
    with nullcontext() if stream is None else torch.cuda.stream(stream):
        yield
