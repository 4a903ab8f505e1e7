"""A checkpoint: all the state of a run at one step, with a checksum.

Data order, jitter, noise and the schedule derive from the seed and the step, so they need no room.
"""

import json
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ganfuse.engine import tensorfile
from ganfuse.engine.devices import on_stream


@dataclass(frozen=True)
class Checkpoint:
    """`notes` is JSON: the step, the loss sums not yet logged, and the kernels chosen."""

    notes: dict[str, Any]
    state: dict[str, Tensor]


def write(path: Path, checkpoint: Checkpoint, stream: torch.cuda.Stream | None) -> None:
    """Write straight to `path`, which the caller takes from `files.atomic`."""

    def to_host(tensor: Tensor) -> Tensor:
        with on_stream(stream):
            return tensor.cpu().contiguous()

    # Most of a copy's time goes to page faults in the new host memory, and threads share that.
    with ThreadPoolExecutor(4) as pool:
        copies = pool.map(to_host, checkpoint.state.values())
        state = dict(zip(checkpoint.state, copies, strict=True))
    header = {"checkpoint": checkpoint.notes, "crc32": _checksum(checkpoint.notes, state)}
    tensorfile.write(path, header, state)


def read(path: Path) -> Checkpoint:
    """Read and verify a checkpoint."""
    header, state = tensorfile.read_header(path), tensorfile.read_tensors(path)
    notes = header.get("checkpoint")
    if notes is None or header.get("crc32") != _checksum(notes, state):
        raise tensorfile.DamagedFileError(f"{path} is damaged: its checksum does not match.")
    return Checkpoint(notes, state)


def _checksum(notes: dict[str, Any], state: dict[str, Tensor]) -> int:
    def describe(name: str) -> list[Any]:
        tensor = state[name]
        content = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data)
        return [name, str(tensor.dtype), list(tensor.shape), content]

    with ThreadPoolExecutor(8) as pool:
        tensors = list(pool.map(describe, sorted(state)))
    return zlib.crc32(json.dumps([notes, tensors]).encode())
