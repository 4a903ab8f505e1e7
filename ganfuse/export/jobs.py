"""Which file each input of `predict` is written to. Every clash is refused before work begins."""

import logging
import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ganfuse.engine.data.folders import list_images
from ganfuse.errors import GanfuseError
from ganfuse.files import atomic

log = logging.getLogger("ganfuse")
PathLike = str | os.PathLike[str]
# Tells a folder of earlier outputs from a folder of the user's own inputs.
MARK = ".ganfuse-outputs"


class Job(NamedTuple):
    """A relative name with no suffix, and the input with its extras, as paths or arrays."""

    name: str
    images: tuple[Any, ...]


def find_jobs(
    inputs: Sequence[Any], extra_input: Sequence[PathLike] = (), out: PathLike | None = None
) -> list[Job]:
    """A job for each array, file, and image in a folder. A marked `out` is not searched."""
    marked = out is not None and os.path.exists(os.path.join(out, MARK))
    skip = [*extra_input, *([out] if out and marked else [])]
    jobs = []
    for number, given in enumerate(inputs):
        if not isinstance(given, str | os.PathLike):
            if extra_input:
                raise GanfuseError(
                    "An array has no name to pair by. Stack its extra channels in it."
                )
            jobs.append(Job(f"{number:06d}", (given,)))
        elif os.path.isdir(given):
            listing = list_images(given, skip)
            if not listing.images:
                raise GanfuseError(f"{given} holds no PNG, JPEG, WebP, BMP, TIFF or .npy images.")
            if others := listing.others:
                log.info(
                    "%s: left out %d files that are not images, such as %s",
                    given,
                    len(others),
                    others[0],
                )
            jobs += [Job(_stem(name), (path,)) for name, path in listing.images.items()]
        elif os.path.exists(given):
            jobs.append(Job(_stem(Path(given).name), (os.fspath(given),)))
        else:
            raise GanfuseError(f"{given} does not exist.")
    for folder in extra_input:
        jobs = _with_partners(jobs, folder)
    return jobs


def destinations(jobs: Sequence[Job], out: PathLike, suffix: str) -> dict[Path, Job]:
    """Each job under its output's path. A file that was named twice is kept once."""
    if os.path.exists(out) and not os.path.isdir(out):
        raise GanfuseError(f"--out {out} is a file. Name a folder.")
    files = [image for job in jobs for image in job.images if isinstance(image, str)]
    sources = {_identity(file): file for file in files}
    taken: dict[str, Job] = {}
    planned = {}
    for job in jobs:
        path = Path(out, job.name + suffix)
        if source := sources.get(_identity(path)):
            raise GanfuseError(
                f"Writing {path} would overwrite the input {source}. Choose another --out."
            )
        # Many disks tell neither capitals nor the encodings of accents apart.
        earlier = taken.setdefault(unicodedata.normalize("NFC", job.name).casefold(), job)
        if earlier is job:
            planned[path] = job
        elif _source(earlier) != _source(job):
            raise GanfuseError(
                f"{label(earlier)} and {label(job)} would both be written to {path}. Rename one, "
                "or predict them into different folders."
            )
    return planned


def mark_outputs(inputs: Sequence[Any], jobs: Sequence[Job], out: PathLike) -> None:
    """Mark an `out` that lies in an input folder and holds no input, so that a rerun skips it."""
    folder = Path(out).resolve()
    given = {Path(path).resolve() for path in inputs if isinstance(path, str | os.PathLike)}
    if given.isdisjoint(folder.parents):
        return
    files = (image for job in jobs for image in job.images if isinstance(image, str))
    if not any(Path(file).resolve().is_relative_to(folder) for file in files):
        with atomic(folder / MARK) as mark:
            mark.touch()


def label(job: Job) -> str:
    """How messages name a job."""
    return job.images[0] if isinstance(job.images[0], str) else f"array {int(job.name)}"


def _with_partners(jobs: Sequence[Job], folder: PathLike) -> list[Job]:
    partners: dict[str, list[str]] = {}
    for name, path in list_images(folder).images.items():
        partners.setdefault(_stem(name), []).append(path)
    paired = []
    for job in jobs:
        found = partners.get(unicodedata.normalize("NFC", job.name), [])
        if len(found) != 1:
            raise GanfuseError(
                f"{label(job)} has {len(found)} partners in {folder}, and needs one."
            )
        paired.append(Job(job.name, (*job.images, *found)))
    return paired


def _stem(name: str) -> str:
    return os.path.splitext(name)[0]


def _source(job: Job) -> Any:
    return _identity(job.images[0]) if isinstance(job.images[0], str) else job.name


def _identity(path: PathLike) -> Any:
    """Equal for two paths that lead to one file, through whatever links."""
    try:
        status = os.stat(path)
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino
