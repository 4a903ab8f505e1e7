"""Judging a model of any kind, from any file that it can be opened from."""

import csv
import inspect
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ganfuse.engine import kinds
from ganfuse.engine.data.examples import Example
from ganfuse.engine.data.sides import sides
from ganfuse.engine.pix2pix.evaluation import Model
from ganfuse.engine.pix2pix.scale import at_model_scale
from ganfuse.engine.pix2pix.unseen import find_unseen
from ganfuse.engine.study.make import PRACTICE, TRIALS, Study, write_study
from ganfuse.errors import GanfuseError
from ganfuse.export.models import ModelLike, OpenModel, open_model
from ganfuse.export.translation import Translation
from ganfuse.files import atomic, writing

PathLike = str | os.PathLike[str]


def evaluate(
    model: ModelLike,
    data: Any,
    *,
    device: str = "auto",
    per_image: PathLike | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Score MODEL on DATA, a folder or arrays, and return plain numbers, strings and lists.

    `options` belong to the model's kind; docs/evaluation.md lists them. The result's "images"
    holds each image's scores, worst first, and `per_image` writes them to a .csv or .tsv file.
    """
    table = _table_path(Path(per_image)) if per_image else None
    opened = open_model(model, device)
    kind = opened.card["kind"]
    score = kinds.part(kind, "evaluation").evaluate
    accepted = inspect.signature(score).parameters
    options = {name: value for name, value in options.items() if value is not None}
    if unknown := [f"--{name.replace('_', '-')}" for name in options if name not in accepted]:
        raise GanfuseError(
            f"{opened.path} is a {kind} model, which takes no {' or '.join(unknown)}."
        )
    if "segmenter" in options:
        options["segmenter"] = _translating(open_model(options["segmenter"], device))
    if "device" in accepted:
        options["device"] = device
    result = {
        "kind": kind,
        **score(_translating(opened) if kind == "pix2pix" else opened, data, **options),
    }
    if kind == "pix2pix" and _needs_seed(opened):
        result["notes"].append("This file was exported with --noise, so dropout is on (seed 0).")
    if table and result.get("images"):
        _write_table(table, result["images"])
    elif table:
        result.setdefault("notes", []).append(f"A {kind} model has no scores for single images.")
    return result


def make_study(
    model: ModelLike,
    data: Any,
    out: PathLike,
    *,
    trials: int = TRIALS,
    practice: int = PRACTICE,
    seed: int | None = None,
    split: str | None = None,
    input_side: str | None = None,
    target: PathLike | None = None,
    extra_input: Sequence[PathLike] | None = None,
    device: str = "auto",
) -> Study:
    """Write the real-or-fake page OUT for a pix2pix model, and its key beside it.

    Without a `seed` nobody can work the answers out from the order.
    """
    card, translate = _translating(open_model(model, device))
    if seed is not None and seed < 0:
        raise GanfuseError(f"--seed is 0 or more, not {seed}.")
    unseen = find_unseen(
        card, data, split, input_side=input_side, target=target, extra_input=extra_input
    )
    if unseen.trained_on:
        raise GanfuseError("The model was trained on these pairs. Give pairs that it has not seen.")
    chance, side = np.random.default_rng(seed), sides(card)[1]
    shown: Iterable[Example] = unseen.shuffled(chance)
    if card["task"] != "colorize":
        # Beside a sharper photo, an enlarged output would give itself away.
        shown = (at_model_scale(example, card) for example in shown)
    examples = (
        (example.name, side.show(translate(example.input)), side.show(example.target))
        for example in shown
    )
    same_input = card["task"] == "colorize"
    return write_study(
        examples, Path(out), chance, practice=practice, trials=trials, same_input=same_input
    )


def _translating(model: OpenModel) -> Model:
    if model.card["kind"] != "pix2pix":
        raise GanfuseError(f"{model.path} is a {model.card['kind']} model. This takes pix2pix.")
    noise = 0 if _needs_seed(model) else None
    # A count of 1 keeps the full precision that a long `predict` gives up for speed.
    return Model(model.card, Translation(model, tile=None, noise=noise, resize=True, count=1))


def _needs_seed(model: OpenModel) -> bool:
    return model.exported and "seed" in model.inputs


def _table_path(path: Path) -> Path:
    if path.suffix.lower() not in (".csv", ".tsv"):
        raise GanfuseError(f"--per-image {path} must name a .csv or .tsv file.")
    if path.exists():
        # DATA's own tag tables are .tsv files too, so only an earlier table of scores is replaced.
        with writing(path), path.open("rb") as file:
            if not file.read(5).startswith((b"rank,", b"rank\t")):
                raise GanfuseError(f"--per-image {path} exists and is no table of scores.")
    return path


def _write_table(path: Path, rows: list[dict[str, Any]]) -> None:
    columns = ["rank", *dict.fromkeys(name for row in rows for name in row)]
    dialect = "excel" if path.suffix.lower() == ".csv" else "excel-tab"
    with (
        atomic(path) as temporary,
        temporary.open("w", newline="", encoding="utf-8", errors="surrogateescape") as file,
    ):
        writer = csv.DictWriter(file, columns, dialect=dialect)
        writer.writeheader()
        for rank, row in enumerate(rows, 1):
            writer.writerow({"rank": rank} | {name: _cell(value) for name, value in row.items()})


def _cell(value: Any) -> Any:
    # Commas, since a tag may be a phrase.
    text = ", ".join(map(str, value)) if isinstance(value, list | tuple) else value
    # A spreadsheet would run a name that starts like a formula.
    return f"'{text}" if isinstance(text, str) and text.lstrip().startswith(tuple("=+-@")) else text
