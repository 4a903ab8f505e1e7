"""The tagger's step: the conditional GAN's, on word vectors, with a term that names the word."""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor, nn

from ganfuse.engine.cgan.objective import DRAWING, FOOLING, JUDGING, draw_noise
from ganfuse.engine.tags.nets import Generator
from ganfuse.engine.tags.settings import NOISE_SIZE
from ganfuse.engine.tags.vote import SHARPNESS
from ganfuse.engine.task import Learners, Objective, frozen
from ganfuse.kernels.noise import noise
from ganfuse.kernels.verdict import Verdict

# A random stream that the class-conditional step leaves free.
BLUR = 600


@dataclass(frozen=True)
class TagGame:
    """With no `word_weight` and no `word_noise` this is the paper's objective.

    Real word vectors are a few isolated points, which D tells from any sample at once, and then
    it teaches G little. Noise on what D sees spreads both until they overlap.
    """

    adversarial_weight: float
    word_weight: float
    word_noise: float

    @property
    def loss_names(self) -> tuple[str, ...]:
        """What the step reports."""
        return ("d", "g") * bool(self.adversarial_weight) + ("word",) * bool(self.word_weight)

    def objective(
        self, generator: Generator, discriminator: nn.Module | None, learn: Learners
    ) -> Objective:
        """Bind the step to its nets."""

        def examples(features: Tensor, words: Tensor) -> tuple[Tensor, Tensor]:
            # At this length a word's numbers have the spread of the standardised features.
            real = generator.words[words] * generator.words.shape[1] ** 0.5
            return real, generator.standardise(features)

        def naming(fake: Tensor, words: Tensor) -> Tensor:
            cosines = F.normalize(fake) @ generator.words.to(fake.dtype).T
            return F.cross_entropy(SHARPNESS * cosines, words)

        prepare, of_word = learn.fuse(examples), learn.fuse(naming)
        of_discriminator = Verdict("cross-entropy", "discriminator")
        of_generator = Verdict("cross-entropy", "generator")

        def step(batch: tuple[Tensor, ...], keys: Tensor) -> list[Tensor]:
            real, photo = prepare(*batch)
            fake = generator((draw_noise(keys, NOISE_SIZE), photo), keys=keys, stream=DRAWING)
            losses, terms = [], []
            if discriminator is not None:
                shown = fake
                if self.word_noise:
                    blur = noise(keys, BLUR, fake.shape[1], "normal")
                    shown, real = (x.add(blur, alpha=self.word_noise) for x in (fake, real))
                both = (shown.detach(), photo), (real, photo)
                logits = discriminator(*both, keys=keys, stream=JUDGING)
                losses.append(of_discriminator(logits))
                learn.discriminator(losses[0])
                with frozen(discriminator):
                    logits = discriminator((shown, photo), keys=keys, stream=FOOLING)
                losses.append(of_generator(logits))
                terms.append((losses[-1], self.adversarial_weight))
            if self.word_weight:
                losses.append(of_word(fake, batch[1]))
                terms.append((losses[-1], self.word_weight))
            learn.generator(*terms)
            return [loss.detach() for loss in losses]

        return step
