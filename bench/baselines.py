"""What ganfuse is timed against: the paper's step, and inference, in stock torch.

eager  as the authors' PyTorch code runs it: fp32 with torch's TF32 defaults, NCHW,
       `cudnn.benchmark`, default Adam, three passes through D.
tuned  bf16 autocast, channels-last, `torch.compile`, fused Adam, real and fake in one pass where
       the norm allows, and the whole step in one CUDA graph.

Both take their batches from images that are already on the device. Nothing here comes from ganfuse.
"""

from collections.abc import Callable
from copy import deepcopy
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Result = TypeVar("Result")

ADAM: dict[str, Any] = {"lr": 2e-4, "betas": (0.5, 0.999)}
DISTANCES = {"l1": F.l1_loss, "l2": F.mse_loss}


class Jitter:
    """Batches of mirrored crops from two N×H×W×C uint8 tensors.

    `plan` is steps × batch × (image, top, left, mirrored), drawn ahead and used in a cycle.
    """

    def __init__(
        self, sources: Tensor, targets: Tensor, plan: Tensor, size: tuple[int, int]
    ) -> None:
        self.sides = sources, targets
        self.plan = plan
        self.size = size
        self.step = torch.zeros(1, dtype=torch.int64, device=plan.device)

    def __call__(self) -> tuple[Tensor, Tensor]:
        """The next inputs and targets: channels-last float32 from -1 to 1."""
        chosen = self.plan[self.step % len(self.plan)][0]
        self.step.add_(1)
        image, top, left, mirrored = chosen[:, :, None, None].unbind(1)
        down, across = (torch.arange(side, device=chosen.device) for side in self.size)
        rows = top + down[:, None]
        columns = left + torch.where(mirrored == 1, self.size[1] - 1 - across, across)
        source, target = (side[image, rows, columns].permute(0, 3, 1, 2) for side in self.sides)
        return source / 127.5 - 1, target / 127.5 - 1


class Eager:
    """The paper's step. `loss` joins l1, l2 and one of gan and cgan with +."""

    def __init__(
        self,
        generator: nn.Module,
        discriminator: nn.Module | None,
        data: Jitter,
        loss: str = "l1+cgan",
    ) -> None:
        torch.backends.cudnn.benchmark = True
        self.generator, self.discriminator, self.data = generator, discriminator, data
        self.terms = loss.split("+")
        nets = [generator] if discriminator is None else [generator, discriminator]
        self.optimizers = [torch.optim.Adam(net.parameters(), **ADAM) for net in nets]

    def step(self) -> Tensor:
        """Learn from the next batch."""
        return self.learn(*(side.contiguous() for side in self.data()))

    def learn(self, source: Tensor, real: Tensor) -> Tensor:
        """Update both nets. Returns D's loss, G's adversarial loss and the distances."""
        fake = self.generator(source)
        distances = [
            measure(fake, real) for name, measure in DISTANCES.items() if name in self.terms
        ]
        if self.discriminator is None:
            _descend(self.optimizers[0], sum(distances[1:], distances[0]))
            return torch.stack(distances).detach()

        def judge(image: Tensor, label: float) -> Tensor:
            assert self.discriminator is not None
            shown = torch.cat([source, image], 1) if "cgan" in self.terms else image
            return _cross_entropy(self.discriminator(shown), label)

        self.discriminator.requires_grad_(True)
        loss_d = (judge(fake.detach(), 0.0) + judge(real, 1.0)) / 2
        _descend(self.optimizers[1], loss_d)
        self.discriminator.requires_grad_(False)
        loss_g = judge(fake, 1.0)
        _descend(self.optimizers[0], loss_g + 100 * sum(distances))
        return torch.stack([loss_d, loss_g, *distances]).detach()


