"""The kinds of model. Each is a package beside this file, imported only when it is used."""

from importlib import import_module
from types import ModuleType

from ganfuse.errors import GanfuseError

KINDS = ("pix2pix", "cgan", "tags")


def part(kind: str, name: str) -> ModuleType:
    """One module of a kind: `recipes`, `task`, `check`, `evaluation` or `deployed`."""
    if kind not in KINDS:
        raise GanfuseError(f"{kind!r} is not a kind of model. Choose from {', '.join(KINDS)}.")
    return import_module(f"ganfuse.engine.{kind}.{name}")
