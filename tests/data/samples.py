"""Small data sets for the tests."""

import cv2
import numpy as np
import torch

from ganfuse.engine.data.loaders import open_source
from ganfuse.engine.images import write_image
from ganfuse.engine.pix2pix.dataset import open_dataset
from ganfuse.engine.pix2pix.settings import Pix2PixSettings

CPU = torch.device("cpu")
COLOURS = np.array([(0, 0, 200), (0, 160, 0), (220, 30, 30), (250, 250, 0)], np.uint8)


def photo(seed, height=40, width=40, channels=3):
    """Smooth, different for each seed, and never symmetric."""
    coarse = np.random.default_rng(seed).uniform(20, 235, (channels, 6, 6))
    planes = [
        cv2.resize(plane, (width, height), interpolation=cv2.INTER_LINEAR) for plane in coarse
    ]
    return np.stack(planes, 2).round().astype(np.uint8)


def regions(seed, height=40, width=40, classes=4):
    coarse = np.random.default_rng(seed).integers(0, classes, (5, 5)).astype(np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_NEAREST)


def save(folder, images, suffix=".png"):
    for number, image in enumerate(images):
        write_image(folder / f"{number:03}{suffix}", image)
    return str(folder)


def dataset(data, **settings):
    return open_dataset(data, Pix2PixSettings(**{"size": (32, 32)} | settings))


def source(data, loader="resident", device=CPU):
    return open_source(data.train, data.geometry, device, loader, data.plain, {})


def batches(loaded, sampler, steps, first=0, device=CPU):
    """Inputs and targets of these steps, each joined along the batch."""
    stream, made = loaded.stream(sampler, first), []
    for rows in torch.from_numpy(loaded.plan(*sampler.draw(first, steps))).to(device):
        if stream:
            next(stream)
        made.append(loaded.batch(rows))
    if stream:
        stream.close()
    return [torch.cat(side).cpu() for side in zip(*made, strict=True)]


def tensor(image):
    return torch.from_numpy(image.astype(np.float32)).permute(2, 0, 1)[None]
