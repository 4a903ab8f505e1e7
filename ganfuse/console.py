"""Showing the package's log messages as plain text, which programs ask for and the API does not."""

import logging
import sys


class _Plain(logging.Handler):
    def __init__(self, stdout: bool) -> None:
        super().__init__()
        self.stdout = stdout

    def emit(self, record: logging.LogRecord) -> None:
        # The streams are looked up each time, because a progress bar replaces them while it shows.
        if record.levelno > logging.INFO:
            print(f"{record.levelname.lower()}: {record.getMessage()}", file=sys.stderr, flush=True)
        else:
            print(record.getMessage(), file=sys.stdout if self.stdout else sys.stderr, flush=True)


def show_messages(*, stdout: bool = False) -> None:
    """Print warnings on standard error, and news there too unless it is the program's output."""
    log = logging.getLogger("ganfuse")
    log.handlers = [_Plain(stdout)]
    log.setLevel(logging.INFO)
