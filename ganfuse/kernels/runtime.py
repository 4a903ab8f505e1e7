"""What the fast paths share on one device: the dtype, the choices and the side streams."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar

import torch
from torch import Tensor

from ganfuse.kernels.choice import Chooser, cudnn_search
from ganfuse.kernels.launch import compiling_only

_active: ContextVar["Runtime | None"] = ContextVar("runtime", default=None)


class Runtime:
    """`dtype` is that of activations and of the weights' working copy.

    `triton` on the CPU means the interpreter. `lanes` is the number of side streams.
    """

    def __init__(
        self,
        device: torch.device,
        dtype: torch.dtype,
        triton: bool = False,
        lanes: int = 0,
        tune: bool = True,
        force: str | None = None,
    ) -> None:
        self.device, self.dtype, self.triton = device, dtype, triton
        # The dtype of master weights, statistics and a net's output.
        self.exact = torch.promote_types(dtype, torch.float32)
        self.chooser = Chooser(device, dtype, triton, tune, force)
        on_gpu = device.type == "cuda"
        # The chain of dependent layers outranks the weight updates that run beside it.
        self.stream = torch.cuda.Stream(device, priority=-2) if on_gpu else None
        # Of those, the light ones outrank the heavy, or they would all be left until the end.
        self._lanes = [
            torch.cuda.Stream(device, priority=-1 if lane < lanes // 2 else 0)
            for lane in range(lanes if on_gpu else 0)
        ]
        self._draws = torch.Generator(device).manual_seed(0)
        self._constants: dict[float, Tensor] = {}
        self._forks = [0, 0]
        self._busy: set[torch.cuda.Stream] = set()
        self._held: list[Tensor | None] = []

    @staticmethod
    def current() -> "Runtime | None":
        """The runtime that is `active`, for operators that have no weights to ask."""
        return _active.get()

    @contextmanager
    def active(self, replaying: bool = False) -> Iterator[None]:
        """Work on this runtime's stream, in order with the caller's, backward passes included.

        Unless `replaying` graphs, this turns on cuDNN's search, which holds for all threads.
        """
        token = _active.set(self)
        caller = torch.cuda.current_stream(self.device) if self.stream else None
        if self.stream and caller:
            self.stream.wait_stream(caller)
        try:
            with (
                torch.cuda.stream(self.stream) if self.stream else nullcontext(),
                torch.autograd.set_multithreading_enabled(False),
                nullcontext() if replaying else cudnn_search(self.chooser.tune),
            ):
                yield
        finally:
            _active.reset(token)
            if self.stream and caller:
                caller.wait_stream(self.stream)

    def prepare(self, work: Callable[[], object]) -> None:
        """Choose and compile all that `work` needs. It runs several times, on garbage."""
        compiles = self.triton and self.stream is not None
        while True:
            with (
                self.chooser.postponing() as decided,
                compiling_only() if compiles else nullcontext(),
            ):
                work()
            if not decided:
                return

    @contextmanager
    def aside(
        self, *held: Tensor | None, ordered: bool = False, heavy: bool = False
    ) -> Iterator[None]:
        """Work on a side stream, after all that is queued so far and until the next `join`.

        `held` are the tensors that it reads, which must not be freed for reuse before then.
        `ordered` pieces of work follow one another. `heavy` ones give way to the rest.
        """
        if not self._lanes:
            yield
            return
        half = len(self._lanes) // 2
        lanes = self._lanes[half:] if heavy else self._lanes[: half or 1]
        self._forks[heavy] += 1
        lane = lanes[0 if ordered else self._forks[heavy] % len(lanes)]
        lane.wait_stream(torch.cuda.current_stream())
        self._busy.add(lane)
        self._held += held
        with torch.cuda.stream(lane):
            yield

    def join(self) -> None:
        """Make the current stream wait for the side streams."""
        for lane in self._lanes:
            if lane in self._busy:
                torch.cuda.current_stream().wait_stream(lane)
        self._busy.clear()
        self._held.clear()
        self._forks = [0, 0]

    def constant(self, value: float) -> Tensor:
        """An exact scalar on the device. Kept from step to step, it takes no kernel to make."""
        if value not in self._constants:
            self._constants[value] = torch.full((), value, dtype=self.exact, device=self.device)
        return self._constants[value]

    def random(self, *shape: int, dtype: torch.dtype | None = None, std: float = 1.0) -> Tensor:
        """Made-up normal values for a trial. torch's own generators are left alone."""
        values = torch.empty(shape, dtype=dtype or self.dtype, device=self.device)
        return values.normal_(0, std, generator=self._draws)
