"""One rank's part in a run, from opening the folder to the closing summary."""

import dataclasses
import io
import logging
import os
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from rich.console import Console
from rich.table import Table

from ganfuse.engine import kinds, modelfile
from ganfuse.engine.devices import pick_device
from ganfuse.engine.run import config, interrupts, logs
from ganfuse.engine.run.checkpoint import Checkpoint
from ganfuse.engine.run.folder import Record, RunFolder
from ganfuse.engine.run.loop import Intervals, Loop
from ganfuse.engine.run.progress import Display, rate
from ganfuse.engine.run.ranks import Ranks, joined, launched
from ganfuse.engine.run.recorder import Recorder
from ganfuse.engine.run.request import Request, TrainResult
from ganfuse.engine.step import Stepper
from ganfuse.engine.task import Task
from ganfuse.errors import GanfuseError

log = logging.getLogger("ganfuse")

# The devices that work while the host does something else. On the CPU, a second team of torch's
# threads would only slow the first.
OVERLAPPING = ("cuda",)


def run(request: Request) -> TrainResult:
    """Train in this process, as the only rank or as one of torchrun's."""
    device = _own_device(request.device)
    with ExitStack() as stack:
        stack.enter_context(torch.cuda.device(device) if device.type == "cuda" else nullcontext())
        training = _Training(request, device, stack.enter_context(joined(device)))
        stack.enter_context(_memory_advice(device))
        if training.leads:
            stack.enter_context(training.folder.locked())
        result = training.run()
    for number in training.signals:
        signal.raise_signal(number)
    return result


