"""`ganfuse check`."""

from pathlib import Path
from typing import Annotated

import typer

import ganfuse
from ganfuse.cli import options


def register(app: typer.Typer) -> None:
    app.command()(check)


def check(
    kind: options.Kind,
    data: options.Data,
    out: Annotated[Path, typer.Option(help="The preview, or a folder for it.")] = Path("."),
    input_side: options.InputSide = None,
    target: options.Target = None,
    extra_input: options.ExtraInput = None,
    task: options.Task = None,
    input_kind: options.InputKind = None,
    target_kind: options.TargetKind = None,
    input_range: options.InputRange = None,
    target_range: options.TargetRange = None,
    scale: options.Scale = None,
    recipe: options.Recipe = None,
    config: options.Config = None,
    size: options.Size = None,
    assignments: options.Set = None,
) -> None:
    """Say what train would find in DATA and what is wrong with it, and write a preview."""
    settings = options.settings(
        assignments,
        input_side=input_side,
        target=target,
        extra_input=extra_input,
        task=task,
        input_kind=input_kind,
        target_kind=target_kind,
        input_range=input_range,
        target_range=target_range,
        scale=scale,
        size=size,
    )
    findings = ganfuse.check(kind, data, out, recipe=recipe, config=config, **settings)
    print(*findings.lines, f"Preview: {findings.preview}", sep="\n")
