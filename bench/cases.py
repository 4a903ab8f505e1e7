"""The cases of the step's benchmark, and the engine and both baselines set up for one.

All three start from the same weights and see the same crops of the same synthetic images.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from bench import baselines, plain
from ganfuse.engine.pix2pix import nets
from ganfuse.engine.pix2pix.objective import Loss
from ganfuse.engine.sampling import Sampler
from ganfuse.engine.settings import Settings
from ganfuse.engine.step import Stepper
from ganfuse.engine.task import Task, Validation
from ganfuse.kernels.block import NormKind
from ganfuse.kernels.crop import crop
from ganfuse.kernels.hashing import fold
from ganfuse.kernels.random import dropout

PLANNED_STEPS = 256


@dataclass(frozen=True)
class Case:
    """The defaults are the paper's facades run."""

    batch: int = 1
    size: tuple[int, int] = (256, 256)
    inputs: int = 3
    outputs: int = 3
    width: int = 64
    norm: NormKind = "image"
    field: int = 70
    skips: bool = True
    loss: str = "l1+cgan"
    images: int = 128


CASES = {
    "batch1": Case(),
    "batch4": Case(batch=4),
    "batch8": Case(batch=8),
    "batch16": Case(batch=16),
    "batch64": Case(batch=64),
    "128px": Case(size=(128, 128)),
    "512px": Case(size=(512, 512)),
    "256x512": Case(size=(256, 512)),
    "1to1": Case(inputs=1, outputs=1),
    "6to3": Case(inputs=6),
    "width32": Case(width=32),
    "batchnorm": Case(batch=4, norm="batch"),
    "field1": Case(field=1),
    "field16": Case(field=16),
    "field286": Case(field=286),
    "64px": Case(batch=8, size=(64, 64), width=32),
}


