"""The page of a real-or-fake study, and its key.

A trial's two images are halves of one PNG, so neither has a name, a size or an encoding of its
own. The page knows the answers of the practice trials only; the rest are in the key.
"""

import json
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from ganfuse.engine.report.embed import data_uri, fill
from ganfuse.engine.report.sheet import fit
from ganfuse.engine.study.score import FORMAT
from ganfuse.errors import GanfuseError
from ganfuse.files import atomic

PRACTICE, TRIALS = 10, 40
SHOWN_MILLISECONDS = 1000
LONGEST_SIDE = 512

# A name, and the generated and the real picture of one input, H×W×3 uint8.
Example = tuple[str, np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Study:
    """The page for participants, and the key that stays with whoever runs the study."""

    page: Path
    key: Path


def write_study(
    examples: Iterable[Example],
    out: Path,
    chance: np.random.Generator,
    *,
    practice: int = PRACTICE,
    trials: int = TRIALS,
    same_input: bool = False,
) -> Study:
    """Write OUT and its key. `examples` come in random order, and only those needed are read."""
    study = Study(out, out.with_suffix(".key.json"))
    if out.suffix.lower() != ".html":
        raise GanfuseError(f"--out {out} must name an .html file.")
    if study.key.exists():
        raise GanfuseError(
            f"{study.key} exists, and answers already given cannot be scored without it. "
            "Choose another --out, or delete it."
        )
    if trials < 2 or practice < 0:
        raise GanfuseError("A study needs --trials 2 or more, and --practice 0 or more.")
    needed = practice + trials
    pool = [
        (name, fit(fake, LONGEST_SIDE), fit(real, LONGEST_SIDE))
        for name, fake, real in islice(examples, needed if same_input else 2 * needed)
    ]
    if len(pool) < needed:
        raise GanfuseError(
            f"A study of {practice} practice and {trials} scored trials needs {needed} pairs that "
            f"the model has not seen, and there are {len(pool)}. Lower --trials and --practice."
        )

    # Practice gives feedback, so its images never come back in a scored trial.
    cut = len(pool) * practice // needed
    rehearsed = _trials(pool[:cut], practice, same_input, chance)
    scored = _trials(pool[cut:], trials, same_input, chance)
    identity = secrets.token_hex(8)
    page = {
        "format": FORMAT,
        "study": identity,
        "milliseconds": SHOWN_MILLISECONDS,
        "practice": [{"picture": picture, "fake": key["fake"]} for picture, key in rehearsed],
        "trials": [picture for picture, _ in scored],
    }
    key = {"format": FORMAT, "study": identity, "trials": [key for _, key in scored]}
    with atomic(study.key) as key_file, atomic(study.page) as page_file:
        page_file.write_text(fill(__package__, "study.html", page), encoding="utf-8")
        key_file.write_text(json.dumps(key, indent=1), encoding="utf-8")
    return study


def _trials(
    pool: list[Example], count: int, same_input: bool, chance: np.random.Generator
) -> list[tuple[str, dict[str, int | str]]]:
    """Each trial's picture and its entry in the key. `fake` is 0 for the left half, 1 the right."""
    # With images to spare, no scene shows twice. Otherwise it shows once real and once fake.
    shift = 0 if same_input else count if len(pool) > count else 1
    made = []
    for place in range(count):
        fake_name, fake, _ = pool[place]
        real_name, _, real = pool[(place + shift) % len(pool)]
        side = int(chance.integers(2))
        halves = _equally_large([real, fake] if side else [fake, real])
        key: dict[str, int | str] = {"fake": side, "generated": fake_name, "real": real_name}
        made.append((data_uri(cv2.hconcat(halves), lossless=True), key))
    return made


def _equally_large(pictures: list[np.ndarray]) -> list[np.ndarray]:
    """Central crops: resizing one of the two would soften it, and so mark it."""
    height, width = np.min([picture.shape[:2] for picture in pictures], axis=0)
    corners = [(np.subtract(picture.shape[:2], (height, width)) // 2) for picture in pictures]
    return [
        picture[top : top + height, left : left + width]
        for picture, (top, left) in zip(pictures, corners, strict=True)
    ]
