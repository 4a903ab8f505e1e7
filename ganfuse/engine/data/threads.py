"""Decoding on every core. The decoders release the GIL, so threads are enough."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
MOST_BYTES = 2**29


def ranks_here() -> int:
    """How many processes of this run share the machine."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def workers(alone: bool = False) -> int:
    """This process's share of the machine's cores, or all of them if it works `alone`."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min(16, (cores or 1) // (1 if alone else ranks_here())))


def in_threads(
    work: Callable[[Item], Result],
    items: Iterable[Item],
    ahead: int = 0,
    alone: bool = False,
    cost: Callable[[Result], int] | None = None,
) -> Generator[Result, None, None]:
    """Like `map`. Only `ahead` items, or four for each thread, are under way at once.

    `cost` gives the bytes that a result took. Then only as many are under way as MOST_BYTES holds
    of the costliest so far.
    """
    most = max(ahead, 4 * workers(alone))
    ahead = 1 if cost else most
    pool = ThreadPoolExecutor(workers(alone), "ganfuse-data")
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            while len(pending) >= ahead:
                result = pending.popleft().result()
                if cost:
                    ahead = most = max(1, min(most, MOST_BYTES // cost(result)))
                yield result
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