class Images:
    """A `Source` of random uint8 pairs on the device, with the paper's margin for jitter."""

    def __init__(self, case: Case, device: torch.device) -> None:
        self.count, self.size = case.images, case.size
        self.stored = tuple(side * 286 // 256 for side in case.size)
        random = torch.Generator().manual_seed(0)

        def paint(channels: int) -> Tensor:
            # Images differ in brightness, so that a wrong batch shows in the losses.
            shape = (self.count, *self.stored, channels)
            tone = torch.randint(192, (self.count, 1, 1, channels), generator=random).byte()
            return torch.randint(64, shape, generator=random, dtype=torch.uint8).add_(tone)

        self.sides = [paint(channels).to(device) for channels in (case.inputs, case.outputs)]
        self.units = [
            [torch.full(side.shape[3:], value, device=device) for value in (1 / 127.5, -1.0)]
            for side in self.sides
        ]

    def plan(self, index: np.ndarray, keys: np.ndarray) -> np.ndarray:
        top, left, mirrored = self._jitter(keys)
        height, width = self.stored
        first = (index * height + top) * width + left + mirrored * (self.size[1] - 1)
        return np.stack([first, np.full_like(first, width), 1 - 2 * mirrored], -1)

    def batch(self, rows: Tensor) -> tuple[Tensor, ...]:
        return tuple(
            crop(side.flatten(0, 2), rows, self.size, *units)
            for side, units in zip(self.sides, self.units, strict=True)
        )

    def stream(self, sampler: Sampler, first_step: int) -> None:
        return None

    def stock(self, sampler: Sampler) -> baselines.Jitter:
        """The same batches for a baseline."""
        index, keys = sampler.draw(0, PLANNED_STEPS)
        plan = torch.from_numpy(np.stack([index, *self._jitter(keys)], -1))
        sources, targets = self.sides
        return baselines.Jitter(sources, targets, plan.to(sources.device), self.size)

    def _jitter(self, keys: np.ndarray) -> list[np.ndarray]:
        choices = [full - side + 1 for full, side in zip(self.stored, self.size, strict=True)]
        return [fold(keys, 100 + use) % count for use, count in enumerate([*choices, 2])]


class Setup:
    """Builds the contenders for one case. `settings` are fields of `Settings`."""

    def __init__(self, case: Case, device: torch.device | str, **settings: Any) -> None:
        self.case, self.device = case, torch.device(device)
        self.settings = Settings(batch_size=case.batch, **{"steps": 100_000, **settings})
        self.sampler = Sampler(self.settings.seed, case.images, case.batch)
        self.loss = Loss(case.loss)

    @cached_property
    def images(self) -> Images:
        return Images(self.case, self.device)

    def engine(self, **options: Any) -> Stepper:
        """A started `Stepper`; `options` go to its constructor."""
        stepper = Stepper(self.task(), self.settings, self.device, **options)
        stepper.start()
        return stepper

    def task(self) -> Task:
        """The engine's nets, on the host, with their objective and data."""
        generator, discriminator = self.nets()
        return Task(
            card={"kind": "pix2pix"},
            generator=generator,
            discriminator=discriminator,
            source=self.images,
            objective=partial(self.loss.objective, generator, discriminator),
            loss_names=self.loss.names,
            validate=lambda _: Validation({}),
        )

    def eager(self) -> baselines.Eager:
        generator, discriminator = self.plain_nets()
        data = self.images.stock(self.sampler)
        return baselines.Eager(generator, discriminator, data, self.case.loss)

    def tuned(self, **options: Any) -> baselines.Tuned:
        generator, discriminator = self.plain_nets()
        assert discriminator is not None and self.case.loss == "l1+cgan"
        return baselines.Tuned(generator, discriminator, self.images.stock(self.sampler), **options)

    def nets(self) -> tuple[nets.Generator, nn.Module | None]:
        """The engine's nets at their first weights, on the host."""
        torch.manual_seed(self.settings.seed)
        return self._build(nets.Generator, nets.discriminator)

    def plain_nets(self) -> tuple[plain.Generator, nn.Module | None]:
        """Plain nets with the same weights, on the device."""
        with torch.device(self.device):
            built = self._build(plain.Generator, plain.discriminator)
        for source, target in zip(self.nets(), built, strict=True):
            if source is not None:
                copy_weights(source, target)
        return built

    def keys(self, step: int) -> Tensor:
        """The keys from which the engine derives this step's dropout."""
        return torch.from_numpy(self.sampler.draw(step, 1)[1][0]).to(self.device)

    def first_losses(self, steps: int = 2) -> Tensor:
        """steps × losses, by the eager baseline under the engine's dropout masks."""
        eager = self.eager()
        losses = []
        for step in range(steps):
            share_dropout(eager.generator, self.keys(step))
            losses.append(eager.step())
        return torch.stack(losses).cpu()

    def _build(self, generator: Callable[..., Any], discriminator: Callable[..., Any]) -> Any:
        case = self.case
        shown = case.outputs + case.inputs * self.loss.conditional
        depth = nets.depth_for(case.size)
        return (
            generator(case.inputs, case.outputs, depth, case.width, case.norm, case.skips),
            discriminator(shown, case.field, case.width, case.norm)
            if self.loss.adversarial
            else None,
        )


class KeyedDropout(nn.Module):
    """Stands in for `nn.Dropout` and drops what the engine's block number `stream` drops."""

    def __init__(self, keys: Tensor, stream: int) -> None:
        super().__init__()
        self.keys, self.stream = keys, stream

    def forward(self, x: Tensor) -> Tensor:
        return dropout(x, self.keys, self.stream, 0.5)


def share_dropout(generator: nn.Module, keys: Tensor) -> None:
    """Give a plain generator the masks that the engine derives from `keys`."""
    net = cast(plain.Generator, generator)
    for stream, module in enumerate(net.up, start=len(net.down)):
        layer = cast(nn.Sequential, module)
        if not isinstance(layer[-1], nn.Identity):
            layer[-1] = KeyedDropout(keys, stream)


def tensors(net: nn.Module) -> list[Tensor]:
    """Parameters and running statistics, in an order that plain nets and the engine's share."""
    return [tensor for tensor in net.state_dict().values() if tensor.is_floating_point()]


def copy_weights(source: nn.Module, target: nn.Module) -> None:
    """Copy either way between a plain net and the engine's net of the same shape."""
    for given, taken in zip(tensors(source), tensors(target), strict=True):
        assert given.shape == taken.shape
        taken.copy_(given)


def check_losses(losses: Tensor, expected: Tensor, same_masks: bool) -> None:
    """Hold steps × losses to `Setup.first_losses`, with room for bf16 and for other dropout masks.

    Later steps get more room, because Adam's first update turns rounding into signs.
    """
    first, later = (0.015, 0.08) if same_masks else (0.06, 0.15)
    losses = losses.float().cpu()
    torch.testing.assert_close(losses[:1], expected[:1], rtol=first, atol=0)
    torch.testing.assert_close(losses[1:], expected[1:], rtol=later, atol=later / 4)
