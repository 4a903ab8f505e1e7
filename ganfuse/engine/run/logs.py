"""A run's numbers: metrics.jsonl, speed.jsonl and TensorBoard's events.

metrics.jsonl holds nothing that depends on the clock, so a resumed run writes the same bytes.
"""

import json
import math
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ganfuse.engine.run.folder import EVENTS, METRICS, SPEED
from ganfuse.files import atomic, writing


class Logs:
    """The logs of a run that goes on from `step`. What was logged after that is dropped."""

    def __init__(self, folder: Path, step: int) -> None:
        self._folder = folder
        self._events = folder / f"{EVENTS}.{time.time_ns() // 1000}.ganfuse"
        for name in (METRICS, SPEED):
            kept = [row for row in read_rows(folder / name) if row["step"] <= step]
            with atomic(folder / name) as partial:
                partial.write_text("".join(map(_line, kept)), encoding="utf-8")
        self._event(file_version="brain.Event:2")
        # This tells TensorBoard to forget the steps from here on in earlier files.
        self._event(step=step + 1, session_log={"status": "START"})

    def add(self, step: int, numbers: Mapping[str, float], file: str = METRICS) -> None:
        """Log numbers. Those that JSON cannot hold are left out."""
        finite = {name: float(x) for name, x in numbers.items() if math.isfinite(x)}
        path = self._folder / file
        with writing(path), path.open("a", encoding="utf-8") as lines:
            lines.write(_line({"step": step, **finite}))
        values = [{"tag": name, "simple_value": x} for name, x in finite.items()]
        self._event(step=step, summary={"value": values})

    def _event(self, **fields: Any) -> None:
        # torch's SummaryWriter takes a second to import, and more where TensorFlow is installed.
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        with writing(self._events), self._events.open("ab") as file:
            RecordWriter(file).write(Event(wall_time=time.time(), **fields).SerializeToString())


def read_rows(path: Path) -> list[dict[str, Any]]:
    """A log's objects, without any line that a crash cut short."""
    rows = []
    for line in path.read_bytes().splitlines() if path.exists() else ():
        try:
            rows.append(json.loads(line))
        except ValueError:
            continue
    return rows


def last_scores(folder: Path) -> dict[str, float]:
    """The scores of the newest validation."""
    for row in reversed(read_rows(folder / METRICS)):
        if scores := {name[4:]: x for name, x in row.items() if name.startswith("val_")}:
            return scores
    return {}


def _line(row: Mapping[str, Any]) -> str:
    return json.dumps(row) + "\n"
