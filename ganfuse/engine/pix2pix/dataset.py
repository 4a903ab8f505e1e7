"""DATA and the settings, worked out into checked pairs, two sides and a scale.

This file does not import torch.
"""

import hashlib
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from ganfuse.engine.data import describe, labels
from ganfuse.engine.data.examples import Examples
from ganfuse.engine.data.geometry import Geometry
from ganfuse.engine.data.pairs import Pair, Pairing, find_pairs, refuse
from ganfuse.engine.data.sides import Side, sides
from ganfuse.engine.data.survey import Facts, survey
from ganfuse.engine.images import Picture
from ganfuse.engine.pix2pix.settings import Pix2PixSettings
from ganfuse.errors import GanfuseError

# The length of the paper's epoch. A few large images are cut into about as many crops.
_CROPS_IN_EPOCH = 400
_PALETTE_SAMPLES = 100


@dataclass(frozen=True)
class Dataset:
    """All that training and `check` know about the data."""

    train: Examples
    val: Examples
    tests: int
    held_out: bool
    geometry: Geometry
    # For each of `train.stored`: whether any 8-bit decoder gives its pixels as they are needed.
    plain: tuple[bool, ...]
    fingerprint: str
    warnings: list[str]
    # Training pairs that are already decoded, by index. A loader may take them.
    decoded: dict[int, list[Picture]]

    def summary(self) -> list[str]:
        """What was found, a line for each fact."""
        geometry = self.geometry
        counts = f"Pairs: {len(self.train):,} to train"
        if self.val:
            counts += f", {len(self.val):,} {'held out ' * self.held_out}to validate"
        else:
            counts += ", too few to hold any out"
        counts += f", {self.tests:,} to test" * bool(self.tests)
        area = geometry.shapes.prod(1)
        ends = dict.fromkeys(_size(geometry.shapes[i]) for i in (area.argmin(), area.argmax()))
        scale = f"Scale: images of {' to '.join(ends)} are "
        if geometry.load is None:
            scale += f"cropped to {_size(geometry.size)} at their own scale"
            scale += f", {geometry.crops} crops of each an epoch" * (geometry.crops > 1)
            scale += " (--scale resize shrinks them whole instead)" * bool(
                area.max() > math.prod(geometry.size)
            )
        else:
            scale += f"resized to {_size(geometry.load)} and cropped to {_size(geometry.size)}"
            scale += " (--scale crop keeps their own scale)" * geometry.resized
        source = {"colorize": "the lightness of the target", "inpaint": "the target with a hole"}
        return [
            counts,
            f"Input: {source.get(self.train.pairing.task or '') or self.train.input.describe()}",
            f"Target: {self.train.target.describe()}",
            scale,
        ]


def open_dataset(
    data: Any, settings: Pix2PixSettings, init_card: dict[str, Any] | None = None, keep: int = 0
) -> Dataset:
    """Check every training and validation pair, or raise one error that names all the problems.

    With `init_card` the sides are that model's. Up to `keep` bytes of decoded pairs are kept.
    """
    pairing = Pairing(settings.input_side, settings.target, settings.extra_input, settings.task)
    found = find_pairs(data, pairing)
    train, val = found.splits["train"], found.splits["val"]
    problems = found.problems["train"] + found.problems["val"]
    if not train:
        refuse(problems)
        raise GanfuseError("The data has no training pairs. Put them in train/.")
    pairs = train + val
    kinds = ["auto"] * len(pairing.origins(train[0]))
    kinds[0], kinds[-1] = settings.input_kind, settings.target_kind
    surveyed = survey(pairs, pairing, ["image"] if pairing.task else kinds, keep)
    problems += surveyed.problems
    sound = [(pair, facts) for pair, facts in zip(pairs, surveyed.facts, strict=True) if facts]
    training = [facts for facts in surveyed.facts[: len(train)] if facts]
    if not training:
        refuse(problems)

    if init_card:
        layers = _layers_of(init_card, settings, len(kinds))
    else:
        layers = [_describe(i, kind, sound, training, pairing) for i, kind in enumerate(kinds)]
    misfit = cache(lambda layer, facts: describe.misfit(layers[layer], facts))
    for pair, facts in sound:
        for layer, own in enumerate(facts):
            if reason := misfit(layer, own):
                problems.append(f"{pair.where(pairing.origins(pair)[layer])}: {reason}")
    refuse(list(dict.fromkeys(problems)))

    geometry = _geometry(settings, layers, training)
    target = describe.with_override(layers[-1], "--target-range", settings.target_range)
    if pairing.task == "edges":
        source = Side(
            kind="edges", channels=1, traced_at=settings.size if geometry.resized else None
        )
    elif pairing.task:
        source = target
    else:
        source = describe.with_override(
            Side.stack(layers[:-1]), "--input-range", settings.input_range
        )
    examples = Examples(train, pairing, source, target)
    return Dataset(
        train=examples,
        val=replace(examples, pairs=val),
        tests=len(found.splits["test"]),
        held_out=found.held_out,
        geometry=geometry,
        plain=_plain(examples, geometry, training),
        fingerprint=_fingerprint(train, surveyed.checksums),
        warnings=found.notes + found.problems["test"] + _doubts(examples, geometry, init_card),
        decoded={i: layers for i, layers in surveyed.decoded.items() if i < len(train)},
    )


