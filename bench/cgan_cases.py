"""The engine and both baselines set up for a class-conditional recipe, on MNIST-sized data."""

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bench import cgan_plain
from bench.runs import Run, stepping
from ganfuse.engine.cgan.data import Classes, load
from ganfuse.engine.cgan.recipes import RECIPES
from ganfuse.engine.cgan.task import build_task
from ganfuse.engine.sampling import Sampler
from ganfuse.engine.step import Stepper
from ganfuse.engine.task import Task

RECIPE_NAMES = ("paper", "maxout", "embedding", "conv")
# The two ways in which the tuned baseline can update its weights.
UPDATES = ("fused", "compiled")


@cache
def images(count: int) -> Classes:
    """Noise, in which each class is bright in a band of its own."""
    random = np.random.default_rng(0)
    labels = np.arange(count) % cgan_plain.CLASSES
    band = np.arange(cgan_plain.SIDE)[:, None] // 3 == labels[:, None, None]
    pixels = random.integers(128, size=(count, *[cgan_plain.SIDE] * 2), dtype=np.uint8)
    return load((pixels + band * np.uint8(127), labels))


class Setup:
    """All contenders start from the same weights. `settings` override the recipe's."""

    def __init__(
        self, recipe: str, device: torch.device | str, count: int = 25_000, **settings: Any
    ) -> None:
        self.settings = replace(RECIPES[recipe](), **settings)
        self.device, self.data = torch.device(device), images(count)

    def task(self) -> Task:
        torch.manual_seed(self.settings.seed)
        return build_task(self.data, self.settings, self.device)

    def engine(self, **options: Any) -> Stepper:
        stepper = Stepper(self.task(), self.settings, self.device, **options)
        stepper.start()
        return stepper

    def eager(self, dtype: torch.dtype = torch.float32) -> cgan_plain.Eager:
        return cgan_plain.Eager(*self._arguments(dtype))

    def tuned(self, **options: Any) -> cgan_plain.Tuned:
        return cgan_plain.Tuned(*self._arguments(torch.float32), **options)

    def checked_engine(self) -> Run:
        run = stepping(self.engine())
        found = torch.stack([run(1) for _ in range(3)]).cpu()
        torch.testing.assert_close(found, self.first_losses(3), rtol=0.03, atol=0.005)
        return run

    def checked_eager(self) -> Run:
        eager, expected = self.eager(), self.first_losses(1)[0]
        # Its noise and masks are torch's, so it agrees with the engine only on average.
        torch.testing.assert_close(eager.step().cpu(), expected, rtol=0.2, atol=0.05)
        return eager.run

    def checked_tuned(self, update: str) -> Run:
        tuned, eager = self.tuned(update=update), self.eager()
        assert not any(map(torch.equal, eager.weights, tuned.weights))
        # At the tuned baseline's weights, and over enough draws to average the masks out.
        eager.generator.load_state_dict(tuned.generator.state_dict())
        eager.discriminator.load_state_dict(tuned.discriminator.state_dict())
        eager.cursor.copy_(tuned.cursor)
        with torch.no_grad():
            losses = [
                sum(net.loss_d(*net.draw()) for _ in range(20)) / 20 for net in (tuned, eager)
            ]
        torch.testing.assert_close(*losses, rtol=0.1, atol=0.02)
        return tuned.run

    def first_losses(self, steps: int) -> Tensor:
        """steps × losses, by torch's operators in float64 under the engine's noise and masks."""
        exact = replace(self.settings, precision="fp64")
        stepper = Stepper(self.task(), exact, self.device, compile=False, force="^torch$")
        return torch.stack([stepper.run(step, 1) for step in range(steps)]).float().cpu()

    def _arguments(self, dtype: torch.dtype) -> tuple[Any, ...]:
        task, nets = self.task(), cgan_plain.nets(self.settings)
        for source, target in zip((task.generator, task.discriminator), nets, strict=True):
            assert source is not None
            for given, own in zip(source.parameters(), target.parameters(), strict=True):
                own.data.copy_(given.data.reshape(own.shape))
        sampler = Sampler(self.settings.seed, task.source.count, self.settings.batch_size)
        arrays = (*self.data.train, sampler.draw(0, 200)[0])
        data = tuple(torch.from_numpy(array).to(self.device) for array in arrays)
        return *(net.to(self.device, dtype) for net in nets), self.settings, data
