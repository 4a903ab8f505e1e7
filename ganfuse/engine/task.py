"""What the training loop needs from a kind of model: nets, an objective and data."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from torch import Tensor, nn

from ganfuse.engine.sampling import Sampler


class Source(Protocol):
    """Training examples, delivered on the device."""

    @property
    def count(self) -> int:
        """The number of examples."""

    def plan(self, index: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """On the host: turn a sampler's draw (steps × places) into steps × places × k int64s."""

    def batch(self, rows: Tensor) -> tuple[Tensor, ...]:
        """Inside the CUDA graph: build a batch from one step's places × k rows of the plan."""

    def stream(self, sampler: Sampler, first_step: int) -> Generator[None, None, None] | None:
        """None if the data lives on the device.

        Otherwise each `next` copies one step's data into fixed buffers, which `batch` reads.
        `batch` must also work, on any finite values, before the first `next`.
        """


class Minimise(Protocol):
    """Runs backward and updates one net."""

    def __call__(self, *terms: Tensor | tuple[Tensor, float]) -> None:
        """The loss is the sum of `terms`, each of which may come with a weight."""


@dataclass(frozen=True)
class Learners:
    """What an objective calls to train.

    A parameter may enter a loss through one call of its net only. `fuse` wraps a pure function of
    tensors in `torch.compile` where that pays; call it once, when the objective is built.
    """

    generator: Minimise
    discriminator: Minimise
    fuse: Callable[[Callable[..., Any]], Callable[..., Any]]


# One whole step: (batch, one key for each example) → the losses, as 0-d tensors. It runs inside
# a CUDA graph, so it neither reads values on the host nor uses torch's random generators.
Objective = Callable[[tuple[Tensor, ...], Tensor], Sequence[Tensor]]


@dataclass(frozen=True)
class Validation:
    """A generator's results on held-out data. The lowest `criterion` marks the best model."""

    scores: dict[str, float]
    criterion: float | None = None
    # Rows of H×W×3 uint8 pictures, and a heading for each column and each row.
    pictures: Sequence[Sequence[np.ndarray]] = ()
    columns: Sequence[str] = ()
    captions: Sequence[str] = ()
    warnings: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class Task:
    """A kind of model on one data set."""

    # The JSON description stored with the generator; its "kind" is pix2pix, cgan or tags.
    card: dict[str, Any]
    generator: nn.Module
    discriminator: nn.Module | None
    source: Source
    objective: Callable[[Learners], Objective]
    loss_names: tuple[str, ...]
    # Takes a plain copy of the generator in eval mode. It must change no state.
    validate: Callable[[nn.Module], Validation]
    # Identifies the training data, so that a run is not resumed on other data.
    fingerprint: str = ""
    # Names of the examples that were held out of training, to be listed in the run.
    held_out: Sequence[str] = ()
    # Tensors that only the model file holds, such as a frozen feature net.
    attachments: Callable[[], dict[str, Tensor]] = field(default=dict)
    # Small nets are bound by launches, and gain from many steps in one graph.
    steps_per_graph: int = 1


@contextmanager
def frozen(net: nn.Module) -> Iterator[None]:
    """Calls of `net` made inside pass gradients to their inputs and none to its parameters."""
    net.requires_grad_(False)
    try:
        yield
    finally:
        net.requires_grad_(True)
