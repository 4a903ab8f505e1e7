"""Tagging photos from any file that a model can be opened from."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ganfuse.engine.data.folders import list_images
from ganfuse.engine.tags.dataset import as_photo
from ganfuse.engine.tags.features import Photo
from ganfuse.engine.tags.tagging import Tagging
from ganfuse.errors import GanfuseError
from ganfuse.export.models import ModelLike, open_model


class Tagged(NamedTuple):
    """A photo's path, or None for an array, and its tags, best first."""

    path: Path | None
    tags: list[str]


def tag(
    model: ModelLike,
    images: Any = None,
    *,
    features: np.ndarray | None = None,
    top: int | None = None,
    device: str = "auto",
) -> list[Tagged]:
    """Tag a file, a folder, an H×W×C array or a list of these; or else N×F `features`.

    `top` is the number of tags for each, by default the model's own.
    """
    return list(tag_each(model, images, features=features, top=top, device=device))


def tag_each(
    model: ModelLike,
    images: Any = None,
    *,
    features: np.ndarray | None = None,
    top: int | None = None,
    device: str = "auto",
) -> Iterator[Tagged]:
    """Like `tag`, but each result comes as soon as it is ready.

    Photos that cannot be read do not stop the rest. One error names them at the end.
    """
    if (images is None) == (features is None):
        raise GanfuseError("Give either images or features.")
    if top is not None and top < 1:
        raise GanfuseError(f"--top must be 1 or more, not {top}.")
    photos = _find(images) if features is None else list(np.atleast_2d(features))
    tagging = Tagging(open_model(model, device), device)
    for place, tags in tagging.of_photos(photos, top or tagging.card.top):
        yield Tagged(photo if isinstance(photo := photos[place], Path) else None, tags)


def _find(images: Any) -> list[Photo]:
    single = isinstance(images, str | os.PathLike) or getattr(images, "ndim", 4) < 4
    photos: list[Photo] = []
    for photo in map(as_photo, [images] if single or hasattr(images, "getbands") else images):
        if isinstance(photo, np.ndarray) or photo.is_file():
            photos.append(photo)
        elif found := list_images(photo).images:
            photos += map(Path, found.values())
        else:
            raise GanfuseError(f"{photo} holds no images.")
    return photos
