"""The data and the model's description, as `train` and `check` both settle them."""

from dataclasses import replace
from typing import Any

from ganfuse.engine.cgan.card import Card
from ganfuse.engine.cgan.data import Classes, load
from ganfuse.engine.cgan.pixels import USUAL_SIDE, Form
from ganfuse.engine.cgan.settings import LONGEST_SIDE, CganSettings
from ganfuse.errors import GanfuseError


def form_of(card: Card) -> Form:
    """The form of the images that a model draws."""
    return Form(card.shape[1:], card.shape[0], card.levels)


def open_dataset(
    data: Any, settings: CganSettings, init: Card | None = None
) -> tuple[Classes, Card]:
    """The architecture and image form of `init`, the model to start from, win over `settings`."""
    form = form_of(init) if init else Form(settings.size)
    longest = LONGEST_SIDE if settings.nets == "conv" else USUAL_SIDE
    classes = data if isinstance(data, Classes) else load(data, form, longest)
    if len(classes.names) < 2:
        raise GanfuseError(
            f"The data has one class, {classes.names[0]!r}. DATA must be the folder whose "
            "subfolders are the classes, and it needs two or more."
        )
    if init:
        return classes, replace(init, classes=classes.names, levels=classes.form.levels)
    _, height, width, channels = classes.train.images.shape
    return classes, Card(
        classes=classes.names,
        shape=(channels, height, width),
        nets=settings.nets,
        width=settings.width,
        noise=settings.noise,
        levels=classes.form.levels,
    )
