"""The arguments that `train` and `check` share. None stands for the recipe's value."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ganfuse.errors import GanfuseError

DATA, MODEL, RUN = "Data", "Model and schedule", "Run"


def option(text: str, panel: str, *names: str, metavar: str | None = None) -> Any:
    """An option in one of the help's panels."""
    return typer.Option(
        *names, help=text, metavar=metavar, rich_help_panel=panel, show_default=False
    )


Kind = Annotated[str, typer.Argument(metavar="KIND", help="pix2pix, cgan or tags.")]
Data = Annotated[Path, typer.Argument(metavar="DATA", help="The folder of training data.")]
Recipe = Annotated[str | None, option("Named settings to start from.", MODEL, metavar="NAME")]
Config = Annotated[
    Path | None, option("Settings that override the recipe's.", MODEL, metavar="FILE.toml")
]
Size = Annotated[str | None, option("The crop that the nets see.", MODEL, metavar="N|HxW")]
Set = Annotated[
    list[str] | None,
    option("Any setting that config.toml lists; repeatable.", MODEL, "--set", metavar="KEY=VALUE"),
]
InputSide = Annotated[
    str | None,
    option("The input's half of side-by-side images (default: left).", DATA, metavar="left|right"),
]
Target = Annotated[
    Path | None, option("Targets, paired with the inputs in DATA by name.", DATA, metavar="DIR")
]
ExtraInput = Annotated[
    list[Path] | None, option("More input channels; repeatable.", DATA, metavar="DIR")
]
Task = Annotated[
    str | None, option("Make pairs from photos: colorize, inpaint or edges.", DATA, metavar="NAME")
]
InputKind = Annotated[
    str | None, option("auto, image, or labels for a label map.", DATA, metavar="KIND")
]
TargetKind = Annotated[str | None, option("The same for the targets.", DATA, metavar="KIND")]
InputRange = Annotated[
    str | None, option("The inputs' range, in place of the measured one.", DATA, metavar="LOW,HIGH")
]
TargetRange = Annotated[str | None, option("The same for the targets.", DATA, metavar="LOW,HIGH")]
Scale = Annotated[
    str | None, option("auto, resize, or crop at the images' own scale.", DATA, metavar="RULE")
]
Flip = Annotated[bool | None, option("Mirror examples at random.", DATA, "--flip/--no-flip")]


def settings(assignments: list[str] | None, **named: Any) -> dict[str, Any]:
    """The settings that were given, by option or by `--set`."""
    given = {name: value for name, value in named.items() if value not in (None, [], ())}
    for assignment in assignments or ():
        key, equals, value = assignment.partition("=")
        name = key.strip().replace("-", "_")
        if not equals:
            raise GanfuseError(f"--set takes KEY=VALUE, as in --set ema=0.999, not {assignment!r}.")
        if name in given:
            raise GanfuseError(f"{name} is given twice. Keep one.")
        if name in _NOT_SETTINGS:
            raise GanfuseError(f"{name} is not a setting. The command's --help lists its options.")
        given[name] = value.strip()
    return given


_NOT_SETTINGS = {
    *("kind", "data", "out", "recipe", "config", "device", "gpus", "compile", "loader", "init"),
    *("checkpoint_every", "validate_every", "log_every", "layers", "progress"),
}
