"""`ganfuse sample`."""

from pathlib import Path
from typing import Annotated

import typer

import ganfuse


def register(app: typer.Typer) -> None:
    app.command()(sample)


def sample(
    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="A run folder, model file or exported file.")
    ],
    out: Annotated[Path, typer.Option(help="grid.png for a labelled grid, or samples.npz.")],
    label: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A class to draw; repeatable. Default: every class."),
    ] = None,
    count: Annotated[int, typer.Option(help="Samples of each class.")] = 10,
    seed: Annotated[int, typer.Option(help="Another seed gives other samples.")] = 0,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
) -> None:
    """Draw images from a class-conditional model."""
    samples = ganfuse.sample(model, out, label=label, count=count, seed=seed, device=device)
    print(f"Wrote {len(samples.images):,} samples to {out}")
