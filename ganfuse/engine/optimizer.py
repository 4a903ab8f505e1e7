"""Backward pass and update of one net.

Alone on a device, each parameter is updated on a side stream as soon as its gradient exists, and no
gradient buffer is needed. With several ranks, or with loss scaling, gradients gather in one flat
buffer, whose buckets are reduced while backward runs on.
"""

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from ganfuse.engine.settings import Settings
from ganfuse.kernels.block import Block
from ganfuse.kernels.runtime import Runtime
from ganfuse.kernels.smooth import ripple
from ganfuse.kernels.update import Hyper, State, update
from ganfuse.kernels.weights import Slot, Weights

BUCKET_ELEMENTS = 8 * 2**20
_FIRST_LOSS_SCALE = 2.0**12
_GROWTH_INTERVAL = 2000


def schedule(settings: Settings, steps: np.ndarray, total: int, ratio: float) -> np.ndarray:
    """Each step's scalars, as steps × `Hyper`. `ratio` multiplies the learning rate."""
    count = steps + 1.0
    beta1 = settings.momentum(steps, total)
    table = np.zeros((len(steps), len(Hyper)))
    table[:, Hyper.RATE] = ratio * settings.rate(steps, total)
    table[:, Hyper.BETA1] = beta1
    table[:, Hyper.BETA2] = settings.beta2
    table[:, Hyper.COUNT] = count
    table[:, Hyper.FIRST_FIX] = 1 / (1 - beta1**count)
    table[:, Hyper.SECOND_FIX] = (1 - settings.beta2**count) ** -0.5
    # The average is short at first, so that it forgets the random start.
    table[:, Hyper.AVERAGE] = 1 - np.minimum(settings.ema, count / (count + 9))
    return table


