"""`ganfuse train`."""

from pathlib import Path
from typing import Annotated

import typer

import ganfuse
from ganfuse.cli import options
from ganfuse.cli.options import DATA, MODEL, RUN, option
from ganfuse.console import show_messages


def register(app: typer.Typer) -> None:
    app.command()(train)


def train(
    kind: options.Kind,
    data: options.Data,
    out: Annotated[Path, option("The run folder.", RUN, metavar="RUN")],
    input_side: options.InputSide = None,
    target: options.Target = None,
    extra_input: options.ExtraInput = None,
    task: options.Task = None,
    input_kind: options.InputKind = None,
    target_kind: options.TargetKind = None,
    input_range: options.InputRange = None,
    target_range: options.TargetRange = None,
    scale: options.Scale = None,
    flip: options.Flip = None,
    loader: Annotated[str, option("auto, resident, dali or torch.", DATA, metavar="NAME")] = "auto",
    recipe: options.Recipe = None,
    config: options.Config = None,
    epochs: Annotated[int | None, option("Passes over the data.", MODEL, metavar="N")] = None,
    steps: Annotated[int | None, option("Steps, in place of epochs.", MODEL, metavar="N")] = None,
    batch_size: Annotated[
        int | None, option("Examples in a step, over all GPUs.", MODEL, metavar="N")
    ] = None,
    lr: Annotated[float | None, option("The learning rate.", MODEL, metavar="RATE")] = None,
    size: options.Size = None,
    width: Annotated[
        int | None, option("The first layer's channels, in G and D.", MODEL, metavar="N")
    ] = None,
    norm: Annotated[str | None, option("image, batch or none.", MODEL, metavar="NAME")] = None,
    loss: Annotated[
        str | None, option("A sum of l1, l2, gan and cgan, as in l1+cgan.", MODEL, metavar="SUM")
    ] = None,
    seed: Annotated[int | None, option("Decides all that is random.", MODEL, metavar="N")] = None,
    init: Annotated[
        Path | None, option("Fine-tune this model's generator.", MODEL, metavar="MODEL")
    ] = None,
    assignments: options.Set = None,
    device: Annotated[str, option("auto, cpu, cuda or cuda:N.", RUN, metavar="NAME")] = "auto",
    gpus: Annotated[int | None, option("Train on this many GPUs.", RUN, metavar="N")] = None,
    no_compile: Annotated[bool, option("No Triton or torch.compile.", RUN, "--no-compile")] = False,
    checkpoint_every: Annotated[
        int | None, option("Default: every two minutes.", RUN, metavar="STEPS")
    ] = None,
    validate_every: Annotated[
        int | None, option("Default: a tenth of the run.", RUN, metavar="STEPS")
    ] = None,
    log_every: Annotated[
        int | None, option("Between lines of metrics.jsonl.", RUN, metavar="STEPS")
    ] = None,
    layers: Annotated[
        bool, option("Print each layer's chosen kernel and its time.", RUN, "--layers")
    ] = False,
) -> None:
    """Train a model. The same command again resumes it."""
    show_messages(stdout=True)
    settings = options.settings(
        assignments,
        input_side=input_side,
        target=target,
        extra_input=extra_input,
        task=task,
        input_kind=input_kind,
        target_kind=target_kind,
        input_range=input_range,
        target_range=target_range,
        scale=scale,
        flip=flip,
        epochs=epochs,
        steps=steps,
        batch_size=batch_size,
        lr=lr,
        size=size,
        width=width,
        norm=norm,
        loss=loss,
        seed=seed,
    )
    ganfuse.train(
        kind,
        data,
        out,
        recipe=recipe,
        config=config,
        device=device,
        gpus=gpus,
        compile=not no_compile,
        loader=loader,
        init=init,
        checkpoint_every=checkpoint_every,
        validate_every=validate_every,
        log_every=log_every,
        layers=layers,
        **settings,
    )
