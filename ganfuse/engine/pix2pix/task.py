"""pix2pix on one data set: the nets, the objective, the loader and the validator, joined."""

import logging
from functools import partial
from typing import Any

import torch
from torch import nn

from ganfuse.engine.data.loaders import open_source
from ganfuse.engine.data.sides import sides
from ganfuse.engine.pix2pix import nets
from ganfuse.engine.pix2pix.card import make_card, net_channels
from ganfuse.engine.pix2pix.dataset import open_dataset
from ganfuse.engine.pix2pix.objective import Loss
from ganfuse.engine.pix2pix.settings import MAX_SIZE, MAX_WIDTH, Pix2PixSettings
from ganfuse.engine.pix2pix.unseen import training_marks
from ganfuse.engine.pix2pix.validation import Validator
from ganfuse.engine.task import Task
from ganfuse.errors import GanfuseError

# Pairs that were decoded to be checked are kept for the resident loader, up to this many bytes.
_KEEP_DECODED = 2**29
_PREVIEWS_WITHOUT_VAL = 4
_LIMITS = {"inputs": 1024, "outputs": 1024, "depth": 12, "width": MAX_WIDTH, "residuals": 64}
log = logging.getLogger("ganfuse")


def build_task(
    data: Any,
    settings: Pix2PixSettings,
    device: torch.device,
    loader: str = "auto",
    init_card: dict[str, Any] | None = None,
) -> Task:
    """DATA is a folder or arrays. With `init_card`, that model's generator and sides are kept."""
    loss = Loss(settings.loss, settings.loss_weight, settings.augment)
    if loss.adversarial and min(settings.size) < (least := nets.smallest_side(settings.field)):
        raise GanfuseError(
            f"A discriminator of field {settings.field} needs --size {least} or more. Raise the "
            "size, or lower the field with --set field=16."
        )
    if init_card and init_card["generator"]["type"] != "unet":
        raise GanfuseError(
            "Only a U-Net can be fine-tuned. This model can predict and be exported."
        )
    keep = _KEEP_DECODED if loader in ("auto", "resident") else 0
    dataset = open_dataset(data, settings, init_card, keep)
    for line in dataset.summary():
        log.info("%s", line)
    for line in dataset.warnings:
        log.warning("%s", line)

    train, geometry = dataset.train, dataset.geometry
    inputs, outputs = net_channels(train.input, train.target, settings.task)
    shape: dict[str, Any] = {
        "type": "unet",
        "inputs": inputs,
        "outputs": outputs,
        "depth": nets.depth_for(settings.size),
        "width": settings.width,
        "norm": settings.norm,
        "skips": settings.skips,
        "dropout_layers": list(settings.dropout_layers),
    }
    if settings.smooth_layers:
        shape["smooth_layers"] = settings.smooth_layers
    shape = init_card["generator"] if init_card else shape
    pairing = train.pairing.to_json(data)
    card = make_card(
        shape, train.input, train.target, settings.size, geometry.resized, settings.task, pairing
    )
    held_out = dataset.val.names if dataset.held_out else []
    card |= training_marks(train, held_out)
    generator = build_generator(card).to(device)
    discriminator = None
    if loss.adversarial:
        seen = inputs * loss.conditional + outputs
        discriminator = nets.discriminator(seen, settings.field, shape["width"], shape["norm"])
        discriminator.to(device)
    validate = Validator(
        card,
        dataset.val or train[:_PREVIEWS_WITHOUT_VAL],
        device,
        adversarial=loss.adversarial,
        held_out=bool(dataset.val),
    )
    card["chosen_on"] = validate.chosen_on
    # A change of tone suits photos. It would drown chroma or a faint signal, and confuse labels.
    photos = (outputs, train.target.kind, train.target.dtype) == (3, "image", "uint8")
    return Task(
        card=card,
        generator=generator,
        discriminator=discriminator,
        source=open_source(train, geometry, device, loader, dataset.plain, dataset.decoded),
        objective=partial(loss.objective, generator, discriminator, tone=photos),
        loss_names=loss.names,
        validate=validate,
        fingerprint=dataset.fingerprint,
        held_out=held_out,
    )


def build_generator(card: dict[str, Any]) -> nn.Module:
    """An untrained generator of the card's shape. Absurd sizes are refused first."""
    shape = dict(card["generator"])
    kind = shape.pop("type", None)
    sizes = [(name, shape.get(name, 1), most) for name, most in _LIMITS.items()]
    sizes += [("resize", side, MAX_SIZE) for side in card["resize"] or ()]
    for name, value, most in sizes:
        if not isinstance(value, int) or not 1 <= value <= most:
            raise GanfuseError(
                f"The model asks for {name} {value!r}, but the limit is 1 to {most}."
            )
    if (shape["inputs"], shape["outputs"]) != net_channels(*sides(card), card["task"]):
        raise GanfuseError("The model is damaged: its generator does not fit its images.")
    if kind == "resnet":
        from ganfuse.engine.pix2pix.resnet import ResNet

        return ResNet(**shape)
    if kind != "unet":
        raise GanfuseError(f"The model's generator, {kind!r}, needs a newer ganfuse.")
    return nets.Generator(**shape)
