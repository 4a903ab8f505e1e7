"""`ganfuse.train`: check the request, then train here or start one process for each GPU."""

import os
import time
from pathlib import Path
from typing import Any

from ganfuse.engine.run.request import Request, TrainResult
from ganfuse.errors import GanfuseError

LOADERS = ("auto", "resident", "dali", "torch")
MOST_GPUS = 64


def train(
    kind: str,
    data: Any,
    out: str | os.PathLike[str],
    *,
    recipe: str | None = None,
    config: str | os.PathLike[str] | None = None,
    device: str = "auto",
    gpus: int | None = None,
    compile: bool = True,
    loader: str = "auto",
    init: str | os.PathLike[str] | None = None,
    checkpoint_every: int | None = None,
    validate_every: int | None = None,
    log_every: int | None = None,
    layers: bool = False,
    progress: bool = True,
    **settings: Any,
) -> TrainResult:
    """Train a model into the run folder `out`, or carry on with the run that it holds.

    Args:
        kind: "pix2pix", "cgan" or "tags".
        data: A folder, or arrays in the form that the kind takes.
        out: The run folder.
        recipe: The named settings to start from.
        config: A TOML file of settings, which override the recipe's.
        device: "auto", "cpu", "cuda" or "cuda:N".
        gpus: The number of GPUs to train on; with device "cpu", of processes.
        compile: False uses neither Triton nor `torch.compile`.
        loader: "auto", "resident", "dali" or "torch".
        init: A model whose generator is the starting point.
        checkpoint_every: Steps between checkpoints; by default they are two minutes apart.
        validate_every: Steps between validations; by default a tenth of the run.
        log_every: Steps between lines of metrics.jsonl.
        layers: Log the table of layers, the kernel chosen for each, and its time.
        progress: Show a progress bar, if there is a terminal.
        **settings: Any setting by name, such as `epochs=10, size=128, flip=False`. These
            override the recipe and the file.

    Raises:
        GanfuseError: For anything that the caller can mend.
    """
    began = time.time()
    if loader not in LOADERS:
        raise GanfuseError(f"--loader must be one of {', '.join(LOADERS)}, not {loader!r}.")
    intervals = {"checkpoint": checkpoint_every, "validate": validate_every, "log": log_every}
    for name, steps in intervals.items():
        if steps is not None and steps < 1:
            raise GanfuseError(f"--{name}-every must be 1 or more, not {steps}.")
    if gpus is not None and not 1 <= gpus <= MOST_GPUS:
        raise GanfuseError(f"--gpus must be from 1 to {MOST_GPUS}, not {gpus}.")
    request = Request(
        kind=kind,
        data=Path(data) if isinstance(data, str | os.PathLike) else data,
        out=Path(out),
        recipe=recipe,
        config=None if config is None else Path(config),
        options=settings,
        device="cuda" if gpus and device == "auto" else str(device),
        compile=compile,
        loader=loader,
        init=None if init is None else Path(init),
        checkpoint_every=checkpoint_every,
        validate_every=validate_every,
        log_every=log_every,
        layers=layers,
        progress=progress,
        began=began,
    )
    # A mistyped setting is reported before the seconds that importing torch takes.
    request.settings()

    from ganfuse.engine.run import launch, ranks, training

    if gpus is not None and gpus > 1 and not ranks.launched():
        return launch.launch(request, gpus)
    return training.run(request)
