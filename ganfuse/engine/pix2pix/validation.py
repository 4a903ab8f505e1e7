"""Validation during training: scores to watch, pictures, and the criterion that picks a model.

The pairs are dealt into two hands. One only chooses, and no score on it is ever shown; the other
gives the scores and pictures. Both stay on the device, at the scale that the net works at.
"""

import math
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ganfuse.engine.data.examples import Example, Examples
from ganfuse.engine.data.sides import Side, sides
from ganfuse.engine.data.threads import in_threads
from ganfuse.engine.metrics.labels import confusion, label_scores
from ganfuse.engine.metrics.texture import texture_distance, texture_profile
from ganfuse.engine.pix2pix.scale import at_model_scale
from ganfuse.engine.pix2pix.translator import Translator
from ganfuse.engine.pix2pix.unseen import digest, spread
from ganfuse.engine.task import Validation

MOST_PAIRS = 64
MOST_VALUES = 2**27
# With fewer pairs than this a choice would follow noise, so the last model is kept.
FEWEST_TO_CHOOSE = 16
PICTURES = 6
BATCH_PIXELS = 8 * 256 * 256


class Validator:
    """Call it with a generator. Without `held_out`, the pairs trained it and give only pictures."""

    def __init__(
        self,
        card: dict[str, Any],
        pairs: Examples,
        device: torch.device,
        adversarial: bool = True,
        held_out: bool = True,
    ) -> None:
        self.card, self.adversarial, self.held_out = card, adversarial, held_out
        self.input, self.target = sides(card)
        values = math.prod(card["size"]) * (self.input.channels + self.target.channels)
        most = min(MOST_PAIRS, max(FEWEST_TO_CHOOSE, MOST_VALUES // values))

        def load(index: int) -> tuple[str, Example]:
            example = pairs[index]
            name, *images = at_model_scale(example, card)
            return digest(example), Example(name, *(_centre(x, *card["size"]) for x in images))

        loaded = list(in_threads(load, spread(len(pairs), most)))
        choosing = loaded[1::2] if held_out and len(loaded) >= FEWEST_TO_CHOOSE else []
        self.chosen_on = [mark for mark, _ in choosing]
        watched = [example for _, example in (loaded[::2] if choosing else loaded)]
        self.watched = Hand(watched, self.target, device)
        self.choosing = Hand([example for _, example in choosing], self.target, device)

    @torch.no_grad()
    def __call__(self, generator: nn.Module) -> Validation:
        translator = Translator(self.card, generator, resize=False)
        outputs = self.watched.translate(translator)
        rows, captions = [], []
        for place in spread(len(outputs), PICTURES):
            name, source, target = self.watched.examples[place]
            output = self.target.finish(_to_host(outputs[place]))
            rows.append([self.input.show(source), *map(self.target.show, (output, target))])
            captions.append(name if self.held_out else f"{name} (a training pair)")
        criterion = None
        if self.chosen_on:
            hidden = self.choosing.scores(self.choosing.translate(translator))
            criterion = criterion_of(hidden, self.adversarial)
        scores = self.watched.scores(outputs) if self.held_out else {}
        return Validation(scores, criterion, rows, ("input", "output", "target"), captions)


def criterion_of(scores: dict[str, float], adversarial: bool) -> float:
    """Lower is better. A run with no discriminator asks for accuracy alone."""
    if "mean_iou" in scores:
        return 1 - scores["mean_iou"]
    return scores["mae"] * scores["texture"] if adversarial else scores["mae"]


class Hand:
    """Some pairs, with their inputs and targets on the device."""

    def __init__(self, examples: list[Example], side: Side, device: torch.device) -> None:
        self.examples = sorted(examples, key=lambda example: example.input.shape)
        self.side = side
        self.inputs: list[Tensor] = []
        for shape, alike in groupby(self.examples, key=lambda example: example.input.shape):
            stack = torch.stack([_to_tensor(example.input) for example in alike]).to(device)
            self.inputs += stack.split(max(1, BATCH_PIXELS // math.prod(shape[:2])))
        self.targets = [_to_tensor(example.target).to(device) for example in self.examples]
        self._real: Tensor | None = None

    def translate(self, translator: Translator) -> list[Tensor]:
        """C×H×W outputs, in the data's units."""
        return [output for batch in self.inputs for output in translator(batch)]

    def scores(self, outputs: list[Tensor]) -> dict[str, float]:
        """The three label scores, or else the mean absolute error and the texture distance."""
        if self.side.kind == "labels":
            classes, count = self.side.classes, len(self.side.palette)
            pairs = zip(outputs, self.examples, strict=True)
            counts = [confusion(classes(_to_host(x)), classes(y.target), count) for x, y in pairs]
            return label_scores(np.sum(counts, axis=0))
        errors = [(x - y).abs().mean() for x, y in zip(outputs, self.targets, strict=True)]
        if self._real is None:
            self._real = self._profile(self.targets)
        texture = texture_distance(self._real, self._profile(outputs)).mean()
        return {"mae": torch.stack(errors).mean().item(), "texture": texture.item()}

    def _profile(self, images: list[Tensor]) -> Tensor:
        height, width = (min(image.shape[dim] for image in images) for dim in (1, 2))
        batch = torch.stack([image[:, :height, :width] for image in images])
        scale, shift = (batch.new_tensor(term)[:, None, None] for term in self.side.affine())
        return texture_profile((batch * scale + shift).clamp(-1, 1))


def _centre(image: np.ndarray, height: int, width: int) -> np.ndarray:
    top, left = np.maximum(0, np.subtract(image.shape[:2], (height, width))) // 2
    return image[top : top + height, left : left + width].copy()


def _to_tensor(image: np.ndarray) -> Tensor:
    return torch.from_numpy(image.astype(np.float32)).permute(2, 0, 1)


def _to_host(image: Tensor) -> np.ndarray:
    return image.permute(1, 2, 0).contiguous().cpu().numpy()
