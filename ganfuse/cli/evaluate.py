"""`ganfuse eval`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

import ganfuse
from ganfuse.cli.options import DATA, ExtraInput, Target, option

SCORES = "Scores"
Model = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A run folder, or a model file of any format.")
]
Data = Annotated[Path, typer.Argument(metavar="DATA", help="The folder of data to judge it on.")]
Split = Annotated[
    str | None, option("test, val or train (default: the first of these).", DATA, metavar="NAME")
]
InputSide = Annotated[
    str | None, option("The input's half (default: as in training).", DATA, metavar="left|right")
]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.", metavar="NAME")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Features = Annotated[
    str | None,
    option(
        "The net for FID and KID: inception-v3-fid (default), timm/NAME, or none.",
        SCORES,
        metavar="NET",
    ),
]
Segmenter = Annotated[
    Path | None, option("A photo → labels model, for the FCN score.", SCORES, metavar="MODEL")
]
ModelScale = Annotated[
    bool, option("Resize the pairs to the size that the model works at.", SCORES, "--model-scale")
]
PerImage = Annotated[
    Path | None, option("Write each image's scores, worst first.", SCORES, metavar="FILE.csv")
]


def register(app: typer.Typer) -> None:
    @app.command("eval")
    def evaluate(
        model: Model,
        data: Data,
        as_json: Json = False,
        per_image: PerImage = None,
        features: Features = None,
        segmenter: Segmenter = None,
        model_scale: ModelScale = False,
        split: Split = None,
        input_side: InputSide = None,
        target: Target = None,
        extra_input: ExtraInput = None,
        device: Device = "auto",
    ) -> None:
        """Score a model on data that it has not seen."""
        result = ganfuse.evaluate(
            model,
            data,
            device=device,
            per_image=per_image,
            features=features,
            segmenter=segmenter,
            model_scale=model_scale or None,
            split=split,
            input_side=input_side,
            target=target,
            extra_input=extra_input or None,
        )
        result.pop("images", None)
        print_result(result, as_json)


def print_result(result: dict[str, Any], as_json: bool) -> None:
    """One JSON object, or a table of names and values followed by the notes."""
    if as_json:
        print(json.dumps(result))
        return
    rows = list(_rows({name: value for name, value in result.items() if name != "notes"}))
    width = max(len(name) for name, _ in rows)
    for name, text in rows:
        print(f"{name:{width}}  {text}".rstrip())
    for note in result.get("notes", ()):
        print(f"note: {note}")


def _rows(scores: dict[str, Any], indent: str = "") -> Iterator[tuple[str, str]]:
    for name, value in scores.items():
        if isinstance(value, dict):
            yield indent + name, ""
            yield from _rows(value, indent + "  ")
        else:
            yield indent + name, _text(value)


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1000 else f"{value:.0f}"
    return str(value)
