"""`--gpus N`: start torchrun's agent, whose workers run this module on the same request."""

import dataclasses
import json
import logging
import os
import signal
import sys
import tempfile
import uuid
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ganfuse.console import show_messages
from ganfuse.engine.run import interrupts, training
from ganfuse.engine.run.folder import RunFolder
from ganfuse.engine.run.ranks import PeerError
from ganfuse.engine.run.request import Request, TrainResult
from ganfuse.errors import GanfuseError

log = logging.getLogger("ganfuse")


def launch(request: Request, count: int) -> TrainResult:
    """Train in `count` processes on this machine, and answer as one process would."""
    if request.device not in ("cpu", "cuda"):
        raise GanfuseError(
            f"--gpus {count} cannot go with --device {request.device}. Choose the GPUs with "
            "CUDA_VISIBLE_DEVICES."
        )
    if request.device == "cuda" and count > torch.cuda.device_count():
        raise GanfuseError(f"--gpus {count} was asked for; torch sees {torch.cuda.device_count()}.")
    earlier = RunFolder(request.out).record()
    if earlier and earlier.settings["batch_size"] < count:
        count = earlier.settings["batch_size"]
        log.warning("the run keeps its batch of %d, so only %d GPUs can share it.", count, count)
    with tempfile.TemporaryDirectory(prefix="ganfuse-") as name:
        mail = Path(name)
        job = {"request": vars(request), "verbose": log.isEnabledFor(logging.INFO)}
        _send(mail / "job.json", job)
        _torchrun(mail, count)
        return TrainResult(**_receive(mail / "result.json"))


def _torchrun(mail: Path, count: int) -> None:
    from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.launcher.api import LaunchConfig, elastic_launch

    config = LaunchConfig(
        min_nodes=1,
        max_nodes=1,
        nproc_per_node=count,
        run_id=uuid.uuid4().hex,
        rdzv_backend="c10d",
        rdzv_endpoint="127.0.0.1:0",
        local_addr="127.0.0.1",
        max_restarts=0,
        signals_to_handle=",".join(number.name for number in interrupts.stopping()),
        logs_specs=DefaultLogsSpecs(str(mail / "logs")),
    )
    threads = max(1, torch.get_num_threads() // count)
    agent_log = logging.getLogger("torch.distributed.elastic")
    level = agent_log.level
    agent_log.setLevel(logging.CRITICAL)
    try:
        with interrupts.restored():
            elastic_launch(config, sys.executable)("-m", __name__, str(mail), str(threads))
    except SignalException as stop:
        # The agent has passed the signal on and waited for the workers to save.
        signal.raise_signal(stop.sigval)
        raise KeyboardInterrupt from None
    except ChildFailedError as error:
        raise GanfuseError(_why(mail, error.failures)) from None
    finally:
        agent_log.setLevel(level)


def _why(mail: Path, failures: dict[int, Any]) -> str:
    for path in sorted(mail.glob("error-*.json")):
        return _receive(path)
    # The agent ends the survivors with SIGTERM, and those that notice by themselves exit with 1.
    rank = min(failures, key=lambda rank: failures[rank].exitcode in (1, -signal.SIGTERM))
    code = failures[rank].exitcode
    how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"
    return f"rank {rank} {how}, so the run stopped. The same command resumes from its checkpoint."


def _work(mail: Path, threads: int) -> int:
    torch.set_num_threads(threads)
    job, rank = _receive(mail / "job.json"), int(os.environ["RANK"])
    if job["verbose"]:
        show_messages(stdout=True)
    try:
        result = training.run(Request(**job["request"]))
    except PeerError:
        return 1
    except GanfuseError as error:
        _send(mail / f"error-{rank}.json", str(error))
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    if rank == 0:
        _send(mail / "result.json", dataclasses.asdict(result))
    return 0


def _send(path: Path, message: Any) -> None:
    """Write a message as JSON, with its arrays in files beside it."""

    def encode(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if hasattr(value, "__array__") or hasattr(value, "__array_interface__"):
            if (array := np.asarray(value)).dtype == object:
                return encode(array.tolist())
            file = path.with_name(f"{uuid.uuid4().hex}.npy")
            np.save(file, array, allow_pickle=False)
            return {"array": str(file)}
        if isinstance(value, os.PathLike):
            return {"path": os.fspath(value)}
        if isinstance(value, Mapping):
            return {"dict": [[encode(key), encode(item)] for key, item in value.items()]}
        if isinstance(value, tuple):
            return {"tuple": [encode(item) for item in value]}
        if isinstance(value, Collection) and not isinstance(value, str):
            return [encode(item) for item in value]
        return value

    path.write_text(json.dumps(encode(message)))


def _receive(path: Path) -> Any:
    decoders: dict[str, Any] = {
        "array": lambda file: np.load(file, mmap_mode="c"),
        "path": Path,
        "dict": dict,
        "tuple": tuple,
    }

    def decode(tagged: dict[str, Any]) -> Any:
        ((tag, value),) = tagged.items()
        return decoders[tag](value)

    return json.loads(path.read_text(), object_hook=decode)


if __name__ == "__main__":
    sys.exit(_work(Path(sys.argv[1]), int(sys.argv[2])))
