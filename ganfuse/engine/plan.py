"""All that differs from step to step, laid out ahead in a table on the device.

The host fills the table for hundreds of steps at once. Inside the CUDA graph, `advance` copies the
next row into fixed tensors. So a replay needs nothing from the host, and any schedule or loader
that can be written in numpy can drive it.
"""

import numpy as np
import torch

from ganfuse.engine.optimizer import schedule
from ganfuse.engine.sampling import Sampler
from ganfuse.engine.settings import Settings
from ganfuse.engine.task import Source
from ganfuse.kernels.update import Hyper

CAPACITY = 512


class Plan:
    """`hyper` (G's, then D's), `keys` and the source's `rows` always show the current step."""

    def __init__(
        self,
        source: Source,
        sampler: Sampler,
        settings: Settings,
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        self._source, self._sampler, self._settings, self._dtype = source, sampler, settings, dtype
        places = len(sampler.places)
        floats = 2 * len(Hyper) * dtype.itemsize // 8
        width = self._rows(0, 1, skip=False).shape[1]
        self._table = torch.zeros(CAPACITY, width, dtype=torch.int64, device=device)
        self._cursor = torch.zeros(1, dtype=torch.int64, device=device)
        self._row = torch.zeros(1, width, dtype=torch.int64, device=device)
        # `.data` gives each view its own version counter, as autograd may keep them.
        self.hyper = self._row[0, :floats].view(dtype).view(2, len(Hyper)).data
        self.keys = self._row[0, floats : floats + places].data
        self.rows = self._row[0, floats + places :].view(places, -1).data

    def load(self, first_step: int, count: int, skip: bool = False) -> None:
        """Queue the next `count` steps. With `skip` they update nothing."""
        rows = self._rows(first_step, count, skip)
        self._table[:count].copy_(rows.pin_memory() if self._table.is_cuda else rows, True)
        self._cursor.zero_()

    def advance(self) -> None:
        """Move on to the next step."""
        torch.index_select(self._table, 0, self._cursor, out=self._row)
        self._cursor += 1

    def _rows(self, first_step: int, count: int, skip: bool) -> torch.Tensor:
        settings = self._settings
        steps = np.arange(first_step, first_step + count)
        total = settings.total_steps(self._source.count)
        hyper = np.stack([schedule(settings, steps, total, r) for r in (1, settings.lr_ratio)], 1)
        hyper[:, :, Hyper.SKIP] = skip
        index, keys = self._sampler.draw(first_step, count)
        columns = [
            torch.from_numpy(hyper).to(self._dtype).flatten(1).view(torch.int64).numpy(),
            keys,
            self._source.plan(index, keys).reshape(count, -1),
        ]
        return torch.from_numpy(np.concatenate(columns, 1))
