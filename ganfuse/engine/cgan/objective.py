"""The conditional GAN's step, for any kind of example and condition."""

from dataclasses import dataclass

from torch import Tensor, nn

from ganfuse.engine.task import Learners, Objective, frozen
from ganfuse.kernels.augment import augment, draw_changes
from ganfuse.kernels.noise import NoiseKind, noise
from ganfuse.kernels.verdict import LossKind, Verdict

LOSS_NAMES = ("d", "g")
# The random streams of a step. The last three each start a range of a hundred.
NOISE, LABELS, MIRROR, AUGMENT, DRAWING, JUDGING, FOOLING = 100, 101, 102, 110, 200, 300, 400


def draw_noise(keys: Tensor, size: int, kind: NoiseKind = "normal") -> Tensor:
    """A generator's input for each key, of zero mean and unit variance."""
    return noise(keys, NOISE, size, kind)


@dataclass(frozen=True)
class Game:
    """G draws once; D learns from fake and real, with its loss halved; G learns through D.

    A batch is (real, condition), or (real, condition, the fakes' condition). Both nets are called
    as a `Fork` is: the generator on (noise, condition), and the discriminator, whose scores
    `Verdict` reads, on (example, condition). If `augmented`, the examples are images,
    and D sees them only through `augment`.
    """

    noise_size: int = 100
    noise: NoiseKind = "normal"
    loss: LossKind = "cross-entropy"
    classifier_weight: float = 0.0
    generator_first: bool = False
    augmented: bool = False

    def objective(
        self, generator: nn.Module, discriminator: nn.Module, learn: Learners
    ) -> Objective:
        """Bind the step to its nets."""
        of_discriminator = Verdict(self.loss, "discriminator", self.classifier_weight)
        of_generator = Verdict(self.loss, "generator", self.classifier_weight)

        def shown(x: Tensor, keys: Tensor, stream: int) -> Tensor:
            return augment(x, draw_changes(keys, stream)) if self.augmented else x

        def step(batch: tuple[Tensor, ...], keys: Tensor) -> list[Tensor]:
            real, given, asked = batch[0], batch[1], batch[-1]
            z = draw_noise(keys, self.noise_size, self.noise)
            drawn = generator((z, asked), keys=keys, stream=DRAWING)
            fake, real = shown(drawn, keys, AUGMENT), shown(real, keys, AUGMENT + 1)

            def judge() -> Tensor:
                both = (fake.detach(), asked), (real, given)
                scores = discriminator(*both, keys=keys, stream=JUDGING)
                loss = of_discriminator(scores, (asked, given))
                learn.discriminator(loss)
                return loss.detach()

            def fool() -> Tensor:
                with frozen(discriminator):
                    scores = discriminator((fake, asked), keys=keys, stream=FOOLING)
                loss = of_generator(scores, (asked,))
                learn.generator(loss)
                return loss.detach()

            return [fool(), judge()][::-1] if self.generator_first else [judge(), fool()]

        return step
