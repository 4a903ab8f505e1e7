"""The paper's step: G draws, D learns from fake and real, G learns through the updated D."""

import torch.nn.functional as F
from torch import Tensor, nn

from ganfuse.engine.task import Learners, Objective, frozen
from ganfuse.errors import GanfuseError

ADVERSARIAL = ("gan", "cgan")
DISTANCES = {"l1": F.l1_loss, "l2": F.mse_loss}


class Loss:
    """A sum such as "l1+cgan". Beside an adversarial term, distances count `weight` times."""

    def __init__(self, terms: str = "l1+cgan", weight: float = 100.0) -> None:
        names = [name.strip() for name in terms.lower().split("+")]
        self.distances = [name for name in DISTANCES if name in names]
        adversarial = [name for name in ADVERSARIAL if name in names]
        if len(self.distances) + len(adversarial[:1]) != len(names):
            raise GanfuseError(
                f"loss {terms!r} is not known. Join l1, l2 and one of gan and cgan with +, "
                "as in l1+cgan."
            )
        self.adversarial = bool(adversarial)
        self.conditional = "cgan" in names
        self.weight = weight if adversarial else 1.0
        self.names = (*(("d", "g") if adversarial else ()), *self.distances)

    def of_discriminator(self, logits: Tensor) -> Tensor:
        """Half the sum of the cross-entropies of the fakes (first half) and the reals."""
        fake, real = logits.chunk(2)
        return (F.softplus(fake) + F.softplus(-real)).mean() / 2

    def of_generator(
        self, logits: Tensor | None, fake: Tensor, real: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """The total, and its unweighted terms."""
        terms = [DISTANCES[name](fake, real) for name in self.distances]
        weighted = [self.weight * term for term in terms]
        if logits is not None:
            terms.insert(0, F.softplus(-logits).mean())
            weighted.append(terms[0])
        return sum(weighted[1:], weighted[0]), [term.detach() for term in terms]

    def objective(
        self, generator: nn.Module, discriminator: nn.Module | None, learn: Learners
    ) -> Objective:
        """Bind the step to its nets."""
        of_discriminator = learn.fuse(self.of_discriminator)
        of_generator = learn.fuse(self.of_generator)

        def step(batch: tuple[Tensor, ...], keys: Tensor) -> list[Tensor]:
            source, real = batch
            given = (source,) if self.conditional else ()
            fake = generator(source, keys)
            losses, logits = [], None
            if discriminator is not None:
                loss = of_discriminator(discriminator((*given, fake.detach()), (*given, real)))
                learn.discriminator(loss)
                losses.append(loss.detach())
                with frozen(discriminator):
                    logits = discriminator((*given, fake))
            total, terms = of_generator(logits, fake, real)
            learn.generator(total)
            return losses + terms

        return step
