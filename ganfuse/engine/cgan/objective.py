"""The conditional GAN's step, for any kind of example and condition."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ganfuse.engine.task import Learners, Objective, frozen
from ganfuse.kernels.random import normal, uniform

NoiseKind = Literal["normal", "uniform"]
LossKind = Literal["cross-entropy", "least-squares", "hinge"]

LOSS_NAMES = ("d", "g")
# The random streams of a step. The last three each start a range of a hundred.
NOISE, LABELS, MIRROR, AUGMENT, DRAWING, JUDGING, FOOLING = 100, 101, 102, 110, 200, 300, 400


def draw_noise(keys: Tensor, size: int, kind: NoiseKind = "normal") -> Tensor:
    """A generator's input for each key, of zero mean and unit variance."""
    if kind == "normal":
        return normal(keys, NOISE, size)
    return (uniform(keys, NOISE, size) - 0.5) * math.sqrt(12)


@dataclass(frozen=True)
class Game:
    """G draws once; D learns from fake and real, with its loss halved; G learns through D.

    A batch is (real, condition), or (real, condition, the fakes' condition). Both nets are called
    as a `Fork` is: the generator on (noise, condition), and the discriminator, which gives N×1
    logits, on (example, condition). All that D sees goes through `augment(examples, keys, stream)`.
    """

    noise_size: int = 100
    noise: NoiseKind = "normal"
    loss: LossKind = "cross-entropy"
    generator_first: bool = False
    augment: Callable[[Tensor, Tensor, int], Tensor] | None = None

    def cost(self, logits: Tensor, real: bool) -> Tensor:
        """The discriminator's mean loss on examples that are all real or all fake."""
        if self.loss == "least-squares":
            return (logits - float(real)).square().mean()
        wrong = -logits if real else logits
        return (F.relu(1 + wrong) if self.loss == "hinge" else F.softplus(wrong)).mean()

    def of_discriminator(self, scores: Tensor, asked: Tensor, given: Tensor) -> Tensor:
        """The first half of `scores` is for fakes drawn as `asked`, the rest for reals."""
        fake, real = scores.chunk(2)
        return (self.cost(fake, False) + self.cost(real, True)) / 2

    def of_generator(self, scores: Tensor, asked: Tensor) -> Tensor:
        """The non-saturating loss."""
        return -scores.mean() if self.loss == "hinge" else self.cost(scores, True)

    def objective(
        self, generator: nn.Module, discriminator: nn.Module, learn: Learners
    ) -> Objective:
        """Bind the step to its nets."""
        noise = learn.fuse(lambda keys: draw_noise(keys, self.noise_size, self.noise))
        of_discriminator = learn.fuse(self.of_discriminator)
        of_generator = learn.fuse(self.of_generator)
        shown = learn.fuse(self.augment) if self.augment else lambda x, keys, stream: x

        def step(batch: tuple[Tensor, ...], keys: Tensor) -> list[Tensor]:
            real, given, asked = batch[0], batch[1], batch[-1]
            drawn = generator((noise(keys), asked), keys=keys, stream=DRAWING)
            fake, real = shown(drawn, keys, AUGMENT), shown(real, keys, AUGMENT + 1)

            def judge() -> Tensor:
                both = (fake.detach(), asked), (real, given)
                scores = discriminator(*both, keys=keys, stream=JUDGING)
                loss = of_discriminator(scores, asked, given)
                learn.discriminator(loss)
                return loss.detach()

            def fool() -> Tensor:
                with frozen(discriminator):
                    scores = discriminator((fake, asked), keys=keys, stream=FOOLING)
                loss = of_generator(scores, asked)
                learn.generator(loss)
                return loss.detach()

            return [fool(), judge()][::-1] if self.generator_first else [judge(), fool()]

        return step


@dataclass(frozen=True)
class ClassGame(Game):
    """The game for a discriminator that scores every class at once.

    Its row holds a shared score, a score for each class, and a classifier's logits. The verdict
    is the shared score plus the label's (Miyato and Koyama's projection). The classifier learns
    from real images only, and G is charged `classifier_weight` times its cross-entropy.
    """

    classifier_weight: float = 1.0

    def of_discriminator(self, scores: Tensor, asked: Tensor, given: Tensor) -> Tensor:
        fake, real = scores.chunk(2)
        verdict, mistake = _read(real, given)
        verdicts = torch.cat([_read(fake, asked)[0], verdict])
        return super().of_discriminator(verdicts, asked, given) + self.classifier_weight * mistake

    def of_generator(self, scores: Tensor, asked: Tensor) -> Tensor:
        verdict, mistake = _read(scores, asked)
        return super().of_generator(verdict, asked) + self.classifier_weight * mistake


def _read(scores: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The verdict on each image, and the classifier's mean cross-entropy."""
    projections, logits = scores[:, 1:].chunk(2, 1)
    chosen = labels[:, None] == torch.arange(logits.shape[1], device=labels.device)
    verdict = scores[:, 0] + (projections * chosen).sum(1)
    return verdict, -(logits.log_softmax(1) * chosen).sum(1).mean()