class Optimizer:
    """`hyper` holds the current step's scalars. `share` is this rank's part of the global batch."""

    def __init__(
        self,
        net: nn.Module,
        runtime: Runtime,
        settings: Settings,
        hyper: Tensor,
        averaged: bool,
        share: float = 1.0,
    ) -> None:
        self.net, self.runtime = net, runtime
        self.weights = Weights(net, runtime)
        master, low = self.weights.master, self.weights.low
        self.state = State(
            master,
            torch.zeros_like(master),
            torch.zeros_like(master) if settings.optimizer == "adam" else None,
            master.clone() if averaged else None,
            None if low is master else low,
            hyper,
            (settings.beta1, settings.beta2),
        )
        # Off while a rank warms up alone.
        self.reduces = dist.is_initialized()
        self._scales = runtime.dtype == torch.float16
        self._share = share
        self.loss_scale = master.new_tensor(_FIRST_LOSS_SCALE, dtype=torch.float32)
        self.clean_steps = master.new_zeros((), dtype=torch.int32)
        self._gradients = torch.zeros_like(master) if gathers(runtime.dtype) else None
        self._received: set[Slot] = set()
        self._buckets = _buckets(self.weights.slots)
        self._sent: dict[int, dist.Work | None] = {}
        smooth = {b.weight for b in net.modules() if isinstance(b, Block) and b.spec.smooth}
        self._smooth = [slot for slot in self.weights.slots if slot.parameter in smooth]
        self._ripple = ripple().to(master)
        for slot in self.weights.slots:
            slot.receive = self._receive
            slot.state = self.state.cut(slot.span) if self._gradients is None else None

    def minimise(self, *terms: Tensor | tuple[Tensor, float]) -> None:
        """Take one step down the sum of these losses, each of which may come with a weight."""
        self._received.clear()
        self._sent.clear()
        slots = self.weights.slots
        weighted = [(term, 1.0) if isinstance(term, Tensor) else term for term in terms]
        losses, seeds = [loss for loss, _ in weighted], [self._seed(w) for _, w in weighted]
        # Fused operators hand their gradients to the slots; autograd returns those of the rest.
        parameters = [slot.parameter for slot in slots]
        found = torch.autograd.grad(losses, parameters, seeds, allow_unused=True)
        for slot, gradient in zip(slots, found, strict=True):
            if gradient is not None:
                with self.runtime.aside(gradient):
                    self._receive(slot, _stored(slot, gradient)[None])
        self.runtime.join()
        if self._gradients is not None:
            self._apply_gathered(self._gradients)
            for slot in self._smooth:
                self._constrain(slot)

    def tensors(self) -> dict[str, Tensor]:
        """Live views of all that a checkpoint must hold, in the parameters' own shapes."""
        named = {f"buffers.{name}": buffer for name, buffer in self.net.named_buffers()}
        for field in ("master", "first", "second", "average"):
            flat = getattr(self.state, field)
            for slot in self.weights.slots if flat is not None else ():
                named[f"{field}.{slot.name}"] = slot.view(flat[slot.span])
        return named | {"loss_scale": self.loss_scale, "clean_steps": self.clean_steps}

    def _seed(self, weight: float) -> Tensor:
        """What backward starts from."""
        seed = self.runtime.constant(weight * self._share)
        return seed * self.loss_scale if self._scales else seed

    def _receive(self, slot: Slot, parts: Tensor | None) -> None:
        if slot in self._received:
            raise RuntimeError(f"{slot.name} entered one loss through two calls of its net")
        self._received.add(slot)
        if self._gradients is None:
            assert slot.state is not None
            if parts is not None:
                update(self.runtime, parts.flatten(1), slot.state)
            if slot in self._smooth:
                self._constrain(slot)
            return
        assert parts is not None
        torch.sum(parts.flatten(1), 0, dtype=self._gradients.dtype, out=self._gradients[slot.span])
        for index, bucket in enumerate(self._buckets):
            if slot in bucket and self._received.issuperset(bucket):
                self._send(self._gradients, index)

    def _constrain(self, slot: Slot) -> None:
        state = self.state.cut(slot.span)
        projection = self._ripple * (1 - state.hyper[Hyper.SKIP])
        removed = (projection @ state.master.view(slot.shape[0], 16, -1)).view(-1)
        state.master.sub_(removed)
        if state.average is not None:
            # The average has just taken this share of what was removed.
            state.average.addcmul_(removed, state.hyper[Hyper.AVERAGE], value=-1)
        if state.low is not None:
            state.low.copy_(state.master)

    def _send(self, gradients: Tensor, index: int) -> None:
        flat = gradients[_span(self._buckets[index])]
        self._sent[index] = dist.all_reduce(flat, async_op=True) if self.reduces else None

    def _apply_gathered(self, gradients: Tensor) -> None:
        for index in range(len(self._buckets)):
            if index not in self._sent:
                self._send(gradients, index)
        for index, work in self._sent.items():
            if work is not None:
                work.wait()
            if not self._scales:
                span = _span(self._buckets[index])
                update(self.runtime, gradients[None, span], self.state.cut(span))
        if self._scales:
            overflow = torch.zeros_like(self.loss_scale)
            inverse = self.loss_scale.reciprocal()
            torch._amp_foreach_non_finite_check_and_unscale_([gradients], overflow, inverse)
            self.state.hyper[Hyper.SKIP].copy_(overflow.maximum(self.state.hyper[Hyper.SKIP]))
            update(self.runtime, gradients[None], self.state)
            torch._amp_update_scale_(
                self.loss_scale, self.clean_steps, overflow, 2.0, 0.5, _GROWTH_INTERVAL
            )


def gathers(dtype: torch.dtype) -> bool:
    """Whether all gradients must be known before any is applied."""
    return dist.is_initialized() or dtype == torch.float16


def _stored(slot: Slot, gradient: Tensor) -> Tensor:
    """A gradient from autograd, laid out like the slot."""
    if gradient.ndim != 4 and gradient.shape == slot.shape:
        return gradient.contiguous().view(-1)
    stored = gradient.new_zeros(slot.shape)
    slot.view(stored).copy_(gradient)
    return stored


def _buckets(slots: list[Slot]) -> list[list[Slot]]:
    """Runs of neighbouring slots, from the last, whose gradients come first."""
    buckets: list[list[Slot]] = [[]]
    for slot in reversed(slots):
        if buckets[-1] and buckets[-1][-1].span.stop - slot.span.stop >= BUCKET_ELEMENTS:
            buckets.append([])
        buckets[-1].insert(0, slot)
    return buckets


def _span(bucket: list[Slot]) -> slice:
    return slice(bucket[0].span.start, bucket[-1].span.stop)
