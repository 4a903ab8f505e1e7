"""The share of trials in which participants took the generated image for the real one."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from ganfuse.errors import GanfuseError

FORMAT = 1
RESAMPLES = 10_000


def score_study(key: str | Path, answers: str | Path | Iterable[str | Path]) -> dict[str, Any]:
    """Score participants' saved answers, given as files or folders of them, against the key."""
    key = Path(key)
    truth = _read(key, "trials", "a study's key (the .key.json that `study make` wrote)")
    fake = [trial["fake"] for trial in truth["trials"]]
    picks: dict[str, list[int]] = {}
    notes = []
    for path in _files(answers, key):
        saved = _read(path, "picked", "a participant's saved answers")
        picked, who = saved["picked"], str(saved.get("participant"))
        if saved["study"] != truth["study"]:
            raise GanfuseError(f"{path} answers another study than that of {key}.")
        if len(picked) != len(fake) or any(pick not in (0, 1) for pick in picked):
            raise GanfuseError(f"{path} does not hold an answer to each of {len(fake)} trials.")
        if picks.get(who, picked) != picked:
            raise GanfuseError(f"{path} differs from another file of participant {who}.")
        if who in picks:
            notes.append(f"{path.name} repeats another file, and counts once.")
        picks[who] = picked
    if not picks:
        raise GanfuseError("No answers were found. Give the .json files that participants saved.")

    fooled = np.array([picks[who] for who in sorted(picks)]) != fake
    low, high = bootstrap_interval(fooled)
    if low == high:
        notes.append("All answers agree, so the bootstrap has no spread to give an interval from.")
    if len(picks) == 1:
        notes.append("With one participant the interval says nothing about other people.")
    return {
        "fooling_rate": float(fooled.mean()),
        "interval_95": [low, high],
        "participants": len(picks),
        "trials": fooled.size,
        "notes": notes,
    }


def bootstrap_interval(fooled: np.ndarray) -> tuple[float, float]:
    """The 95% interval of the mean of a participants × trials table.

    Everyone sees the same images, so both people and images are drawn again.
    """
    chance = np.random.default_rng(0)
    people, images = (chance.multinomial(n, np.full(n, 1 / n), RESAMPLES) for n in fooled.shape)
    rates = (people @ fooled.astype(float) * images).sum(1) / fooled.size
    low, high = np.quantile(rates, [0.025, 0.975]).tolist()
    return low, high


def _files(answers: str | Path | Iterable[str | Path], key: Path) -> Iterable[Path]:
    for given in map(Path, [answers] if isinstance(answers, str | Path) else answers):
        found = sorted(given.glob("[!.]*.[jJ][sS][oO][nN]")) if given.is_dir() else [given]
        yield from (path for path in found if path.resolve() != key.resolve())


def _read(path: Path, field: str, what: str) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise GanfuseError(f"{path} cannot be read: {error.strerror}.") from error
    except ValueError:
        content = None
    if not (isinstance(content, dict) and "study" in content and type(content.get(field)) is list):
        raise GanfuseError(f"{path} is not {what}.")
    if content.get("format") != FORMAT:
        raise GanfuseError(f"{path} comes from a newer ganfuse. Upgrade to read it.")
    return content
