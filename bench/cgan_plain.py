"""The class-conditional nets and their step in stock torch: what the engine is timed against.

eager  fp32 with torch's TF32 defaults, the default optimiser, three passes through D.
tuned  bf16 autocast, channels-last, `torch.compile`, real and fake in one pass where the norm
       allows, a fused or compiled optimiser, and ten steps in one CUDA graph.

Both take their batches from images that are already on the device, and keep a constant rate. D is
frozen while G learns. Each net lists its parameters in the engine's order.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bench.baselines import _captured, _channels_last, _compiled, _cross_entropy, _descend, has_bf16
from ganfuse.engine.cgan.settings import CganSettings

CLASSES, SIDE, NOISE = 10, 28, 100
STEPS_PER_GRAPH = 10


class Maxout(nn.Linear):
    def __init__(self, inputs: int, units: int, pieces: int, dropout: float) -> None:
        super().__init__(inputs, pieces * units)
        self.pieces, self.dropout = pieces, dropout

    def forward(self, x: Tensor) -> Tensor:
        best = super().forward(x).unflatten(1, (self.pieces, -1)).max(1).values
        return F.dropout(best, self.dropout)


class Joined(nn.Module):
    """An input and a one-hot label, each through its branch and then together through `trunk`."""

    def __init__(self, first: nn.Module, label: nn.Module, *trunk: nn.Module) -> None:
        super().__init__()
        self.first, self.label, self.trunk = first, label, nn.Sequential(*trunk)

    def forward(self, x: Tensor, labels: Tensor) -> Tensor:
        one_hot = (labels[:, None] == torch.arange(CLASSES, device=x.device)).to(x.dtype)
        return self.trunk(torch.cat([self.first(x.flatten(1)), self.label(one_hot)], 1))


class Maps(nn.Module):
    """Rows as channels-last maps."""

    def __init__(self, side: int) -> None:
        super().__init__()
        self.side = side

    def forward(self, x: Tensor) -> Tensor:
        return x.unflatten(1, (self.side, self.side, -1)).permute(0, 3, 1, 2)


class Scorer(nn.Module):
    """The convolutional discriminator."""

    def __init__(self, width: int, normed: bool) -> None:
        super().__init__()
        self.features = nn.Sequential(
            *(nn.Conv2d(1, width, 4, 2, 1), _leaky()),
            nn.Conv2d(width, 2 * width, 4, 2, 1, bias=not normed),
            *(nn.BatchNorm2d(2 * width) if normed else nn.Identity(), _leaky()),
        )
        self.head = nn.Sequential(
            nn.Linear(2 * width * 49, 256), _leaky(), nn.Linear(256, 1 + 2 * CLASSES)
        )

    def forward(self, x: Tensor, labels: Tensor) -> Tensor:
        return self.head(self.features(x).permute(0, 2, 3, 1).flatten(1))


def nets(settings: CganSettings) -> tuple[nn.Module, nn.Module]:
    """G and D for MNIST."""
    chain, linear, pixels, rate = nn.Sequential, nn.Linear, SIDE**2, settings.dropout
    if settings.nets == "maxout":
        return Joined(
            chain(linear(NOISE, 200), nn.ReLU()),
            chain(linear(CLASSES, 1000), nn.ReLU()),
            *(linear(1200, 1200), nn.ReLU(), linear(1200, pixels), nn.Sigmoid(), Maps(SIDE)),
        ), Joined(
            chain(nn.Dropout(settings.image_dropout), Maxout(pixels, 240, 5, rate)),
            Maxout(CLASSES, 50, 5, rate),
            *(Maxout(290, 240, settings.joint_pieces, rate), linear(240, 1)),
        )
    if settings.nets == "embedding":
        return Joined(
            *(nn.Identity(), linear(CLASSES, 10), linear(NOISE + 10, 128), _leaky()),
            *(_normed(size, 2 * size) for size in (128, 256, 512)),
            *(linear(1024, pixels), nn.Tanh(), Maps(SIDE)),
        ), Joined(
            *(nn.Identity(), linear(CLASSES, 10), linear(pixels + 10, 512), _leaky()),
            *(chain(linear(512, 512), _leaky(), nn.Dropout(rate)) for _ in range(2)),
            linear(512, 1),
        )
    width = settings.width
    return Joined(
        *(nn.Identity(), nn.Identity(), _normed(NOISE + CLASSES, 2 * width * 49), Maps(7)),
        *(nn.ConvTranspose2d(2 * width, width, 4, 2, 1, bias=False), nn.BatchNorm2d(width)),
        *(_leaky(), nn.ConvTranspose2d(width, 1, 4, 2, 1), nn.Tanh()),
    ), Scorer(width, settings.norm == "batch")


class Eager:
    """`order` is steps × batch indices into `images` (N×H×W×1 uint8), used in a cycle."""

    def __init__(
        self,
        generator: nn.Module,
        discriminator: nn.Module,
        settings: CganSettings,
        data: tuple[Tensor, Tensor, Tensor],
    ) -> None:
        torch.backends.cudnn.benchmark = True
        self.generator, self.discriminator, self.settings = generator, discriminator, settings
        self.images, self.labels, self.order = data
        self.cursor = self.order.new_zeros(1)
        self.weights = [weight.detach() for weight in generator.parameters()]
        self.average = [weight.clone() for weight in self.weights]
        self.optimizers = [self.optimizer(net) for net in (generator, discriminator)]
        self.parts: list[Callable[..., Any]] = [self.draw, self.loss_d, self.loss_g]

    def optimizer(self, net: nn.Module, **options: Any) -> torch.optim.Optimizer:
        settings = self.settings
        rate = settings.lr * (settings.lr_ratio if net is self.discriminator else 1)
        if settings.optimizer == "sgd":
            options.pop("capturable", None)
            return torch.optim.SGD(net.parameters(), rate, settings.beta1, **options)
        return torch.optim.Adam(net.parameters(), rate, (settings.beta1, settings.beta2), **options)

    def run(self, steps: int) -> Tensor:
        """The last of these steps' losses."""
        return [self.step() for _ in range(steps)][-1]

    def step(self) -> Tensor:
        return self.learn(*self.parts[0]())

    def draw(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The next reals and their labels, and fakes and theirs."""
        index = self.order[self.cursor % len(self.order)][0]
        self.cursor.add_(1)
        real, given = self.images[index].permute(0, 3, 1, 2), self.labels[index]
        real = real / 255 if self.settings.nets == "maxout" else real / 127.5 - 1
        asked = torch.randint_like(given, CLASSES) if self.settings.nets == "embedding" else given
        if self.settings.noise == "normal":
            noise = torch.randn(len(index), NOISE, device=real.device)
        else:
            noise = (torch.rand(len(index), NOISE, device=real.device) - 0.5) * 12**0.5
        return real, given, self.call(self.generator, noise, asked), asked

    def learn(self, real: Tensor, given: Tensor, fake: Tensor, asked: Tensor) -> Tensor:
        """Update both nets, and give D's loss and G's."""

        def judge() -> Tensor:
            self.discriminator.requires_grad_(True)
            self.descend(1, loss := self.parts[1](real, given, fake.detach(), asked))
            return loss.detach()

        def fool() -> Tensor:
            self.discriminator.requires_grad_(False)
            self.descend(0, loss := self.parts[2](fake, asked))
            return loss.detach()

        first = self.settings.nets == "embedding"
        return torch.stack([fool(), judge()][::-1] if first else [judge(), fool()])

    def descend(self, player: int, loss: Tensor) -> None:
        _descend(self.optimizers[player], loss)
        if player == 0 and self.settings.ema:
            torch._foreach_lerp_(self.average, self.weights, 1 - self.settings.ema)

    def call(self, net: nn.Module, x: Tensor, labels: Tensor) -> Tensor:
        return net(x, labels)

    def scores(
        self, fake: Tensor, asked: Tensor, real: Tensor, given: Tensor
    ) -> tuple[Tensor, ...]:
        return self.call(self.discriminator, fake, asked), self.call(
            self.discriminator, real, given
        )

    def loss_d(self, real: Tensor, given: Tensor, fake: Tensor, asked: Tensor) -> Tensor:
        of_fake, of_real = self.scores(fake, asked, real, given)
        both = self._cost(of_fake, asked, 0.0) + self._cost(of_real, given, 1.0)
        return self._classified(both / 2, of_real, given)

    def loss_g(self, fake: Tensor, asked: Tensor) -> Tensor:
        scores = self.call(self.discriminator, fake, asked)
        return self._classified(self._cost(scores, asked, 1.0), scores, asked)

    def _cost(self, scores: Tensor, labels: Tensor, target: float) -> Tensor:
        if self.settings.nets == "conv":
            scores = scores[:, :1] + scores.gather(1, 1 + labels[:, None])
        if self.settings.loss == "least-squares":
            return (scores - target).square().mean()
        return _cross_entropy(scores, target)

    def _classified(self, loss: Tensor, scores: Tensor, labels: Tensor) -> Tensor:
        if self.settings.nets != "conv":
            return loss
        return loss + self.settings.classifier_weight * F.cross_entropy(
            scores[:, -CLASSES:], labels
        )


class Tuned(Eager):
    """`update` is "fused", for torch's fused optimiser, or "compiled", for one that Inductor fuses.

    The warm-up trains for some steps. `mode` is `torch.compile`'s.
    """

    def __init__(self, *arguments: Any, update: str = "fused", mode: str | None = None) -> None:
        self.device = arguments[3][0].device
        self.bf16 = has_bf16(self.device)
        super().__init__(*map(_channels_last, arguments[:2]), *arguments[2:])
        self.one_pass = self.settings.nets != "conv" or self.settings.norm != "batch"
        self.parts = [_compiled(part, mode) for part in self.parts]
        self.updates = [self._update(player, mode) for player in (0, 1) if update == "compiled"]
        self.replay = _captured(lambda: Eager.run(self, STEPS_PER_GRAPH), self.device)

    def optimizer(self, net: nn.Module, **options: Any) -> torch.optim.Optimizer:
        return super().optimizer(net, fused=True, capturable=self.device.type == "cuda")

    def run(self, steps: int) -> Tensor:
        return [self.replay() for _ in range(steps // STEPS_PER_GRAPH)][-1]

    def descend(self, player: int, loss: Tensor) -> None:
        if not self.updates:
            return super().descend(player, loss)
        weights = self.optimizers[player].param_groups[0]["params"]
        return self.updates[player](torch.autograd.grad(loss, weights))

    def call(self, net: nn.Module, x: Tensor, labels: Tensor) -> Tensor:
        with torch.autocast(self.device.type, torch.bfloat16, self.bf16, cache_enabled=False):
            return net(x, labels).float()

    def scores(
        self, fake: Tensor, asked: Tensor, real: Tensor, given: Tensor
    ) -> tuple[Tensor, ...]:
        if not self.one_pass:
            return super().scores(fake, asked, real, given)
        both = torch.cat([fake, real]), torch.cat([asked, given])
        return self.call(self.discriminator, *both).chunk(2)

    def _update(self, player: int, mode: str | None) -> Callable[..., None]:
        settings, group = self.settings, self.optimizers[player].param_groups[0]
        weights, rate = [weight.detach() for weight in group["params"]], group["lr"]
        first, second = ([torch.zeros_like(weight) for weight in weights] for _ in range(2))
        count = torch.zeros((), device=self.device)

        def update(gradients: tuple[Tensor, ...]) -> None:
            if settings.optimizer == "sgd":
                torch._foreach_mul_(first, settings.beta1)
                torch._foreach_add_(first, gradients)
                moves = torch._foreach_mul(first, rate)
            else:
                count.add_(1)
                torch._foreach_lerp_(first, gradients, 1 - settings.beta1)
                squares = torch._foreach_mul(gradients, gradients)
                torch._foreach_lerp_(second, squares, 1 - settings.beta2)
                scales = torch._foreach_sqrt(torch._foreach_div(second, 1 - settings.beta2**count))
                moves = torch._foreach_div(first, torch._foreach_add(scales, 1e-8))
                moves = torch._foreach_mul(moves, rate / (1 - settings.beta1**count))
            torch._foreach_sub_(weights, moves)
            if player == 0 and settings.ema:
                torch._foreach_lerp_(self.average, weights, 1 - settings.ema)

        return _compiled(update, mode)


def _leaky() -> nn.Module:
    return nn.LeakyReLU(0.2)


def _normed(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs), _leaky())