def _fingerprint(pairs: Sequence[Pair], checksums: Sequence[int]) -> str:
    digest = hashlib.sha256()
    for pair, content in zip(pairs, checksums, strict=False):
        digest.update(os.fsencode(f"{pair.name}\0{content}\0"))
    return digest.hexdigest()[:32]


def _describe(
    layer: int,
    kind: str,
    sound: Sequence[tuple[Pair, tuple[Facts, ...]]],
    training: Sequence[tuple[Facts, ...]],
    pairing: Pairing,
) -> Side:
    if pairing.task == "colorize":
        if all(facts[0].channels - facts[0].alpha == 1 for facts in training):
            raise GanfuseError("--task colorize learns from colour photos, but these are all grey.")
        return Side()
    trained_on = [facts[layer] for facts in training]
    side = describe.usual_form(trained_on)
    # A class that only the validation pairs show is still a class.
    everything = [facts[layer] for _, facts in sound]
    guessed = kind == "auto" and labels.looks_like_labels([facts.levels for facts in everything])
    if pairing.task or not (guessed or kind == "labels"):
        return describe.with_range(side, trained_on)

    def samples() -> Iterator[np.ndarray]:
        plain = replace(side, channels=side.channels - side.alpha, alpha=False, low=(), high=())
        for pair, _ in sound[:: math.ceil(len(sound) / _PALETTE_SAMPLES)]:
            yield plain.read(pairing.layers(pair)[layer])

    return describe.as_labels(side, everything, layer == len(training[0]) - 1, samples)


def _layers_of(card: dict[str, Any], settings: Pix2PixSettings, count: int) -> list[Side]:
    if card["task"] != settings.task:
        cure = f"Add --task {card['task']}." if card["task"] else "Drop --task."
        raise GanfuseError(f"The --init model was trained for another task. {cure}")
    source, target = sides(card)
    layers = [target] if settings.task else [*source.pieces, target]
    if len(layers) != count:
        raise GanfuseError(f"The --init model takes {len(layers) - 2} --extra-input folders.")
    return layers


def _geometry(
    settings: Pix2PixSettings, layers: Sequence[Side], training: Sequence[tuple[Facts, ...]]
) -> Geometry:
    """Photos are resized, as in the paper. Measurements keep their scale, which has a meaning."""
    shapes = np.array([facts[0][:2] for facts in training], np.int64)
    size, typical = settings.size, np.median(shapes, axis=0)
    measured = any(
        side.kind == "image"
        and (
            side.dtype != "uint8"
            or side.channels - side.alpha not in (1, 3)
            or side.suffix != ".png"
        )
        for side in layers
    )
    large = bool((typical >= size).all())
    auto = settings.scale == "auto" and settings.task != "inpaint"
    if settings.scale == "crop" or (auto and measured and large):
        fit = round(typical.prod() / math.prod(size))
        crops = settings.crops or max(1, min(fit, _CROPS_IN_EPOCH // len(shapes)))
        return Geometry(shapes, size, None, settings.flip, crops)
    load = (round(size[0] * settings.jitter), round(size[1] * settings.jitter))
    return Geometry(shapes, size, load, settings.flip, settings.crops or 1)


def _plain(
    examples: Examples, geometry: Geometry, training: Sequence[tuple[Facts, ...]]
) -> tuple[bool, ...]:
    padded = geometry.load is None and (geometry.shapes < geometry.size).any()
    if padded or examples.pairing.task == "edges":
        return (False,) * len(examples.stored)
    return tuple(
        replace(side, suffix=".png") in (Side(), Side(channels=1))
        and all(facts[layer].plain and facts[layer].channels <= side.channels for facts in training)
        for layer, side in enumerate(examples.stored)
    )


def _doubts(examples: Examples, geometry: Geometry, init_card: dict[str, Any] | None) -> list[str]:
    if examples.pairing.origins(examples.pairs[0]).count(0) != 2:
        return []
    doubts = []
    height, width = np.median(geometry.shapes, axis=0)
    if width / height < 0.8 * min(1, geometry.size[1] / geometry.size[0]):
        doubts.append(
            "These images do not look like side-by-side pairs: each half is taller than "
            "wide. For separate folders use --target, and for plain photos use --task."
        )
    earlier, side = init_card["pairing"] if init_card else {}, examples.pairing.input_side
    if earlier.get("form") == "side-by-side" and (learned := earlier["input_side"]) != side:
        doubts.append(
            f"The --init model took its inputs from the {learned} half, and this run takes the "
            f"{side}. If these pairs are laid out as its own were, use --input-side {learned}."
        )
    return doubts


def _size(shape: Any) -> str:
    return f"{shape[0]}×{shape[1]}"