class _Training:
    """Rank 0 alone reads and writes the run folder, and tells the others what they need."""

    def __init__(self, request: Request, device: torch.device, ranks: Ranks) -> None:
        self.request, self.device, self.ranks = request, device, ranks
        self.leads = ranks.rank == 0
        self.overlaps = device.type in OVERLAPPING
        self.folder = RunFolder(request.out)
        self.signals: set[int] = set()

    def run(self) -> TrainResult:
        earlier, record = self.ranks.share(self._compare() if self.leads else None)
        self.recipe, self.settings = self.request.settings(
            record.ranks, record.init_card, earlier.settings if earlier else None
        )
        self._check_batch(earlier)
        self.task = self._build_task(record)
        record = dataclasses.replace(record, fingerprint=self.task.fingerprint)
        self.total = self.settings.total_steps(self.task.source.count)
        if self.total > config.MOST_STEPS:
            raise GanfuseError(f"a run has at most {config.MOST_STEPS:,} steps. Lower --epochs.")
        if earlier is None:
            self._load_init()
            return self._train(record, None)

        if earlier.fingerprint != record.fingerprint:
            raise GanfuseError(
                f"{self.folder.path} was trained on different data. Give it the same files, or "
                f"choose another --out and add --init {self.folder.path} to go on from its model."
            )
        has_model = self.ranks.share((self.folder.path / modelfile.MODEL).exists())
        if has_model and earlier.step >= self.total:
            return self._finished(earlier.step)
        saved = self.folder.newest_checkpoint() if self.leads else Checkpoint({}, {})
        saved = Checkpoint(self.ranks.share(saved.notes), self.ranks.share_tensors(saved.state))
        step = saved.notes["step"]
        if has_model and step >= self.total:
            return self._finished(step)
        log.info("resuming at step %d", step)
        return self._train(dataclasses.replace(record, step=step), saved)

    def _compare(self) -> tuple[Record | None, Record]:
        """The run in the folder, if any, and the one that is asked for, which must match it."""
        request, earlier = self.request, self.folder.record()
        ranks = earlier.ranks if earlier else self.ranks.count
        # A resumed run no longer needs the model that it started from.
        if earlier and (request.init is None or not request.init.exists()):
            init_card = earlier.init_card
        else:
            init_card = modelfile.read_card(request.init) if request.init else None
        if init_card and init_card["kind"] != request.kind:
            raise GanfuseError(f"--init is a {init_card['kind']} model, not a {request.kind} one.")
        settings = config.as_json(
            request.settings(ranks, init_card, earlier.settings if earlier else None)[1]
        )
        data = str(request.data.resolve()) if isinstance(request.data, Path) else None
        record = Record(
            kind=request.kind, settings=settings, ranks=ranks, init_card=init_card, data=data
        )
        if earlier:
            self.folder.refuse_changes(earlier, record)
        return earlier, record

    def _check_batch(self, earlier: Record | None) -> None:
        batch, count = self.settings.batch_size, self.ranks.count
        if batch < count:
            cure = f"Resume it on at most {batch}." if earlier else "Raise --batch-size."
            raise GanfuseError(f"a batch of {batch} cannot be shared among {count} ranks. {cure}")
        if not earlier and batch != (alone := self.request.settings()[1]).batch_size:
            log.info(
                "the recipe's batch grows from %d to %d, one for each rank, at a rate of %.3g",
                alone.batch_size,
                batch,
                self.settings.lr,
            )

    def _build_task(self, record: Record) -> Task:
        def build() -> Task:
            # The nets' first weights are the only use of torch's generator; the caller's is kept.
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(self.settings.seed)
                return kinds.part(self.request.kind, "task").build_task(
                    self.request.data,
                    self.settings,
                    self.device,
                    loader=self.request.loader,
                    init_card=record.init_card,
                )

        # Rank 0 goes first, so that bad data is reported once and good data is decoded once.
        task = build() if self.leads else None
        expected = self.ranks.share(task and task.fingerprint)
        task = task or build()
        if task.fingerprint != expected:
            raise GanfuseError(
                f"rank {self.ranks.rank} found different data from rank 0. Give every machine the "
                "same files."
            )
        return task

    def _load_init(self) -> None:
        if (init := self.request.init) is None:
            return
        weights = modelfile.load_model(init).generator.state_dict() if self.leads else {}
        weights = self.ranks.share_tensors(weights)
        try:
            self.task.generator.load_state_dict(weights)
        except RuntimeError as error:
            raise GanfuseError(
                f"--init {init} does not fit this data: its channels or classes differ."
            ) from error
        log.info("starting from the generator of %s", init)

    def _train(self, record: Record, saved: Checkpoint | None) -> TrainResult:
        request, task, batch = self.request, self.task, self.settings.batch_size
        notes = saved.notes if saved else {}
        where = f"{self.ranks.count} ranks" if self.ranks.count > 1 else self.device
        log.info(
            "training %s (recipe %s) on %s: %d examples, batch %d, %d steps",
            *(request.kind, self.recipe, where, task.source.count, batch, self.total),
        )
        stepper = Stepper(task, self.settings, self.device, request.compile, notes.get("choices"))
        if saved:
            stepper.load(saved.state)
            saved.state.clear()
        stepper.start()
        recorder = self._open_records(record, stepper) if self.leads else None
        # A short run on the CPU meets its layers only in its first step.
        layers_come_late = request.layers and not stepper.layers()

        with interrupts.deferred() as self.signals:
            loop = Loop(
                stepper=stepper,
                task=task,
                settings=self.settings,
                device=self.device,
                overlaps=self.overlaps,
                ranks=self.ranks,
                recorder=recorder,
                intervals=Intervals.of(request, self.total, batch, task.steps_per_graph),
                step=record.step,
                unlogged=notes.get("unlogged", 0),
                sums=notes.get("sums", [0.0] * len(task.loss_names)),
                signals=self.signals,
            )
            began = time.time()
            with Display(loop.step, self.total, batch, request.progress and self.leads) as display:
                try:
                    loop.run(display)
                except BaseException:
                    # With several ranks, closing would wait for collectives that may never end.
                    if self.ranks.count == 1:
                        stepper.close()
                    raise
                finally:
                    if recorder:
                        recorder.close()
        stepper.close()
        if layers_come_late:
            log.info("%s", _table(stepper.layers()))
        if recorder and recorder.failure:
            raise recorder.failure
        return self._summary(loop, record.step, began)

    def _open_records(self, record: Record, stepper: Stepper) -> Recorder:
        notes, layers = stepper.notes(), stepper.layers()
        for note in notes:
            log.info("%s", note)
        if self.request.layers and layers:
            log.info("%s", _table(layers))
        toml = config.as_toml(record.kind, self.recipe, self.settings)
        self.folder.begin(record, toml, list(self.task.held_out))
        about = {
            "title": self.folder.path.resolve().name,
            "total_steps": self.total,
            "settings": {"kind": record.kind, "recipe": self.recipe, **record.settings},
            "notes": notes,
            "layers": layers,
        }
        return Recorder(self.folder, record, self.task, self.device, self.overlaps, about)

    def _result(self, step: int) -> TrainResult:
        result = TrainResult(self.folder.path, step, self.total)
        if not self.leads:
            return result
        return dataclasses.replace(
            result,
            scores=logs.last_scores(result.folder),
            model_step=modelfile.read_card(result.model)["training"]["step"],
        )

    def _finished(self, step: int) -> TrainResult:
        log.info(
            "%s has already finished, at step %d. More --epochs or --steps extend it.",
            *(self.folder.path, step),
        )
        return self._result(step)

    def _summary(self, loop: Loop, first: int, began: float) -> TrainResult:
        result = self._result(loop.step)
        if loop.step > first:
            seconds = loop.last_step_at - began
            result = dataclasses.replace(
                result,
                first_step_seconds=loop.first_step_at - self.request.began,
                training_seconds=seconds,
                saving_seconds=time.time() - loop.last_step_at,
                images_per_second=(loop.step - first) * self.settings.batch_size / seconds,
            )
            log.info(
                "first step after %.1f s; %d steps in %.1f s, %s; last validation and save %.1f s",
                *(result.first_step_seconds, loop.step - first, seconds),
                *(rate(result.images_per_second), result.saving_seconds),
            )
        if loop.step < self.total:
            log.info("saved at step %d. The same command resumes the run.", loop.step)
        else:
            log.info("finished: %s holds the generator of step %d", result.model, result.model_step)
            log.info("report: %s", result.folder / "report.html")
        return result


def _own_device(name: str) -> torch.device:
    device = pick_device(name)
    if device.type == "cuda" and launched() and ":" not in name and "LOCAL_RANK" in os.environ:
        return pick_device(f"cuda:{os.environ['LOCAL_RANK']}")
    return device


@contextmanager
def _memory_advice(device: torch.device) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # Only torch's GPU allocator has an exception of its own.
        signs = ("out of memory", "can't allocate memory", "ALLOC_FAILED")
        if not isinstance(error, MemoryError) and not any(sign in str(error) for sign in signs):
            raise
        raise GanfuseError(
            f"training on {device} ran out of memory. Lower --batch-size, --size or --width, or "
            "stream the data with --loader torch."
        ) from error


def _table(rows: list[dict[str, Any]]) -> str:
    columns = list(dict.fromkeys(name for row in rows for name in row))
    table = Table(*columns, box=None)
    for row in rows:
        table.add_row(*("" if row.get(name) is None else str(row[name]) for name in columns))
    text = io.StringIO()
    Console(file=text, width=200, markup=False).print(table)
    return text.getvalue().rstrip()
