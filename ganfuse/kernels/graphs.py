"""Capture work in a CUDA graph."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def capturing(beside: torch.cuda.CUDAGraph | None = None) -> Iterator[torch.cuda.CUDAGraph]:
    """Capture on the current stream, which must not be the default one.

    The graph shares its memory with `beside`, so the two must never run at once.
    """
    graph, collects = torch.cuda.CUDAGraph(), gc.isenabled()
    # Collecting some other graph in the middle of a capture would end the capture.
    gc.disable()
    try:
        graph.capture_begin(None if beside is None else beside.pool(), "thread_local")
        try:
            yield graph
        finally:
            graph.capture_end()
    finally:
        if collects:
            gc.enable()
