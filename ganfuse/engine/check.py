"""Looking at data before training on it, for every kind of model."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ganfuse.engine import kinds
from ganfuse.engine.data.folders import PREVIEW_NAME
from ganfuse.engine.data.pairs import is_folder
from ganfuse.engine.run.config import resolve
from ganfuse.errors import GanfuseError


@dataclass(frozen=True)
class Findings:
    """What was found, a line for each fact, and where the preview is."""

    lines: list[str]
    preview: Path


def check(
    kind: str,
    data: Any,
    out: str | os.PathLike[str] = PREVIEW_NAME,
    *,
    recipe: str | None = None,
    config: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> Findings:
    """Read `data` as `train` would with the same options, and write a labelled preview to `out`.

    Raises one `GanfuseError` that names all that is wrong with the data.
    """
    _, chosen = resolve(kind, recipe, config, settings)
    preview = Path(out)
    if preview.is_dir() or not preview.suffix:
        preview /= PREVIEW_NAME
    folders: list[Any] = [
        data,
        getattr(chosen, "target", None),
        *getattr(chosen, "extra_input", ()),
    ]
    for folder in filter(is_folder, folders):
        if preview.name != PREVIEW_NAME and preview.resolve().is_relative_to(
            Path(folder).resolve()
        ):
            raise GanfuseError(
                f"{preview} lies in {folder}, where it would pass for data. Choose another --out."
            )
    found = kinds.part(kind, "check").check(data, chosen, preview)
    return Findings(list(found.lines), preview)
