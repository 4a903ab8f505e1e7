"""Large images, decoded once into a nameless file, so that a crop reads only its own rows."""

import math
import shutil
import tempfile
import threading
from contextlib import suppress

import numpy as np

from ganfuse.cache import cache_dir
from ganfuse.engine.data import batches
from ganfuse.engine.data.examples import Examples
from ganfuse.engine.data.geometry import Geometry

_LOCKS = 64


def pays(geometry: Geometry) -> bool:
    """Whether decoding a pair gives far more pixels than one crop uses."""
    return geometry.load is None and geometry.shapes.prod(1).mean() >= 4 * math.prod(geometry.size)


class Scratch:
    """The system frees the file when the process ends, however it ends.

    Where the file would not pay, or the disk lacks the room, pairs are decoded each time.
    """

    def __init__(self, examples: Examples, geometry: Geometry) -> None:
        self.examples, self.geometry = examples, geometry
        self.layers: dict[int, list[np.ndarray]] = {}
        self.locks = [threading.Lock() for _ in range(_LOCKS)]
        self.writing = threading.Lock()
        self.memory: np.ndarray | None = None
        if pays(geometry):
            size = batches.stored_bytes(examples, geometry)
            with suppress(OSError):
                folder = cache_dir("scratch")
                if 2 * size < shutil.disk_usage(folder).free:
                    self.file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
                    self.file.truncate(size)
                    self.memory = np.asarray(np.memmap(self.file, np.uint8, "r", shape=size))
                    self.file.seek(0)

    @property
    def in_use(self) -> bool:
        """Whether decoded pairs are being kept."""
        return self.memory is not None

    def prepared(self, pair: int) -> list[np.ndarray]:
        """The same as `batches.prepare`. Threads may call it."""
        memory = self.memory
        if memory is None:
            return batches.prepare(self.examples, self.geometry, pair)
        with self.locks[pair % _LOCKS]:
            if pair in self.layers:
                return self.layers[pair]
            layers = batches.prepare(self.examples, self.geometry, pair)
            try:
                self.layers[pair] = [self._store(layer, memory) for layer in layers]
            except OSError:
                self.memory = None
            return layers

    def _store(self, layer: np.ndarray, memory: np.ndarray) -> np.ndarray:
        # A write through the mapping would end the process if the disk filled up.
        with self.writing:
            start = self.file.tell()
            self.file.write(np.ascontiguousarray(layer).data)
            self.file.flush()
        return memory[start : start + layer.nbytes].view(layer.dtype).reshape(layer.shape)
