"""Showing the package's log messages as plain text, which programs ask for and the API does not."""

import logging
import sys
from contextlib import suppress


class _Plain(logging.Handler):
    def __init__(self, stdout: bool) -> None:
        super().__init__()
        self.stdout = stdout

    def emit(self, record: logging.LogRecord) -> None:
        news = record.levelno <= logging.INFO
        text = record.getMessage() if news else f"{record.levelname.lower()}: {record.getMessage()}"
        # The streams are looked up each time, because a progress bar replaces them while it shows.
        stream = sys.stdout if news and self.stdout else sys.stderr
        encoding = stream.encoding or "utf-8"
        # Ctrl-C ends `tee` too, and a run must still be saved with nobody left to read.
        with suppress(OSError):
            print(
                text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True
            )


def show_messages(*, stdout: bool = False) -> None:
    """Print warnings on standard error, and news there too unless it is the program's output."""
    log = logging.getLogger("ganfuse")
    log.handlers = [_Plain(stdout)]
    log.setLevel(logging.INFO)
