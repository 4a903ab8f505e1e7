"""`ganfuse predict`."""

import time
from pathlib import Path
from typing import Annotated

import typer

from ganfuse.cli.options import ExtraInput


def register(app: typer.Typer) -> None:
    """Add the command."""

    @app.command()
    def predict(
        model: Annotated[
            Path, typer.Argument(help="A run folder, or a .safetensors, .onnx or .engine file.")
        ],
        inputs: Annotated[list[Path], typer.Argument(help="Image files and folders.")],
        out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the outputs.")],
        tile: Annotated[
            int | None, typer.Option(metavar="N", help="Run in tiles; large images always do.")
        ] = None,
        noise: Annotated[
            int | None, typer.Option(metavar="SEED", help="Keep the generator's dropout on.")
        ] = None,
        resize: Annotated[
            bool, typer.Option(help="Apply the resize rule that the model was trained under.")
        ] = True,
        extra_input: ExtraInput = None,
        input_side: Annotated[
            str | None, typer.Option(metavar="left|right", help="Take half of side-by-side images.")
        ] = None,
        device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
    ) -> None:
        """Translate images with a pix2pix model."""
        from rich.console import Console
        from rich.progress import Progress

        from ganfuse.export.models import open_model
        from ganfuse.export.prediction import predict

        start = time.monotonic()
        opened, console = open_model(model, device), Console(stderr=True)
        with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
            task = bar.add_task("predicting", total=None)
            written = predict(
                opened,
                inputs,
                out,
                tile=tile,
                noise=noise,
                resize=resize,
                extra_input=extra_input or (),
                input_side=input_side,
                progress=lambda done, total: bar.update(task, completed=done, total=total),
            )
        what = written[0] if len(written) == 1 else f"{len(written):,} images to {out}"
        print(f"wrote {what} in {time.monotonic() - start:.1f} s on {opened.device}")
