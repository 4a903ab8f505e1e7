"""The conditional GAN's step, for any kind of example and condition."""

from dataclasses import dataclass
from typing import Literal

import torch.nn.functional as F
from torch import Tensor, nn

from ganfuse.engine.task import Learners, Objective, frozen
from ganfuse.kernels.random import normal, uniform

NoiseKind = Literal["normal", "uniform"]
LossKind = Literal["cross-entropy", "least-squares", "hinge"]

LOSS_NAMES = ("d", "g")
# The random streams of a step. The last three each start a range of a hundred.
NOISE, LABELS, DRAWING, JUDGING, FOOLING = 100, 101, 200, 300, 400


def draw_noise(keys: Tensor, size: int, kind: NoiseKind = "normal") -> Tensor:
    """A generator's input for each key: standard normal, or uniform on (0, 1)."""
    return (normal if kind == "normal" else uniform)(keys, NOISE, size)


@dataclass(frozen=True)
class Game:
    """G draws once; D learns from fake and real, with its loss halved; G learns through D.

    A batch is (real, condition). Both nets are called as a `Fork` is: the generator on
    (noise, condition), and the discriminator, which gives N×1 logits, on (example, condition).
    """

    noise_size: int = 100
    noise: NoiseKind = "normal"
    loss: LossKind = "cross-entropy"

    def cost(self, logits: Tensor, real: bool) -> Tensor:
        """The discriminator's mean loss on examples that are all real or all fake."""
        if self.loss == "least-squares":
            return (logits - float(real)).square().mean()
        wrong = -logits if real else logits
        return (F.relu(1 + wrong) if self.loss == "hinge" else F.softplus(wrong)).mean()

    def of_discriminator(self, logits: Tensor) -> Tensor:
        """The fakes are the first half."""
        fake, real = logits.chunk(2)
        return (self.cost(fake, False) + self.cost(real, True)) / 2

    def of_generator(self, logits: Tensor) -> Tensor:
        """The non-saturating loss."""
        return -logits.mean() if self.loss == "hinge" else self.cost(logits, True)

    def objective(
        self, generator: nn.Module, discriminator: nn.Module, learn: Learners
    ) -> Objective:
        """Bind the step to its nets."""
        noise = learn.fuse(lambda keys: draw_noise(keys, self.noise_size, self.noise))
        of_discriminator = learn.fuse(self.of_discriminator)
        of_generator = learn.fuse(self.of_generator)

        def step(batch: tuple[Tensor, ...], keys: Tensor) -> list[Tensor]:
            real, condition = batch
            fake = generator((noise(keys), condition), keys=keys, stream=DRAWING)
            both = (fake.detach(), condition), (real, condition)
            judged = of_discriminator(discriminator(*both, keys=keys, stream=JUDGING))
            learn.discriminator(judged)
            with frozen(discriminator):
                fooled = of_generator(discriminator((fake, condition), keys=keys, stream=FOOLING))
            learn.generator(fooled)
            return [judged.detach(), fooled.detach()]

        return step
