"""Check every load and store that Triton's interpreter makes.

An access must lie in a tensor that the launch was given, so a channel slice does not admit its
neighbours. No program may touch an element that another program of the launch writes. Races within
a program or between launches do not show here, nor does what the compiler makes of a kernel.
"""

from contextlib import contextmanager
from unittest import mock

import numpy as np
import torch

# The other values in a table of readers or writers are programs' numbers.
NOBODY, SEVERAL = -1, -2


class Buffer:
    """A storage, with who has read and written each element."""

    def __init__(self, tensor):
        storage, self.itemsize = tensor.untyped_storage(), tensor.element_size()
        self.start, self.end = storage.data_ptr(), storage.data_ptr() + storage.nbytes()
        self.given = torch.zeros(storage.nbytes() // self.itemsize, dtype=torch.bool)
        self.reader, self.writer = np.full((2, len(self.given)), NOBODY, np.int32)

    def admit(self, tensor):
        self.given.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()).fill_(True)

    def fault(self, addresses, program, writes):
        places = (addresses - self.start) // self.itemsize
        if (addresses >= self.end).any() or not self.given.numpy()[places].all():
            return "out of bounds"
        for table in (self.writer, self.reader) if writes else (self.writer,):
            if ((table[places] != NOBODY) & (table[places] != program)).any():
                return "in a race with another program"
        table = self.writer if writes else self.reader
        alone = (table[places] == NOBODY) | (table[places] == program)
        table[places] = np.where(alone, program, SEVERAL)
        return None


@contextmanager
def checking_memory():
    """Inside, a bad access raises before it happens."""
    from triton.runtime.interpreter import GridExecutor, InterpreterBuilder

    buffers, run = {}, GridExecutor.__call__

    def launch(executor, *arguments, **options):
        buffers.clear()
        for argument in (*arguments, *options.values()):
            # A descriptor's tensor is its `base`.
            if isinstance(tensor := getattr(argument, "base", argument), torch.Tensor):
                start = tensor.untyped_storage().data_ptr()
                if start not in buffers:
                    buffers[start] = Buffer(tensor)
                buffers[start].admit(tensor)
        return run(executor, *arguments, **options)

    def check(builder, pointers, mask, writes):
        addresses = pointers.data[np.broadcast_to(mask.data, pointers.data.shape) != 0]
        if not addresses.size:
            return
        start = max((start for start in buffers if start <= addresses.min()), default=None)
        program = np.ravel_multi_index(builder.grid_idx, builder.grid_dim)
        fault = buffers[start].fault(addresses, program, writes) if start else "out of bounds"
        assert not fault, f"a {'store' if writes else 'load'} of {builder.grid_idx} is {fault}"

    load, store = InterpreterBuilder.create_masked_load, InterpreterBuilder.create_masked_store

    def checked_load(builder, pointers, mask, *rest, **options):
        check(builder, pointers, mask, writes=False)
        return load(builder, pointers, mask, *rest, **options)

    def checked_store(builder, pointers, value, mask, *rest, **options):
        check(builder, pointers, mask, writes=True)
        return store(builder, pointers, value, mask, *rest, **options)

    with (
        mock.patch.object(GridExecutor, "__call__", launch),
        mock.patch.object(InterpreterBuilder, "create_masked_load", checked_load),
        mock.patch.object(InterpreterBuilder, "create_masked_store", checked_store),
    ):
        yield
