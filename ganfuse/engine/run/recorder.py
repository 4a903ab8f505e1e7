"""Everything that a run writes, done in order on one thread so that training does not wait."""

import dataclasses
import logging
import math
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from ganfuse.engine import modelfile
from ganfuse.engine.devices import on_stream
from ganfuse.engine.images import write_image
from ganfuse.engine.report.page import Report
from ganfuse.engine.report.sheet import sheet
from ganfuse.engine.run import checkpoint
from ganfuse.engine.run.folder import LAST, PREVIEW, SPEED, Record, RunFolder
from ganfuse.engine.run.logs import Logs
from ganfuse.engine.task import Task
from ganfuse.errors import GanfuseError
from ganfuse.files import atomic

log = logging.getLogger("ganfuse")


@dataclass(frozen=True)
class _Best:
    step: int
    criterion: float
    # None once it is in the model file.
    generator: nn.Module | None = None


class Recorder:
    """Logs, validates, reports and saves. What it is handed must be finished copies.

    A job's error is kept in `failure` and later jobs still run, so the loop can stop and save.
    """

    def __init__(
        self,
        folder: RunFolder,
        record: Record,
        task: Task,
        device: torch.device,
        overlaps: bool,
        about: dict[str, Any],
    ) -> None:
        """`record.step` is where the run goes on from; `about` is for `Report.write`.

        Without `overlaps`, validation runs in the caller's thread.
        """
        self._overlaps = overlaps
        self.failure: BaseException | None = None
        self._folder, self._record, self._task, self._about = folder, record, task, about
        self._stream = torch.cuda.Stream(device, priority=-1) if device.type == "cuda" else None
        self._thread = ThreadPoolExecutor(1, "ganfuse-recorder")
        self._validating: Future[None] | None = None
        self._saving: Future[None] | None = None
        self._warned: set[str] = set()
        self._best = self._best_on_disk()

    def log(self, step: int, numbers: dict[str, float], images_per_second: float) -> None:
        """Add a line to the logs."""

        def job() -> None:
            self._logs.add(step, numbers)
            self._logs.add(step, {"images_per_second": images_per_second}, SPEED)

        self._thread.submit(self._attempt, job)

    def validate(self, step: int, generator: nn.Module) -> None:
        """Score a generator, keep it if it is the best so far, and redraw preview and report."""
        _finish(self._validating)
        if not self._overlaps:
            _finish(self._thread.submit(lambda: None))
            self._attempt(lambda: self._validate(step, generator))
        else:
            self._validating = self._thread.submit(
                self._attempt, lambda: self._validate(step, generator)
            )

    def save(self, saved: checkpoint.Checkpoint, generator: nn.Module) -> None:
        """Write the models and a checkpoint."""
        _finish(self._saving)
        self._saving = self._thread.submit(self._attempt, lambda: self._save(saved, generator))

    def close(self) -> None:
        """Wait until everything is written."""
        self._thread.shutdown()

    def _attempt(self, job: Callable[[], None]) -> None:
        try:
            with on_stream(self._stream):
                job()
        except Exception as error:
            self.failure = self.failure or error

    @cached_property
    def _logs(self) -> Logs:
        return Logs(self._folder.path, self._record.step)

    @cached_property
    def _report(self) -> Report:
        return Report(self._folder.path, self._record.step)

    @cached_property
    def _attachments(self) -> dict[str, Tensor]:
        return self._task.attachments()

    def _best_on_disk(self) -> _Best | None:
        """The model file says itself how good it is, so no kill can make that untrue."""
        try:
            training = modelfile.read_card(self._folder.path)["training"]
        except GanfuseError:
            return None
        criterion = training["criterion"]
        return None if criterion is None else _Best(training["step"], criterion)

    def _validate(self, step: int, generator: nn.Module) -> None:
        with torch.no_grad():
            result = self._task.validate(generator)
        if self._stream is not None:
            # The generator's memory goes back to the training stream when it is dropped.
            self._stream.synchronize()
        scores = {name.removeprefix("val_"): x for name, x in result.scores.items()}
        if scores:
            self._logs.add(step, {f"val_{name}": x for name, x in scores.items()})
            log.info("step %d: %s", step, ", ".join(f"{n} {x:.4g}" for n, x in scores.items()))
        for warning in result.warnings:
            if warning not in self._warned:
                self._warned.add(warning)
                log.warning("step %d: %s", step, warning)
        to_beat = self._best.criterion if self._best else math.inf
        if result.criterion is not None and result.criterion < to_beat:
            self._best = _Best(step, float(result.criterion), generator)
        if len(result.pictures):
            preview = sheet(result.pictures, result.columns, result.captions)
            write_image(self._folder.path / PREVIEW, preview)
        self._report.add(step, result)
        self._write_report()

    def _write_report(self) -> None:
        self._report.write(best_step=self._best.step if self._best else None, **self._about)

    def _save(self, saved: checkpoint.Checkpoint, generator: nn.Module) -> None:
        step, best = saved.notes["step"], self._best
        last = (LAST if best else modelfile.MODEL, step, None, generator)
        attachments = self._attachments
        with (
            atomic(self._folder.checkpoint_path(step), durable=True) as partial,
            ThreadPoolExecutor() as pool,
        ):
            jobs = [pool.submit(self._save_model, *last, attachments)]
            if best and best.generator is not None:
                chosen = (modelfile.MODEL, best.step, best.criterion, best.generator)
                jobs.append(pool.submit(self._save_model, *chosen, attachments))
            checkpoint.write(partial, saved, self._stream)
            # The checkpoint appears last, so a run never resumes past a model that was lost.
            for job in jobs:
                job.result()
        self._folder.saved(dataclasses.replace(self._record, step=step))
        if best:
            self._best = dataclasses.replace(best, generator=None)
        if not self._report.frames or self._report.frames[-1]["step"] != step:
            self._write_report()

    def _save_model(
        self,
        name: str,
        step: int,
        criterion: float | None,
        generator: nn.Module,
        attachments: dict[str, Tensor],
    ) -> None:
        card = {**self._task.card, "training": {"step": step, "criterion": criterion}}
        if criterion is None:
            card["chosen_on"] = []
        with on_stream(self._stream):
            modelfile.save_model(self._folder.path / name, card, generator, attachments)


def _finish(job: Future[None] | None) -> None:
    """Waiting for the previous job of a kind bounds the copies that are held."""
    if job is not None:
        job.result()
