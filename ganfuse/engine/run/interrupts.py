"""Holding back Ctrl-C, SIGTERM and a closing terminal until the run is saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

SIGNALS = [number for number in signal.Signals if number.name in ("SIGHUP", "SIGINT", "SIGTERM")]


def stopping() -> list[signal.Signals]:
    """The signals that stop a run. Under nohup a closing terminal does not."""
    return [n for n in SIGNALS if n.name != "SIGHUP" or signal.getsignal(n) != signal.SIG_IGN]


@contextmanager
def restored() -> Iterator[None]:
    """Put the handlers back afterwards, whatever the block installs."""
    before = {number: signal.getsignal(number) for number in SIGNALS}
    try:
        yield
    finally:
        if _may_handle():
            for number, handler in before.items():
                signal.signal(number, handler or signal.SIG_DFL)


@contextmanager
def deferred() -> Iterator[set[int]]:
    """Yield the set of signals that have come. The caller raises them again when it is ready."""
    caught: set[int] = set()
    with restored():
        if _may_handle():
            for number in stopping():
                signal.signal(number, lambda number, _: caught.add(number))
        yield caught


def _may_handle() -> bool:
    return threading.current_thread() is threading.main_thread()