class Tuned:
    """The same L1 + cGAN step, as fast as stock torch makes it. `mode` is `torch.compile`'s."""

    def __init__(
        self,
        generator: nn.Module,
        discriminator: nn.Module,
        data: Jitter,
        compile: bool = True,
        mode: str | None = None,
    ) -> None:
        torch.backends.cudnn.benchmark = True
        self.generator, self.discriminator = map(_channels_last, (generator, discriminator))
        self.data = data
        self.device = data.plan.device
        self.bf16 = has_bf16(self.device)
        self.one_pass = not any(
            isinstance(part, nn.BatchNorm2d) for part in discriminator.modules()
        )
        self.optimizers = [
            torch.optim.Adam(
                net.parameters(), **ADAM, fused=True, capturable=self.device.type == "cuda"
            )
            for net in (generator, discriminator)
        ]
        # D changes between the parts, so they cannot be one compiled graph.
        parts: list[Callable[..., Any]] = [self._draw, self._loss_d, self._loss_g]
        self.parts = [_compiled(part, mode) if compile else part for part in parts]

        before = [deepcopy(net.state_dict()) for net in (generator, discriminator)]
        self.step: Callable[[], Tensor] = _captured(self._step, self.device)
        # Undo the warm-up in place, since the graph holds these addresses.
        for net, state in zip((generator, discriminator), before, strict=True):
            net.load_state_dict(state)
        for optimizer in self.optimizers:
            for moments in optimizer.state.values():
                torch._foreach_zero_(list(moments.values()))
        data.step.zero_()

    def _step(self) -> Tensor:
        draw, of_discriminator, of_generator = self.parts
        source, real, fake = draw()
        self.discriminator.requires_grad_(True)
        loss_d = of_discriminator(source, real, fake.detach())
        _descend(self.optimizers[1], loss_d)
        self.discriminator.requires_grad_(False)
        total, losses = of_generator(source, real, fake, loss_d.detach())
        _descend(self.optimizers[0], total)
        return losses

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, self.bf16, cache_enabled=False)

    def _draw(self) -> tuple[Tensor, Tensor, Tensor]:
        source, real = self.data()
        with self._autocast():
            return source, real, self.generator(source)

    def _loss_d(self, source: Tensor, real: Tensor, fake: Tensor) -> Tensor:
        pairs = [torch.cat([source, image], 1) for image in (fake, real)]
        with self._autocast():
            if self.one_pass:
                of_fake, of_real = self.discriminator(torch.cat(pairs)).chunk(2)
            else:
                of_fake, of_real = self.discriminator(pairs[0]), self.discriminator(pairs[1])
        return (_cross_entropy(of_fake.float(), 0.0) + _cross_entropy(of_real.float(), 1.0)) / 2

    def _loss_g(
        self, source: Tensor, real: Tensor, fake: Tensor, loss_d: Tensor
    ) -> tuple[Tensor, Tensor]:
        with self._autocast():
            logits = self.discriminator(torch.cat([source, fake], 1))
        loss_g, distance = _cross_entropy(logits.float(), 1.0), F.l1_loss(fake, real)
        return loss_g + 100 * distance, torch.stack([loss_d, loss_g, distance]).detach()


def eager_inference(generator: nn.Module, image: Tensor) -> Callable[[], Tensor]:
    """A call that translates `image`, which is on the device and spans -1 to 1."""
    torch.backends.cudnn.benchmark = True
    net, image = deepcopy(generator).eval(), image.contiguous()
    return torch.no_grad()(lambda: net(image))


def tuned_inference(
    generator: nn.Module, image: Tensor, mode: str | None = None
) -> Callable[[], Tensor]:
    """The same with bf16 weights, channels-last, compiled and in one CUDA graph."""
    dtype = torch.bfloat16 if has_bf16(image.device) else torch.float32
    net = _channels_last(deepcopy(generator)).to(dtype).eval().requires_grad_(False)

    def translate(x: Tensor) -> Tensor:
        return net(x.to(dtype, memory_format=torch.channels_last)).float()

    compiled = _compiled(translate, mode)
    return _captured(lambda: compiled(image), image.device)


def has_bf16(device: torch.device) -> bool:
    """Whether the device has bf16 instructions."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def _cross_entropy(logits: Tensor, label: float) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, torch.full_like(logits, label))


def _descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def _channels_last(net: nn.Module) -> nn.Module:
    return net.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def _compiled(function: Callable[..., Any], mode: str | None) -> Callable[..., Any]:
    return torch.compile(function, fullgraph=True, dynamic=False, mode=mode)


def _captured(call: Callable[[], Result], device: torch.device) -> Callable[[], Result]:
    """Warm `call` up and, on a GPU, return the replay of its CUDA graph."""
    # Each case of a benchmark run compiles the same functions anew.
    with torch._dynamo.config.patch(recompile_limit=256):
        if device.type != "cuda":
            call()
            return call
        side = torch.cuda.Stream(device)
        side.wait_stream(torch.cuda.current_stream(device))
        with torch.cuda.stream(side):
            for _ in range(3):
                call()
        torch.cuda.synchronize(device)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=side):
            result = call()

    # The graph holds only addresses: `call` keeps the tensors behind them alive.
    def replay(_owner: object = call) -> Result:
        graph.replay()
        return result

    return replay
