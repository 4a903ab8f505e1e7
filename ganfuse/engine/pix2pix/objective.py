"""The paper's step: G draws, D learns from fake and real, G learns through the updated D."""

from torch import Tensor, nn

from ganfuse.engine.task import Learners, Objective, frozen
from ganfuse.errors import GanfuseError
from ganfuse.kernels.augment import augment, draw_changes
from ganfuse.kernels.distance import Power, distance
from ganfuse.kernels.verdict import Verdict

# The random stream of the augmentation.
AUGMENT = 110
ADVERSARIAL = ("gan", "cgan")
DISTANCES: dict[str, Power] = {"l1": 1, "l2": 2}


class Loss:
    """A sum such as "l1+cgan". Beside an adversarial term, distances count `weight` times.

    If `augmented`, D sees each input with its fake and its real under one random change.
    """

    def __init__(
        self, terms: str = "l1+cgan", weight: float = 100.0, augmented: bool = False
    ) -> None:
        names = [name.strip() for name in terms.lower().split("+")]
        self.distances = [name for name in DISTANCES if name in names]
        adversarial = [name for name in ADVERSARIAL if name in names]
        if len(self.distances) + len(adversarial[:1]) != len(names):
            raise GanfuseError(
                f"loss {terms!r} is not known. Join l1, l2 and one of gan and cgan with +, "
                "as in l1+cgan."
            )
        self.adversarial = bool(adversarial)
        self.augmented = augmented
        self.conditional = "cgan" in names
        self.weight = weight if adversarial else 1.0
        self.names = (*(("d", "g") if adversarial else ()), *self.distances)

    def objective(
        self,
        generator: nn.Module,
        discriminator: nn.Module | None,
        learn: Learners,
        tone: bool = False,
    ) -> Objective:
        """Bind the step to its nets. With `tone`, the random change is also one of tone."""
        of_discriminator = Verdict("cross-entropy", "discriminator")
        of_generator = Verdict("cross-entropy", "generator")

        def step(batch: tuple[Tensor, ...], keys: Tensor) -> list[Tensor]:
            source, real = batch
            fake = generator(source, keys)
            losses, terms = [], []
            for name in self.distances:
                fake, loss = distance(fake, real, DISTANCES[name])
                terms.append((loss, self.weight))
            if discriminator is not None:
                given = [source] if self.conditional else []
                if self.augmented:
                    changes = draw_changes(keys, AUGMENT)
                    given = [augment(image, changes, tone=False) for image in given]
                    fake, real = augment(fake, changes, tone), augment(real, changes, tone)
                logits = discriminator((*given, fake.detach()), (*given, real))
                losses.append(of_discriminator(logits.reshape(-1, 1)))
                learn.discriminator(losses[0])
                with frozen(discriminator):
                    logits = discriminator((*given, fake))
                terms.insert(0, (of_generator(logits.reshape(-1, 1)), 1.0))
            learn.generator(*terms)
            return [loss.detach() for loss in losses + [loss for loss, _ in terms]]

        return step
