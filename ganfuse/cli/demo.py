"""`ganfuse demo`."""

from pathlib import Path
from typing import Annotated

import typer

import ganfuse
from ganfuse.console import show_messages


def register(app: typer.Typer) -> None:
    app.command()(demo)


def demo(
    out: Annotated[Path, typer.Option(help="The folder for data and run.")] = Path("runs/demo"),
    steps: Annotated[int | None, typer.Option(help="Train for longer or shorter.")] = None,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
) -> None:
    """Train a small pix2pix on made-up data, and name a picture of the result."""
    show_messages(stdout=True)
    result = ganfuse.demo(out, steps=steps, device=device)
    print(f"Input, output and target for scenes that the model never saw: {result.preview}")
