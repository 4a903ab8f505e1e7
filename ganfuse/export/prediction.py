"""`predict`: threads read ahead and write behind while the model computes."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from ganfuse.engine.data.pairs import Pair, Pairing
from ganfuse.engine.data.sides import Side
from ganfuse.engine.images import write_image
from ganfuse.errors import GanfuseError
from ganfuse.export.jobs import Job, PathLike, destinations, find_jobs, label, mark_outputs
from ganfuse.export.models import ModelLike, open_model
from ganfuse.export.translation import Translation

# The most bytes of images that wait to be computed, and again to be written.
QUEUE_BYTES = 2**27


def predict(
    model: ModelLike,
    inputs: PathLike | np.ndarray | Sequence[PathLike | np.ndarray],
    out: PathLike | None = None,
    *,
    device: str = "auto",
    tile: int | None = None,
    noise: int | None = None,
    resize: bool = True,
    extra_input: PathLike | Sequence[PathLike] = (),
    input_side: str | None = None,
    progress: Callable[[float, int], None] | None = None,
) -> Any:
    """Translate images with a pix2pix model.

    Args:
        model: A run folder, a .safetensors, .onnx or .engine file, or what `open_model` gave.
        inputs: A file, a folder, an H×W or H×W×C array, a list of these, or an N×H×W×C array.
        out: The folder for the outputs, which keep their inputs' stems and subfolders.
        device: "auto", "cpu", "cuda" or "cuda:N".
        tile: Run in tiles of this side. By default only an image that would not fit is tiled.
        noise: A seed, which turns the generator's dropout on.
        resize: False runs the net at each image's own scale, whatever it was trained at.
        extra_input: Folders of further input channels, paired by name.
        input_side: "left" or "right" takes that half of side-by-side images.
        progress: Called with the number of images done, which has a fraction while one is tiled,
            and the number in all.

    Returns:
        With `out`, the paths written. Without it, H×W×C arrays in the targets' dtype and units:
        one for a single image, a list for a folder or a list, and N×H×W×C for such an array.

    Raises:
        GanfuseError: If any input is bad. With `out`, the good ones are written first.
    """
    if input_side not in (None, "left", "right"):
        raise GanfuseError(f"--input-side is left or right, not {input_side!r}.")
    stacked = getattr(inputs, "ndim", 0) == 4
    several = stacked or isinstance(inputs, list | tuple | Iterator)
    extras = [extra_input] if isinstance(extra_input, str | os.PathLike) else list(extra_input)
    given = list(cast(Any, inputs)) if several else [inputs]
    jobs = find_jobs(given, extras, out)
    opened = open_model(model, device)
    translate = Translation(opened, tile, noise, resize, len(jobs))
    read = partial(_read, translate.source, input_side)
    if out is not None:
        planned = destinations(jobs, out, translate.target.suffix)
        mark_outputs(given, jobs, out)
        _run(list(planned.values()), read, translate, list(planned), progress)
        return list(planned)
    outputs = _run(jobs, read, translate, None, progress)
    if stacked:
        empty = (0, *np.shape(cast(Any, inputs))[1:3], translate.target.channels)
        return np.stack(outputs) if outputs else np.empty(empty, translate.target.dtype)
    folder = isinstance(inputs, str | os.PathLike) and os.path.isdir(inputs)
    return outputs if several or folder else outputs[0]


def _read(source: Side, input_side: str | None, job: Job) -> np.ndarray:
    if input_side is None:
        return source.read(*job.images)
    half = Pairing(input_side).some_layers(Pair(job.name, job.images[:1]), [0])[0]
    try:
        return source.read(half, *job.images[1:])
    except GanfuseError as error:
        raise GanfuseError(f"{label(job)}: {error}") from None


def _run(
    jobs: Sequence[Job],
    read: Callable[[Job], np.ndarray],
    translate: Translation,
    paths: Sequence[Path] | None,
    progress: Callable[[float, int], None] | None,
) -> list[np.ndarray]:
    threads = min(16, (os.cpu_count() or 1) + 1)
    reads: deque[Future[np.ndarray]] = deque()
    writes: deque[Future[None]] = deque()
    outputs, problems = [], []
    with ThreadPoolExecutor(threads) as pool:
        for number, job in enumerate(jobs):
            if progress:
                translate.progress = partial(_report, progress, number, len(jobs))
            try:
                image = reads.popleft().result() if reads else read(job)
                ahead = min(threads, QUEUE_BYTES // image.nbytes)
                for later in jobs[number + 1 + len(reads) : number + 1 + ahead]:
                    reads.append(pool.submit(read, later))
                output = _named(job, translate, image)
            except GanfuseError as error:
                if paths is None or len(jobs) == 1:
                    raise
                problems.append(str(error))
                continue
            del image
            if paths is None:
                outputs.append(output)
            else:
                writes.append(pool.submit(write_image, paths[number], output))
                while len(writes) > min(threads, QUEUE_BYTES // output.nbytes):
                    writes.popleft().result()
            del output
            translate.progress(1)
        for write in writes:
            write.result()
    if problems:
        rest = ", and the rest were written" if len(problems) < len(jobs) else ""
        heading = f"{len(problems)} of {len(jobs)} inputs failed{rest}:"
        raise GanfuseError("\n  ".join([heading, *problems]))
    return outputs


def _report(progress: Callable[[float, int], None], done: int, total: int, share: float) -> None:
    progress(done + share, total)


def _named(job: Job, translate: Translation, image: np.ndarray) -> np.ndarray:
    try:
        return translate(image)
    except GanfuseError as error:
        raise GanfuseError(f"{label(job)}: {error}") from error
