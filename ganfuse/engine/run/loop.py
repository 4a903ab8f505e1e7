"""The one training loop.

It queues steps a chunk at a time and reads each chunk's losses while later chunks run, so a GPU
never waits for the host. Copies for validation and checkpoints are queued in line with the steps,
and go to the recorder only once the losses up to them are known to be finite.
"""

import logging
import math
import sys
import time
from collections import deque
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ganfuse.engine.run.checkpoint import Checkpoint
from ganfuse.engine.run.interrupts import SIGNALS
from ganfuse.engine.run.progress import Display
from ganfuse.engine.run.ranks import Ranks
from ganfuse.engine.run.recorder import Recorder
from ganfuse.engine.run.request import Request
from ganfuse.engine.settings import Settings
from ganfuse.engine.step import Stepper
from ganfuse.engine.task import Task
from ganfuse.errors import GanfuseError

log = logging.getLogger("ganfuse")

SECONDS_BETWEEN_CHECKPOINTS = 120
CHUNK_SECONDS = 0.1
CHUNKS_AHEAD = 2


@dataclass(frozen=True)
class Intervals:
    """Steps between log lines, validations and checkpoints; None leaves these to the clock."""

    log: int
    validate: int
    checkpoint: int | None

    @staticmethod
    def of(request: Request, total: int, batch_size: int, steps_per_graph: int) -> "Intervals":
        """The user's intervals, or ones that cost a run of any length little."""

        def whole_graphs(steps: float) -> int:
            return math.ceil(steps / steps_per_graph) * steps_per_graph

        return Intervals(
            request.log_every or whole_graphs(min(total / 200, 100 * steps_per_graph)),
            request.validate_every or whole_graphs(max(total / 10, 1000 / batch_size)),
            request.checkpoint_every,
        )

    def next_stop(self, step: int) -> int:
        """The first step after this one at which something is due."""
        every = filter(None, (self.log, self.validate, self.checkpoint))
        return min((step // steps + 1) * steps for steps in every)


@dataclass
class _Chunk:
    """Queued steps up to `end`, and the copies that were queued after them."""

    end: int
    count: int
    losses: Tensor
    validate: bool = False
    generator: nn.Module | None = None
    state: dict[str, Tensor] | None = None
    # The sum of all the state, which is finite only if every value is.
    state_sum: Tensor | None = None
    done: torch.cuda.Event | None = None


@dataclass(kw_only=True)
class Loop:
    """Trains from `step` to the end, or until a signal or a failure. Only rank 0 has a recorder."""

    stepper: Stepper
    task: Task
    settings: Settings
    device: torch.device
    # Whether to queue chunks ahead of reading them. If not, it takes one step at a time, which
    # keeps the logs the same to the last bit wherever the run is stopped.
    overlaps: bool
    ranks: Ranks
    recorder: Recorder | None
    intervals: Intervals
    step: int
    # The steps since the last log line, and each loss's sum over them.
    unlogged: int
    sums: list[float]
    # Signals that have come to this rank; those of other ranks are added.
    signals: set[int]
    first_step_at: float = field(default=0.0, init=False)
    last_step_at: float = field(default=0.0, init=False)

    def run(self, display: Display) -> None:
        """Train, and hand the recorder the last state."""
        self._display = display
        self._chunk_steps = self.task.steps_per_graph if self.overlaps else 1
        self._stopping = False
        self._saved_step, self._saved_at = self.step, time.time()
        self._logged_step, self._logged_at = self.step, time.time()
        self.last_step_at = time.time()
        switch = sys.getswitchinterval()
        # By default a busy recorder would keep the interpreter for 5 ms between two launches.
        sys.setswitchinterval(1e-4 if self.overlaps else switch)
        try:
            self._train()
        finally:
            sys.setswitchinterval(switch)

    def _train(self) -> None:
        total, queued = self.stepper.total_steps, self.step
        ahead = CHUNKS_AHEAD if self.overlaps else 0
        running: deque[_Chunk] = deque()
        while queued < total and not self._stopping:
            end = min(queued + self._chunk_steps, self.intervals.next_stop(queued), total)
            losses = self.stepper.run(queued, end - queued)
            running.append(self._queue_copies(_Chunk(end, end - queued, losses)))
            queued = end
            if len(running) > ahead:
                self._settle(running.popleft())
        while running:
            self._settle(running.popleft())
        if self.recorder and (self._saved_step != self.step or not self.first_step_at):
            self._hand_over(self._queue_copies(_Chunk(self.step, 0, torch.empty(0)), last=True))

    def _queue_copies(self, chunk: _Chunk, last: bool = False) -> _Chunk:
        chunk.losses = chunk.losses.to("cpu", non_blocking=True)
        if self.recorder:
            finished, every = chunk.end >= self.stepper.total_steps, self.intervals.checkpoint
            chunk.validate = finished or (not last and chunk.end % self.intervals.validate == 0)
            overdue = time.time() - self._saved_at > SECONDS_BETWEEN_CHECKPOINTS
            save = last or finished or (chunk.end % every == 0 if every else overdue)
            if chunk.validate or save:
                chunk.generator = self.stepper.generator().float()
            if save:
                self._saved_step, self._saved_at = chunk.end, time.time()
                chunk.state, chunk.state_sum = _snapshot(self.stepper.state(), self.device)
        if self.device.type == "cuda":
            chunk.done = torch.cuda.Event()
            chunk.done.record()
        return chunk

    def _settle(self, chunk: _Chunk) -> None:
        if chunk.done:
            chunk.done.synchronize()
        now = time.time()
        slow = now - self.last_step_at > CHUNK_SECONDS / 2
        failed = bool(self.recorder and self.recorder.failure)
        votes = [slow, failed, *(number in self.signals for number in SIGNALS)]
        # Every rank acts on the sums alone, so all of them take the same steps.
        summed = self.ranks.add([*chunk.losses.tolist(), *votes])
        losses, (any_slow, any_failed, *signalled) = summed[: -len(votes)], summed[-len(votes) :]
        named = dict(zip(self.task.loss_names, losses, strict=True))
        if broken := [name for name, value in named.items() if not math.isfinite(value)]:
            raise _diverged(f"the {' and '.join(broken)} loss is", chunk.end)

        self.step, self.last_step_at = chunk.end, now
        self.first_step_at = self.first_step_at or now
        self.unlogged += chunk.count
        self.sums = [old + chunk.count * new for old, new in zip(self.sums, losses, strict=True)]
        if self.step % self.intervals.log == 0 or self.step == self.stepper.total_steps:
            self._log()
        self._hand_over(chunk)
        self._display.update(self.step, named)

        if self.overlaps and not any_slow and chunk.count == self._chunk_steps:
            self._chunk_steps *= 2
        self.signals.update(number for number, n in zip(SIGNALS, signalled, strict=True) if n)
        if any(signalled) and not self._stopping:
            log.info("stopping: saving the run first")
        self._stopping = self._stopping or bool(any_failed) or any(signalled)

    def _log(self) -> None:
        if self.recorder:
            batch, total = self.settings.batch_size, self.stepper.total_steps
            means = (value / self.unlogged for value in self.sums)
            numbers = {
                "epoch": self.step * batch / self.task.source.count,
                "lr": self.settings.rate(np.array([self.step - 1]), total)[0],
                **dict(zip(self.task.loss_names, means, strict=True)),
            }
            seconds = max(self.last_step_at - self._logged_at, 1e-9)
            self.recorder.log(self.step, numbers, (self.step - self._logged_step) * batch / seconds)
        self._logged_step, self._logged_at = self.step, self.last_step_at
        self.unlogged, self.sums = 0, [0.0] * len(self.sums)

    def _hand_over(self, chunk: _Chunk) -> None:
        if self.recorder is None or chunk.generator is None:
            return
        if chunk.done:
            chunk.done.synchronize()
        if chunk.state_sum is not None and not math.isfinite(chunk.state_sum):
            raise _diverged("the weights or their gradients are", chunk.end)
        if chunk.validate:
            self.recorder.validate(chunk.end, chunk.generator)
        if chunk.state is not None:
            notes: dict[str, Any] = {
                "step": chunk.end,
                "unlogged": self.unlogged,
                "sums": self.sums,
            }
            notes["choices"] = self.stepper.choices
            self.recorder.save(Checkpoint(notes, chunk.state), chunk.generator)


def _snapshot(live: dict[str, Tensor], device: torch.device) -> tuple[dict[str, Tensor], Tensor]:
    """A copy of the state, on the device if there is room, and the sum of its values."""
    with torch.no_grad():
        sums = [tensor.sum().to(device, torch.float64) for tensor in live.values()]
        total = torch.stack(sums).sum().to("cpu", non_blocking=True)
        try:
            packed = torch.contiguous_format
            copy = {name: tensor.clone(memory_format=packed) for name, tensor in live.items()}
        except torch.OutOfMemoryError:
            copy = {name: tensor.to("cpu", copy=True) for name, tensor in live.items()}
    return copy, total


def _diverged(what: str, step: int) -> GanfuseError:
    return GanfuseError(
        f"{what} not finite at step {step}, so the run stopped and saved none of that. Train again "
        "with a lower --lr, or with --set precision=fp32. If the run has a checkpoint, choose "
        "another --out; --init RUN starts from its generator."
    )
