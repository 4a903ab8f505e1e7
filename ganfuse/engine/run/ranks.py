"""The processes of one run: joining them, agreeing among them, and noticing when one is gone.

The step reduces its gradients in the default group. Everything here goes through gloo on the
host, so it never queues behind the GPU or comes between the captured collectives.
"""

import logging
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ganfuse.errors import GanfuseError

log = logging.getLogger("ganfuse")

# The others may wait this long while rank 0 reads a large data set.
PATIENCE = timedelta(hours=24)
# A machine that is silent for this long counts as dead.
SILENCE = timedelta(minutes=5)
BEAT_SECONDS = 0.5
GRACE_SECONDS = 10


class PeerError(GanfuseError):
    """Another rank ended the run."""


class Ranks:
    """One process's view of the run's processes. Without a group it is alone."""

    def __init__(self, group: Any = None) -> None:
        self._group = group
        self.rank = 0 if group is None else dist.get_rank()
        self.count = 1 if group is None else dist.get_world_size()

    def add(self, values: Sequence[float]) -> list[float]:
        """The sums over all ranks."""
        if self.count == 1:
            return list(values)
        total = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(total, group=self._group)
        return total.tolist()

    def share(self, value: Any) -> Any:
        """Rank 0's value."""
        box = [value]
        if self.count > 1:
            dist.broadcast_object_list(box, 0, self._group, torch.device("cpu"))
        return box[0]

    def share_tensors(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """Rank 0's host tensors, so that no other machine needs the run folder."""
        if self.count == 1:
            return tensors
        shared = {}
        layout = {name: (tensor.shape, tensor.dtype) for name, tensor in tensors.items()}
        for name, (shape, dtype) in self.share(layout).items():
            tensor = torch.empty(shape, dtype=dtype) if self.rank else tensors[name].contiguous()
            dist.broadcast(tensor.view(-1).view(torch.uint8), 0, self._group)
            shared[name] = tensor
        return shared


def launched() -> bool:
    """Whether this process is one rank of a job, such as torchrun starts."""
    return dist.is_available() and (
        dist.is_initialized() or {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys()
    )


@contextmanager
def joined(device: torch.device) -> Iterator[Ranks]:
    """Join the job, if there is one. Only rank 0 logs meanwhile, errors aside."""
    if not launched():
        yield Ranks()
        return
    ours = not dist.is_initialized()
    if ours and device.type == "cuda":
        dist.init_process_group("nccl", timeout=PATIENCE, device_id=device)
    elif ours:
        dist.init_process_group("gloo", timeout=PATIENCE)
    ranks = Ranks(dist.new_group(backend="gloo", timeout=PATIENCE))
    pulse = _Pulse(ranks)
    level = log.level
    if ranks.rank:
        log.setLevel(logging.ERROR)
    try:
        yield ranks
    except BaseException as error:
        # A dead peer shows first as a broken connection in whatever collective was running.
        if isinstance(error, RuntimeError) and pulse.lost.wait(4 * BEAT_SECONDS):
            raise PeerError(pulse.message) from error
        raise
    else:
        pulse.finish()
        if ours:
            dist.destroy_process_group()
    finally:
        pulse.leave()
        log.setLevel(level)


class _Pulse:
    """A heartbeat among the ranks.

    NCCL inside a CUDA graph waits for a dead peer for ever, and no exception can reach a thread
    that waits for the GPU. So a rank that has lost a peer and does not notice is ended from here.
    """

    def __init__(self, ranks: Ranks) -> None:
        self.lost = threading.Event()
        self.message = (
            f"rank {ranks.rank} stops because another rank failed or died. The same command "
            "resumes from the last checkpoint."
        )
        self._ranks = ranks
        self._group: Any = dist.new_group(backend="gloo", timeout=SILENCE)
        self._finished = False
        self._leaving = threading.Event()
        self._parent = os.getppid() if "TORCHELASTIC_RUN_ID" in os.environ else None
        self._thread = threading.Thread(target=self._beat, name="ganfuse-pulse", daemon=True)
        self._thread.start()

    def finish(self) -> None:
        """Wait until every rank has finished, rank 0's last save included."""
        self._finished = True
        self.leave()
        if self.lost.is_set():
            raise PeerError(self.message)

    def leave(self) -> None:
        """Stop beating. Unless this rank has finished, that ends the job."""
        self._leaving.set()
        self._thread.join()

    def _beat(self) -> None:
        finished = failed = 0
        while not failed:
            if finished == self._ranks.count:
                return
            leaving = self._leaving.wait(BEAT_SECONDS)
            # Ranks whose launcher was killed would hold the run's lock with nobody to stop them.
            orphaned = self._parent not in (None, os.getppid())
            news = torch.tensor([self._finished, orphaned or (leaving and not self._finished)])
            news = news.int()
            try:
                dist.all_reduce(news, group=self._group)
                finished, failed = news.tolist()
            except RuntimeError:
                failed = 1
        self.lost.set()
        if not self._leaving.wait(GRACE_SECONDS):
            log.error("%s", self.message)
            os._exit(1)
