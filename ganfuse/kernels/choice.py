"""Choose, for each problem, the fastest candidate that agrees with the torch reference.

A choice comes from the first of: the resumed run, this machine's cache, the table shipped for this
GPU (checked here once), and a contest of all candidates.
"""

import json
import logging
import platform
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ganfuse import __version__
from ganfuse.cache import cache_dir
from ganfuse.errors import GanfuseError
from ganfuse.files import atomic
from ganfuse.kernels.timing import Timer

log = logging.getLogger("ganfuse")

REFERENCE = "torch"
SHIPPED = Path(__file__).parent / "tuned"
# The largest ‖result - reference‖ / ‖reference‖ that counts as agreement.
TOLERANCE = {torch.bfloat16: 2e-2, torch.float16: 4e-3, torch.float32: 2e-3, torch.float64: 1e-10}

Candidate = Callable[..., Any]
# A problem's candidates by name. One of them is the REFERENCE.
Candidates = Callable[[], Mapping[str, Candidate]]
# Runs a candidate on made-up inputs and gives what to compare. Turn -1 is the check, and starts
# from fresh outputs; turns from 0 are timed.
Trial = Callable[[Candidate, int], Sequence[Tensor]]


class Chooser:
    """The choices for one device and dtype. `used` maps each problem met so far to its record.

    Without `tune`, a problem that has no choice yet takes the reference. `force` names the
    candidates to take unchecked, by a regular expression; it is for tests and profiling.
    """

    def __init__(
        self,
        device: torch.device,
        dtype: torch.dtype,
        triton: bool,
        tune: bool = True,
        force: str | None = None,
    ) -> None:
        self.device, self.dtype, self.tune, self.force = device, dtype, tune, force
        self.name = _file_name(device_name(device), str(dtype).removeprefix("torch."))
        helper = f"triton{metadata.version('triton')}" if triton else "plain"
        threads = f"{torch.get_num_threads()}threads" if device.type == "cpu" else ""
        self.identity = _file_name(
            self.name, __version__, f"torch{torch.__version__}", helper, threads
        )
        self.used: dict[str, dict[str, Any]] = {}
        self._known = _read(self._cache_file)
        self._shipped = _read(lambda: SHIPPED / f"{self.name}.json") if triton else {}
        self._picked: dict[str, Candidate] = {}
        self._waiting: dict[str, Callable[[], None]] | None = None
        self._timer = Timer(device)

    def export(self) -> dict[str, Any]:
        """The choices in use, as JSON for `adopt`."""
        return {"identity": self.identity, "problems": self.used}

    def adopt(self, choices: Mapping[str, Any] | None) -> None:
        """Keep the choices of an earlier run, or of another rank, on the same kind of device."""
        if choices and choices.get("identity") == self.identity:
            for key, record in choices["problems"].items():
                if record.get("times") or not self.tune:
                    self._known[key] = record

    def pick(self, key: str, candidates: Candidates, trial: Callable[[], Trial]) -> Candidate:
        """The candidate to use for the problem that `key` describes in full."""
        if key in self._picked:
            return self._picked[key]
        offered = candidates()
        if self.force is not None:
            matches = [name for name in offered if re.search(self.force, name)]
            self._known[key] = {"choice": (matches or [REFERENCE])[0]}
        elif self._known.get(key, {}).get("choice") not in offered:
            if not self.tune or len(offered) == 1:
                self._known[key] = {"choice": REFERENCE}
            elif self._waiting is not None:
                return self._postpone(key, offered, trial)
            else:
                self._decide(key, offered, trial)
                self._save()
        self.used[key] = self._known[key]
        self._picked[key] = offered[self.used[key]["choice"]]
        return self._picked[key]

    @contextmanager
    def postponing(self) -> Iterator[list[str]]:
        """Collect open problems, and decide them on leaving. Yields their keys, filled then.

        On a GPU their candidates are each called once inside, so that they compile together.
        """
        waiting: dict[str, Callable[[], None]] = {}
        decided: list[str] = []
        self._waiting = waiting
        try:
            yield decided
        finally:
            self._waiting = None
        for key, decide in waiting.items():
            # One problem's trial may have settled another on its way.
            if key not in self._picked:
                decide()
            decided.append(key)
        if decided:
            self._timer = Timer(self.device)
            self._save()

    def _postpone(
        self, key: str, offered: Mapping[str, Candidate], trial: Callable[[], Trial]
    ) -> Candidate:
        assert self._waiting is not None
        shipped = self._shipped.get(key, {}).get("choice", "")
        if key not in self._waiting:
            self._waiting[key] = partial(self._decide, key, offered, trial)
            if shipped not in offered and self.device.type == "cuda":
                run = trial()
                for name in offered.keys() - {REFERENCE}:
                    # The contest reports a candidate that fails.
                    with suppress(Exception):
                        run(offered[name], 0)
        return offered[shipped if shipped in offered else list(offered)[-1]]

    @torch.no_grad()
    def _decide(
        self, key: str, offered: Mapping[str, Candidate], trial: Callable[[], Trial]
    ) -> None:
        run = trial()
        shipped = self._shipped.get(key, {})
        # Where Triton is known to win, a search for cuDNN's best algorithm would not pay.
        with cudnn_search(not shipped.get("choice", "").startswith("triton")):
            expected = [tensor.clone() for tensor in run(offered[REFERENCE], -1)]
        if shipped.get("choice") in offered and self._agrees(
            key, shipped["choice"], partial(run, offered[shipped["choice"]], -1), expected
        ):
            self._known[key] = shipped
            return
        times = {
            name: round(self._timer(partial(run, candidate)), 1)
            for name, candidate in offered.items()
            if name == REFERENCE or self._agrees(key, name, partial(run, candidate, -1), expected)
        }
        self._known[key] = {"choice": min(times, key=times.__getitem__), "times": times}

    def _agrees(
        self, key: str, name: str, run: Callable[[], Sequence[Tensor]], expected: Sequence[Tensor]
    ) -> bool:
        try:
            pairs = zip(run(), expected, strict=True)
            error = torch.stack([relative_error(*pair) for pair in pairs]).max().item()
        except Exception as failure:
            log.warning("KERNEL FAILED and is not used: %s, for %s: %r", name, key, failure)
            return False
        if error <= TOLERANCE[self.dtype]:
            return True
        log.warning("KERNEL DISAGREES by %.1e and is not used: %s, for %s", error, name, key)
        return False

    def _cache_file(self) -> Path:
        return cache_dir("choices") / f"{self.identity}.json"

    def _save(self) -> None:
        timed = {key: record for key, record in self._known.items() if record.get("times")}
        # A cache that cannot be written costs the next run some seconds, and nothing else.
        with suppress(OSError, GanfuseError), atomic(self._cache_file()) as path:
            path.write_text(json.dumps(_read(self._cache_file) | timed))


def relative_error(result: Tensor, expected: Tensor) -> Tensor:
    """‖result - expected‖ / ‖expected‖, in at least float32. A NaN gives NaN."""
    dtype = torch.promote_types(expected.dtype, torch.float32)
    expected = expected.to(dtype)
    return (result.to(dtype) - expected).norm() / expected.norm().clamp_min(1e-30)


@contextmanager
def cudnn_search(on: bool) -> Iterator[None]:
    """Set `cudnn.benchmark` for a while."""
    before = torch.backends.cudnn.benchmark
    torch.backends.cudnn.benchmark = on
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before


def device_name(device: torch.device) -> str:
    """The GPU's name, or the CPU's architecture and widest vector instructions."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}"


def _file_name(*parts: str) -> str:
    return re.sub(r"[^\w.]+", "-", "-".join(parts)).strip("-")


def _read(file: Callable[[], Path]) -> dict[str, dict[str, Any]]:
    try:
        return json.loads(file().read_text())
    except (OSError, ValueError):
        return {}
