"""`ganfuse import`."""

from pathlib import Path
from typing import Annotated

import typer


def register(app: typer.Typer) -> None:
    """Add the command."""

    @app.command("import")
    def import_(
        weights: Annotated[Path, typer.Argument(help="A *_net_G.pth file.")],
        out: Annotated[Path, typer.Option(metavar="FILE.safetensors", help="The model to write.")],
        norm: Annotated[
            str | None,
            typer.Option(metavar="image|batch", help="batch takes BatchNorm's running statistics."),
        ] = None,
        task: Annotated[
            str | None, typer.Option(metavar="colorize", help="The model maps Lab's L to a and b.")
        ] = None,
        size: Annotated[
            str | None, typer.Option(metavar="N|HxW", help="Resize inputs to this for the net.")
        ] = None,
        dropout: Annotated[bool, typer.Option(help="Whether a U-Net was trained with it.")] = True,
        input_side: Annotated[
            str, typer.Option(metavar="left|right", help="right for a model trained BtoA.")
        ] = "left",
    ) -> None:
        """Convert a generator trained with the pix2pix authors' PyTorch code."""
        from ganfuse.export.importing import import_weights

        done = import_weights(
            weights, out, norm=norm, task=task, size=size, dropout=dropout, input_side=input_side
        )
        print(f"found a {done.summary}")
        print(f"wrote {done.path}")
        if size is None:
            print("images run at their own scale; if training resized them, import with --size 256")
        if task is None and (done.card["input"]["channels"], done.card["target"]["channels"]) == (
            1,
            2,
        ):
            print("1 → 2 channels is the shape of Lab colourisation, which needs --task colorize")
