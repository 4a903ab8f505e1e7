"""The progress bar, and the lines that stand in for it in a log file."""

import logging
import time
from collections import deque
from collections.abc import Mapping
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

log = logging.getLogger("ganfuse")

SECONDS_BETWEEN_LINES = 30


class Display:
    """Shows the step, images a second, the time left and the losses."""

    def __init__(self, step: int, total: int, batch_size: int, bar: bool) -> None:
        self._total, self._batch_size = total, batch_size
        self._recent = deque([(time.monotonic(), step)], maxlen=100)
        self._last_line = time.monotonic()
        console = Console()
        self._bar = Progress(
            BarColumn(),
            TextColumn("{task.description}", markup=False),
            console=console,
            refresh_per_second=2,
            transient=True,
        )
        self._live = bar and (console.is_terminal or console.is_jupyter)
        self._task = self._bar.add_task("", total=total, completed=step)

    def __enter__(self) -> "Display":
        if self._live:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._bar.stop()

    def update(self, step: int, losses: Mapping[str, float]) -> None:
        """Note that `step` steps are done."""
        now = time.monotonic()
        then, earlier = self._recent[0]
        self._recent.append((now, step))
        if not self._live and now - self._last_line < SECONDS_BETWEEN_LINES:
            return
        pace = (step - earlier) / max(now - then, 1e-9)
        left = timedelta(seconds=round((self._total - step) / pace))
        text = f"step {step}/{self._total}, {rate(pace * self._batch_size)}, {left} left"
        text += "".join(f", {name} {value:.3f}" for name, value in losses.items())
        if self._live:
            self._bar.update(self._task, completed=step, description=text)
        else:
            self._last_line = now
            log.info("%s", text)


def rate(images_per_second: float) -> str:
    """A speed in words."""
    return f"{images_per_second:,.{0 if images_per_second >= 100 else 1}f} images/s"
