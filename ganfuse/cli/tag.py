"""`ganfuse tag`."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

import ganfuse

_ESCAPES = str.maketrans({"\t": r"\t", "\n": r"\n", "\r": r"\r"})


def register(app: typer.Typer) -> None:
    app.command()(tag)


def tag(
    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="A run folder, model file or exported file.")
    ],
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE...", help="Photos or folders.")],
    top: Annotated[
        int | None, typer.Option(metavar="N", help="Tags for each. Default: the model's own.")
    ] = None,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
) -> None:
    """Print each photo's path and its tags, best first, separated by tabs."""
    for path, tags in ganfuse.tag_each(model, images, top=top, device=device):
        line = "\t".join([str(path).translate(_ESCAPES), *tags])
        # Bytes, because a file's name need not be valid text.
        sys.stdout.buffer.write(os.fsencode(line + "\n"))
        sys.stdout.buffer.flush()
