"""Nets, objective and data of a class-conditional GAN, put together for the training loop."""

import logging
from functools import partial
from typing import Any

import torch
from torch import nn

from ganfuse.engine.cgan import nets
from ganfuse.engine.cgan.card import Card
from ganfuse.engine.cgan.data import Classes
from ganfuse.engine.cgan.dataset import open_dataset
from ganfuse.engine.cgan.objective import LOSS_NAMES, Game
from ganfuse.engine.cgan.settings import NOISE_SIZE, CganSettings
from ganfuse.engine.cgan.source import ClassSource
from ganfuse.engine.cgan.unseen import training_marks
from ganfuse.engine.cgan.validation import validator
from ganfuse.engine.task import Task
from ganfuse.errors import GanfuseError

# With fewer training images than this, D memorises them unless they are augmented.
SMALL_SET = 20_000
log = logging.getLogger("ganfuse")


def build_task(
    data: Any,
    settings: CganSettings,
    device: torch.device,
    loader: str = "auto",
    init_card: dict[str, Any] | None = None,
) -> Task:
    """`data` is what `data.load` takes, or its result."""
    if loader not in ("auto", "resident"):
        raise GanfuseError(f"A class GAN keeps its images on the device. Drop --loader {loader}.")
    classes, card = open_dataset(data, settings, Card.from_json(init_card) if init_card else None)
    log.info("%s", classes.summary())
    for warning in classes.warnings:
        log.warning("%s", warning)
    generator = _generator(card, settings.spreads)
    if isinstance(generator, nets.PaperGenerator):
        generator.start_from(torch.from_numpy(classes.train.images.mean(0) / 255))
    discriminator = _discriminator(card, settings)
    game = _game(classes, settings)
    return Task(
        card=card.to_json() | training_marks(classes),
        generator=generator,
        discriminator=discriminator,
        source=ClassSource(classes, generator.low, settings.flip, game.generator_first, device),
        objective=partial(game.objective, generator, discriminator),
        loss_names=LOSS_NAMES,
        validate=validator(card, classes, settings.keep == "parzen", device),
        fingerprint=classes.fingerprint,
        held_out=classes.held_out,
        steps_per_graph=10,
    )


def build_generator(card: dict[str, Any]) -> nets.Generator:
    """An untrained generator of the card's architecture."""
    return _generator(Card.from_json(card), "narrow")


def _generator(card: Card, spreads: str) -> nets.Generator:
    if card.nets == "conv":
        return nets.ConvGenerator(card.shape, len(card.classes), card.width)
    if card.nets == "embedding":
        return nets.EmbeddingGenerator(card.shape, len(card.classes))
    return nets.PaperGenerator(card.shape, len(card.classes), nets.SPREADS[spreads])


def _discriminator(card: Card, settings: CganSettings) -> nn.Module:
    shape, classes = card.shape, len(card.classes)
    if card.nets == "conv":
        return nets.ConvDiscriminator(shape, classes, card.width, settings.norm)
    if card.nets == "embedding":
        return nets.embedding_discriminator(shape, classes, settings.dropout)
    return nets.paper_discriminator(
        shape,
        classes,
        settings.joint_pieces,
        settings.dropout,
        settings.image_dropout,
        nets.SPREADS[settings.spreads],
    )


def _game(classes: Classes, settings: CganSettings) -> Game:
    small = len(classes.train.labels) < SMALL_SET
    augmented = settings.augment == "on" or (settings.augment == "auto" and small)
    return Game(
        NOISE_SIZE,
        settings.noise,
        settings.loss,
        settings.classifier_weight,
        generator_first=settings.nets == "embedding",
        augmented=augmented,
    )
