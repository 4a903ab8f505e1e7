"""The run folder: who may use it, what it was started with, and its checkpoints."""

import dataclasses
import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ganfuse.engine import tensorfile
from ganfuse.engine.data.folders import RUN_PREVIEW
from ganfuse.engine.modelfile import MODEL
from ganfuse.engine.run import checkpoint
from ganfuse.errors import GanfuseError
from ganfuse.files import PARTIAL, atomic, writing

log = logging.getLogger("ganfuse")

LAST = "last.safetensors"
METRICS, SPEED, EVENTS = "metrics.jsonl", "speed.jsonl", "events.out.tfevents"
CONFIG, HELD_OUT, PREVIEW = "config.toml", "held-out.txt", RUN_PREVIEW
_RECORD, _LOCK = "run.json", ".lock"
_RESULTS = (MODEL, LAST, METRICS, SPEED, CONFIG, HELD_OUT, PREVIEW, "report.html")
KEPT_CHECKPOINTS = 2
# A run's length may change, and its data may move: the fingerprint stands for the data.
_MAY_CHANGE = {"epochs", "steps", "target", "extra_input"}


@dataclass(frozen=True, kw_only=True)
class Record:
    """What decides a run, as run.json keeps it."""

    kind: str
    settings: dict[str, Any]
    # The number of ranks at the start, which may have widened the recipe's batch.
    ranks: int
    init_card: dict[str, Any] | None
    # Where the data was last seen, for the parity check of an export; None for arrays.
    data: str | None = None
    fingerprint: str = ""
    # The step of the newest checkpoint, which is remembered even if the file is deleted.
    step: int = 0


class RunFolder:
    """One run's files. Nothing is changed before `begin`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._damaged: list[Path] = []

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes out. The system frees the lock however this one ends."""
        if self.path.exists() and not self.path.is_dir():
            raise GanfuseError(f"--out {self.path} is a file. Name a folder.")
        created = not self.path.exists()
        lock = FileLock(self.path / _LOCK)
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire(timeout=1)
            except Timeout:
                raise GanfuseError(
                    f"{self.path} is in use by another ganfuse process. Wait for it, stop it, or "
                    "choose another --out."
                ) from None
        try:
            yield
        finally:
            lock.release()
            if created and not (self.path / _RECORD).exists():
                with suppress(OSError):
                    (self.path / _LOCK).unlink(missing_ok=True)
                    self.path.rmdir()

    def record(self) -> Record | None:
        """The run that the folder holds, or None if there is nothing in it to keep."""
        path = self.path / _RECORD
        if not path.exists():
            names = [*_RESULTS, *(file.name for file in self.checkpoints())]
            if taken := [name for name in names if (self.path / name).exists()]:
                raise GanfuseError(
                    f"{self.path} has no {_RECORD}, so it is not a run, and training would "
                    f"overwrite its {', '.join(taken)}. Choose another --out."
                )
            return None
        try:
            fields = json.loads(path.read_bytes())
            tensorfile.check_format(path, fields.pop("format"))
            record = Record(**fields)
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise GanfuseError(
                f"{path} is damaged, or is not ganfuse's. Restore it, or choose another --out."
            ) from error
        return record if record.step or self.checkpoints() else None

    def refuse_changes(self, earlier: Record, now: Record) -> None:
        """Raise unless `now` carries on what `earlier` began."""
        if earlier.kind != now.kind:
            raise GanfuseError(
                f"{self.path} holds another run: it trains {earlier.kind}, not {now.kind}. Choose "
                "another --out."
            )
        changes = [
            f"its {name} is {json.dumps(value)}, not {json.dumps(now.settings[name])}"
            for name, value in earlier.settings.items()
            if name not in _MAY_CHANGE and now.settings.get(name, value) != value
        ]
        if now.init_card != earlier.init_card:
            changes.append("it did not start from this --init model")
        if changes:
            raise GanfuseError(
                f"{self.path} holds a run with different settings: {'; '.join(changes)}. Choose "
                f"another --out, or carry on with --config {self.path / CONFIG}."
            )

    def checkpoints(self) -> list[Path]:
        """Newest first."""
        return sorted(self.path.glob(f"checkpoint-{'[0-9]' * 10}.safetensors"), reverse=True)

    def checkpoint_path(self, step: int) -> Path:
        """Where the checkpoint of this step belongs."""
        return self.path / f"checkpoint-{step:010}.safetensors"

    def newest_checkpoint(self) -> checkpoint.Checkpoint:
        """The newest checkpoint that is whole."""
        for path in self.checkpoints():
            try:
                return checkpoint.read(path)
            except tensorfile.DamagedFileError as error:
                log.warning("%s Looking for an earlier checkpoint.", error)
                self._damaged.append(path)
        cause = "every checkpoint in it is damaged" if self._damaged else "it has no checkpoint"
        raise GanfuseError(
            f"{self.path} cannot be resumed: {cause}. To go on from its generator, choose another "
            f"--out and add --init {self.path}."
        )

    def begin(self, record: Record, config: str, held_out: list[str]) -> None:
        """Clear what an interrupted start or write left behind, and describe the run."""
        # safetensors writes through a hidden file of its own.
        stale = [*self._damaged, *self.path.glob(f"{PARTIAL}*"), *self.path.glob(".tmp??????")]
        if not record.step and (self.path / _RECORD).exists():
            stale += [*(self.path / name for name in _RESULTS), *self.path.glob(f"{EVENTS}.*")]
        with writing(self.path):
            for path in filter(Path.is_file, stale):
                path.unlink()
        self._write_record(record)
        self._write(CONFIG, config)
        if held_out:
            self._write(HELD_OUT, "".join(f"{name}\n" for name in held_out))

    def saved(self, record: Record) -> None:
        """Note a new checkpoint and drop the oldest."""
        self._write_record(record)
        for path in self.checkpoints()[KEPT_CHECKPOINTS:]:
            path.unlink()

    def _write_record(self, record: Record) -> None:
        fields = {"format": tensorfile.FORMAT, **dataclasses.asdict(record)}
        self._write(_RECORD, json.dumps(fields, indent=1) + "\n")

    def _write(self, name: str, text: str) -> None:
        with atomic(self.path / name, durable=True) as partial:
            partial.write_text(text, encoding="utf-8", errors="replace")
