"""RUN/report.html: curves, speed, kernels, settings, and validation pictures over time.

The page is its own store: a resumed run reads the earlier pictures back out of it.
"""

import hashlib
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ganfuse.engine.report.embed import data_uri, extract, fill
from ganfuse.engine.report.sheet import fit
from ganfuse.engine.run.folder import METRICS, SPEED
from ganfuse.engine.run.logs import read_rows
from ganfuse.files import atomic

if TYPE_CHECKING:
    from ganfuse.engine.task import Validation

FORMAT = 1
# These three bound the page's size, however long the run and however large the images.
MOST_FRAMES = 24
MOST_POINTS = 400
LONGEST_SIDE = 512
# JPEG would blur the few pixels of a smaller picture.
LOSSLESS_PIXELS = 64 * 64


class Report:
    """The report of the run in `folder`, which is about to continue from `step`."""

    def __init__(self, folder: Path, step: int = 0) -> None:
        self.path = Path(folder) / "report.html"
        self.frames: list[dict[str, Any]] = []
        # By digest, so that inputs and targets are stored once for all frames.
        self.pictures: dict[str, str] = {}
        # Earlier pictures are a convenience: a missing or damaged page never stops a run.
        with suppress(OSError, ValueError):
            earlier = extract(self.path.read_text(encoding="utf-8"))
            self.frames = [frame for frame in earlier["frames"] if frame["step"] <= step]
            self.pictures = earlier["pictures"]

    def add(self, step: int, validation: "Validation") -> None:
        """Keep a validation's pictures, scores and warnings."""
        self.frames = [frame for frame in self.frames if frame["step"] < step]
        self.frames.append(
            {
                "step": step,
                "rows": [[self._store(picture) for picture in row] for row in validation.pictures],
                "columns": list(validation.columns),
                "captions": list(validation.captions),
                "scores": {name: x for name, x in validation.scores.items() if math.isfinite(x)},
                "warnings": list(validation.warnings),
            }
        )

    def write(
        self,
        *,
        title: str,
        total_steps: int,
        best_step: int | None = None,
        settings: Mapping[str, Any] | None = None,
        notes: Sequence[str] = (),
        layers: Sequence[Mapping[str, Any]] = (),
    ) -> None:
        """Rewrite the page. Its curves are the numbers in the run's logs."""
        self._thin(best_step)
        curves, step = read_curves(self.path.parent)
        data = {
            "format": FORMAT,
            "title": title,
            "step": max([step] + [frame["step"] for frame in self.frames]),
            "total_steps": total_steps,
            "best_step": best_step,
            "curves": curves,
            "frames": self.frames,
            "pictures": self.pictures,
            "settings": _cells(settings or {}),
            "notes": list(notes),
            "layers": [_cells(layer) for layer in layers],
        }
        with atomic(self.path) as temporary:
            temporary.write_text(fill(__package__, "report.html", data), encoding="utf-8")

    def _store(self, picture: np.ndarray) -> str:
        picture = fit(picture, LONGEST_SIDE)
        key = hashlib.sha1(picture.tobytes() + bytes(str(picture.shape), "ascii")).hexdigest()[:16]
        if key not in self.pictures:
            self.pictures[key] = data_uri(picture, math.prod(picture.shape[:2]) <= LOSSLESS_PIXELS)
        return key

    def _thin(self, best_step: int | None) -> None:
        """Drop the frames that leave the smallest gaps, but never the first, last or best."""
        while len(self.frames) > MOST_FRAMES:
            steps = [frame["step"] for frame in self.frames]
            inner = [place for place in range(1, len(steps) - 1) if steps[place] != best_step]
            del self.frames[min(inner, key=lambda place: steps[place + 1] - steps[place - 1])]
        used = {key for frame in self.frames for row in frame["rows"] for key in row}
        self.pictures = {key: uri for key, uri in self.pictures.items() if key in used}


def read_curves(folder: Path) -> tuple[dict[str, list[list[float]]], int]:
    """Each logged number's [step, value] points, MOST_POINTS at most, and the last step."""
    points = defaultdict(list)
    rows = read_rows(folder / METRICS) + read_rows(folder / SPEED)
    for row in rows:
        for name, value in row.items():
            if name != "step" and type(value) in (int, float):
                points[name].append((row["step"], value))
    curves = {name: _averaged(np.array(curve, float)) for name, curve in points.items()}
    return curves, max((row["step"] for row in rows), default=0)


def _averaged(points: np.ndarray) -> list[list[float]]:
    starts = np.arange(0, len(points), math.ceil(len(points) / MOST_POINTS))
    return (np.add.reduceat(points, starts) / np.diff(starts, append=len(points))[:, None]).tolist()


def _cells(row: Mapping[str, Any]) -> dict[str, str]:
    given = {name: x for name, x in row.items() if x not in (None, [], ())}
    return {name: f"{x:.6g}" if isinstance(x, float) else str(x) for name, x in given.items()}
