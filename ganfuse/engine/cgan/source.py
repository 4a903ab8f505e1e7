"""Batches of labelled images, from one tensor on the device."""

import numpy as np
import torch
from torch import Tensor

from ganfuse.engine.cgan.data import Classes
from ganfuse.engine.cgan.objective import LABELS, MIRROR
from ganfuse.engine.data.batches import window_rows
from ganfuse.engine.sampling import Sampler
from ganfuse.kernels.crop import crop
from ganfuse.kernels.hashing import fold


class ClassSource:
    """A batch is (images from `low` to 1, their labels, labels for the fakes).

    The fakes take the same labels, or with `random_labels` those of other, random examples.
    """

    def __init__(
        self, data: Classes, low: float, flip: bool, random_labels: bool, device: torch.device
    ) -> None:
        images, self.labels = data.train
        _, self.height, self.width, channels = images.shape
        self.examples = data.balanced()
        self.count = len(self.examples)
        self.flip, self.random_labels = flip, random_labels
        self.pixels = torch.from_numpy(images).to(device).view(-1, channels)
        self.scale = torch.full((channels,), (1 - low) / 255, device=device)
        self.shift = torch.full((channels,), low, device=device)

    def plan(self, index: np.ndarray, keys: np.ndarray) -> np.ndarray:
        image = self.examples[index]
        other = self.examples[fold(keys, LABELS) % self.count] if self.random_labels else image
        mirrored = fold(keys, MIRROR) % 2 * self.flip
        windows = window_rows(image * self.height * self.width, self.width, mirrored, self.width)
        return np.dstack([windows, self.labels[image], self.labels[other]])

    def batch(self, rows: Tensor) -> tuple[Tensor, ...]:
        images = crop(self.pixels, rows[:, :3], (self.height, self.width), self.scale, self.shift)
        return images, rows[:, 3], rows[:, 4]

    def stream(self, sampler: Sampler, first_step: int) -> None:
        return None
