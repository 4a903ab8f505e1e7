"""Time a short piece of work as it would run inside a step."""

import time
from collections.abc import Callable

import torch

from ganfuse.kernels.graphs import capturing

# How many calls one GPU measurement makes. Trials rotate their weights over the calls, because
# in a real step a layer's weights come from memory and not from the cache.
TURNS = 6


class Timer:
    """Calling it with `work(turn)` gives the microseconds of one call."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, work: Callable[[int], object]) -> float:
        return self._replay(work) if self.device.type == "cuda" else self._repeat(work)

    def _repeat(self, work: Callable[[int], object]) -> float:
        times: list[float] = []
        while len(times) < 2 or (len(times) < TURNS and sum(times) < 0.03):
            start = time.perf_counter()
            work(len(times))
            times.append(time.perf_counter() - start)
        return min(times) * 1e6

    def _replay(self, work: Callable[[int], object]) -> float:
        # Sharing the previous graph's memory saves allocating it for each measurement.
        with capturing(self._graph) as graph:
            for turn in range(TURNS):
                work(turn)
        self._graph = graph
        marks = [torch.cuda.Event(enable_timing=True) for _ in range(4)]
        for mark in marks:
            graph.replay()
            mark.record()
        marks[-1].synchronize()
        return min(marks[i].elapsed_time(marks[i + 1]) for i in range(3)) * 1e3 / TURNS
