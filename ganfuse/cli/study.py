"""`ganfuse study make` and `ganfuse study score`."""

from pathlib import Path
from typing import Annotated

import typer

import ganfuse
from ganfuse.cli.evaluate import Data, Device, InputSide, Json, Model, Split, print_result
from ganfuse.cli.options import ExtraInput, Target


def register(app: typer.Typer) -> None:
    study = typer.Typer(no_args_is_help=True, help="Ask people to tell real images from fake.")
    app.add_typer(study, name="study")

    @study.command()
    def make(
        model: Model,
        data: Data,
        out: Annotated[Path, typer.Option(metavar="FILE.html", help="The page to write.")],
        trials: Annotated[int, typer.Option(help="Trials that count.")] = 40,
        practice: Annotated[int, typer.Option(help="Trials with feedback, before them.")] = 10,
        seed: Annotated[int | None, typer.Option(help="Fix the choice of images.")] = None,
        split: Split = None,
        input_side: InputSide = None,
        target: Target = None,
        extra_input: ExtraInput = None,
        device: Device = "auto",
    ) -> None:
        """Write the page that participants open, and the key that scores their answers."""
        made = ganfuse.make_study(
            model,
            data,
            out,
            trials=trials,
            practice=practice,
            seed=seed,
            split=split,
            input_side=input_side,
            target=target,
            extra_input=extra_input,
            device=device,
        )
        print(f"Send to participants: {made.page}\nKeep to yourself:     {made.key}")

    @study.command()
    def score(
        key: Annotated[Path, typer.Argument(metavar="KEY", help="The study's .key.json.")],
        answers: Annotated[
            list[Path], typer.Argument(metavar="ANSWERS...", help="Saved answers, or their folder.")
        ],
        as_json: Json = False,
    ) -> None:
        """Give the share of trials that fooled people, with a 95% bootstrap interval."""
        print_result(ganfuse.score_study(key, answers), as_json)
