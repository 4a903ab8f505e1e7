"""The training step of any task: its tuning, its capture in a CUDA graph, and its state."""

import copy
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from ganfuse.engine.optimizer import Optimizer, gathers
from ganfuse.engine.plan import CAPACITY, Plan
from ganfuse.engine.precision import working_dtype
from ganfuse.engine.sampling import Sampler
from ganfuse.engine.settings import Settings
from ganfuse.engine.task import Learners, Task
from ganfuse.kernels.choice import REFERENCE, device_name
from ganfuse.kernels.graphs import capturing
from ganfuse.kernels.heap import keep_freed_memory
from ganfuse.kernels.launch import why_no_triton
from ganfuse.kernels.runtime import Runtime

LANES = 6
# What tuning and torch.compile must earn back, in steps on a 256-pixel colour image at batch 1.
# On a GPU a step on less data saves as much as that one, since both are bound by launches.
_PAYS_AFTER = {"cuda": 3000, "cpu": 50}
_COMPILE_PAYS_AFTER = 100_000
_UNIT = 8 * 3 * 256 * 256


class Stepper:
    """Runs a task's steps. It joins torch.distributed's default group, if there is one.

    `compile=False` uses neither Triton nor torch.compile. `choices` are an earlier run's.
    `capture=False` and `force` (see `Chooser`) are for tests and profiling.
    """

    def __init__(
        self,
        task: Task,
        settings: Settings,
        device: torch.device | str,
        compile: bool = True,
        choices: Mapping[str, Any] | None = None,
        capture: bool = True,
        force: str | None = None,
    ) -> None:
        self.task, self.device = task, torch.device(device)
        self.total_steps = settings.total_steps(task.source.count)
        rank, ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
        self.sampler = Sampler(settings.seed, task.source.count, settings.batch_size, rank, ranks)
        self._share = len(self.sampler.places) / settings.batch_size
        dtype = working_dtype(settings.precision, self.device)
        exact = torch.promote_types(dtype, torch.float32)
        self._plan = Plan(task.source, self.sampler, settings, self.device, exact)
        self._plan.load(0, 1)
        self._plan.advance()

        on_gpu = self.device.type == "cuda"
        size = task.source.batch(self._plan.rows)[0][0].numel() * settings.batch_size / ranks
        work = self.total_steps * (max(1, size / _UNIT) if on_gpu else 1)
        tunes = work >= _PAYS_AFTER.get(self.device.type, float("inf"))
        self._why_plain = (why_no_triton() if compile else "compilation is off") if on_gpu else None
        triton = on_gpu and not self._why_plain and dtype != torch.float64
        self._compiles = triton and work >= _COMPILE_PAYS_AFTER
        self._compiled = False
        self._captures = on_gpu and capture
        # One side stream keeps a bucket's gradients ahead of its reduction.
        lanes = 1 if gathers(dtype) else LANES
        self.runtime = Runtime(self.device, dtype, triton, lanes, tunes, force)
        self.runtime.chooser.adopt(choices)

        self._plain = copy.deepcopy(task.generator).requires_grad_(False).eval().to("meta")
        nets = {"generator": task.generator, "discriminator": task.discriminator}
        self.optimizers = {
            name: Optimizer(
                net.train(),
                self.runtime,
                settings,
                hyper,
                averaged=name == "generator" and settings.ema > 0,
                share=self._share,
            )
            for (name, net), hyper in zip(nets.items(), self._plan.hyper, strict=True)
            if net is not None
        }
        self._objective = task.objective(
            Learners(
                self.optimizers["generator"].minimise,
                lambda *terms: self.optimizers["discriminator"].minimise(*terms),
                self._fuse,
            )
        )
        self._sums = torch.zeros(len(task.loss_names), dtype=exact, device=self.device)
        self._graphs: dict[int, torch.cuda.CUDAGraph] = {}
        self._feed: Generator[None, None, None] | None = None
        self._next_step: int | None = None

    def start(self) -> None:
        """Tune, warm up and capture. Weights, optimiser and random state stay as they are."""
        if self.device.type == "cpu":
            keep_freed_memory(True)
        with self.runtime.active(), self._untouched():
            if dist.is_initialized():
                if self.sampler.rank == 0:
                    self.runtime.prepare(self._idle_step)
                shared = [self.choices]
                dist.broadcast_object_list(shared, 0)
                self.runtime.chooser.adopt(shared[0])
            if self.device.type == "cuda" or self.sampler.rank or self.runtime.chooser.tune:
                self.runtime.prepare(self._idle_step)
            if self._captures:
                self._capture()

    def run(self, first_step: int, count: int) -> Tensor:
        """Queue `count` steps. Gives this rank's share of their mean losses, on the device."""
        if first_step != self._next_step:
            self._close_feed()
            self._feed = self.task.source.stream(self.sampler, first_step)
        self._next_step = end = first_step + count
        with self.runtime.active(replaying=bool(self._graphs)):
            self._sums.zero_()
            for start in range(first_step, end, CAPACITY):
                left = min(CAPACITY, end - start)
                self._plan.load(start, left)
                while left:
                    left -= self._advance(left)
        return self._sums * (self._share / count)

    def state(self) -> dict[str, Tensor]:
        """Live views of the weights and the optimisers' state. Names and shapes suit any device."""
        return {
            f"{net}.{name}": tensor
            for net, optimizer in self.optimizers.items()
            for name, tensor in optimizer.tensors().items()
        }

    @torch.no_grad()
    def load(self, state: Mapping[str, Tensor]) -> None:
        """Take over a stored `state`."""
        for name, tensor in self.state().items():
            tensor.copy_(state[name])
        for optimizer in self.optimizers.values():
            optimizer.weights.refresh()

    def generator(self) -> nn.Module:
        """A plain copy of the generator in eval mode, with the averaged weights if kept."""
        optimizer = self.optimizers["generator"]
        state = optimizer.state
        flat = (state.master if state.average is None else state.average).clone()
        tensors = {slot.name: slot.view(flat[slot.span]) for slot in optimizer.weights.slots}
        tensors |= {name: buffer.clone() for name, buffer in optimizer.net.named_buffers()}
        plain = copy.deepcopy(self._plain)
        for name, tensor in tensors.items():
            owner, _, field = name.rpartition(".")
            module = plain.get_submodule(owner)
            is_parameter = isinstance(getattr(module, field), nn.Parameter)
            setattr(module, field, nn.Parameter(tensor, False) if is_parameter else tensor)
        return plain

    @property
    def choices(self) -> dict[str, Any]:
        """The kernel choices, as JSON."""
        return self.runtime.chooser.export()

    def layers(self) -> list[dict[str, Any]]:
        """A row for each pass of each layer shape, with microseconds where it was timed."""
        return [
            {
                "layer": key,
                "choice": record["choice"],
                "microseconds": record.get("times", {}).get(record["choice"]),
                "torch microseconds": record.get("times", {}).get(REFERENCE),
            }
            for key, record in self.runtime.chooser.used.items()
        ]

    def notes(self) -> list[str]:
        """How the step runs, for the user."""
        parts = [str(self.runtime.dtype).removeprefix("torch.")]
        parts += ["one CUDA graph"] * self._captures + ["torch.compile"] * self._compiled
        notes = [f"{device_name(self.device)}: {', '.join(parts)}"]
        counts = Counter(row["choice"].split()[0].rstrip(",") for row in self.layers())
        if counts:
            notes.append("kernels: " + ", ".join(f"{n} {k}" for k, n in counts.most_common()))
        if self._why_plain:
            notes.append(f"{self._why_plain}, so torch's own operators are used")
        elif not self.runtime.chooser.tune:
            notes.append("this run is too short to earn back tuning, so new layers use torch's")
        return notes

    def close(self) -> None:
        """Free the graphs and the loader. With NCCL this must precede the group's end."""
        self._close_feed()
        if self.device.type == "cpu":
            keep_freed_memory(False)
        if self._graphs:
            torch.cuda.synchronize(self.device)
            self._graphs.clear()

    def _step(self, count: int = 1) -> None:
        for _ in range(count):
            self._plan.advance()
            losses = self._objective(self.task.source.batch(self._plan.rows), self._plan.keys)
            with self.runtime.aside(*losses, ordered=True):
                self._sums += torch.stack(list(losses))
        self.runtime.join()

    def _advance(self, most: int) -> int:
        """Run at least one step and at most `most`, and say how many."""
        if self._feed is not None:
            next(self._feed)
            most = 1
        if not self._graphs:
            self._step()
            return 1
        steps = max(steps for steps in self._graphs if steps <= most)
        self._graphs[steps].replay()
        return steps

    def _idle_step(self) -> None:
        self._plan.load(0, 1, skip=True)
        self._step()

    def _capture(self) -> None:
        # A real pass loads the libraries' kernels and NCCL's channels, which a capture cannot do.
        self._set_reducing(dist.is_initialized())
        self._idle_step()
        # The graph allocates from a pool of its own, so what tuning has left cached is of no use.
        torch.cuda.synchronize(self.device)
        torch.cuda.empty_cache()
        for steps in sorted({1, self.task.steps_per_graph}):
            with capturing(self._graphs.get(1)) as self._graphs[steps]:
                self._step(steps)

    @contextmanager
    def _untouched(self) -> Iterator[None]:
        """An idle step skips the updates. This restores the little else that it changes."""
        small = [
            tensor
            for optimizer in self.optimizers.values()
            for tensor in (*optimizer.net.buffers(), optimizer.loss_scale, optimizer.clean_steps)
        ]
        before = [tensor.clone() for tensor in small]
        self._set_reducing(False)
        try:
            yield
        finally:
            self._set_reducing(dist.is_initialized())
            for tensor, kept in zip(small, before, strict=True):
                tensor.copy_(kept)

    def _set_reducing(self, on: bool) -> None:
        for optimizer in self.optimizers.values():
            optimizer.reduces = on

    def _fuse(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if not self._compiles:
            return function
        self._compiled = True
        # These functions are tiny, so starting a pool of compiler processes would not pay.
        return torch.compile(
            function, fullgraph=True, dynamic=False, options={"compile_threads": 1}
        )

    def _close_feed(self) -> None:
        if self._feed is not None:
            self._feed.close()
            self._feed = None
