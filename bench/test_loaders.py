"""Pairs a second from each loader, and from a stock DataLoader with Pillow on the same cores.

Each ends with normalised float32 batches on the device, cut by the same windows.
"""

import itertools
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import functional as TF

from ganfuse.engine.data.loaders import open_source
from ganfuse.engine.data.threads import workers
from ganfuse.engine.pix2pix.dataset import open_dataset
from ganfuse.engine.pix2pix.settings import Pix2PixSettings
from ganfuse.engine.sampling import Sampler

BATCH = 16
# Long enough that what a loader has fetched ahead is a small share of a round.
STEPS = 8 * workers()
ROUNDS = 3


class Stock(torch.utils.data.Dataset):
    """The usual recipe for side-by-side pairs, with the input on the right."""

    def __init__(self, data):
        self.paths = [pair.images[0] for pair in data.train.pairs]
        self.load, self.size = data.geometry.load, data.geometry.size

    def __getitem__(self, window):
        pair, top, left, flip = window
        both = Image.open(self.paths[pair]).convert("RGB")
        half, sides = both.width // 2, []
        for start in (half, 0):
            image = both.crop((start, 0, start + half, both.height))
            image = image.resize(self.load[::-1], Image.Resampling.BICUBIC)
            image = TF.crop(image, top, left, *self.size)
            sides.append(TF.normalize(TF.to_tensor(TF.hflip(image) if flip else image), 0.5, 0.5))
        return sides


def stock_batches(data, sampler, device):
    def windows():
        for step in itertools.count():
            yield np.stack(data.geometry.windows(*sampler.draw(step, 1)), 2)[0].tolist()

    loader = torch.utils.data.DataLoader(
        Stock(data),
        batch_sampler=windows(),
        num_workers=workers(),
        pin_memory=device.type == "cuda",
    )
    for batch in loader:
        yield [side.to(device, non_blocking=True) for side in batch]


def our_batches(loader, data, sampler, device):
    source = open_source(data.train, data.geometry, device, loader, data.plain, {})
    stream = source.stream(sampler, 0)
    for first in itertools.count(0, STEPS):
        for rows in torch.from_numpy(source.plan(*sampler.draw(first, STEPS))).to(device):
            if stream:
                next(stream)
            yield source.batch(rows)


@pytest.fixture(scope="module")
def facades():
    root = Path(os.environ.get("GANFUSE_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not (root / "facades").is_dir():
        pytest.skip("facades is absent: set GANFUSE_DATA to the folder that holds it")
    return open_dataset(root / "facades", Pix2PixSettings(input_side="right"))


@pytest.mark.benchmark(group="loaders")
@pytest.mark.parametrize("loader", ["stock", "torch", "dali", "resident"])
def test_loader(loader, facades, device, time_on_device, benchmark):
    if loader == "dali":
        pytest.importorskip("nvidia.dali")
    sampler = Sampler(0, facades.geometry.count, BATCH)
    if loader == "stock":
        batches = stock_batches(facades, sampler, device)
    else:
        batches = our_batches(loader, facades, sampler, device)
    windows = np.stack(facades.geometry.windows(*sampler.draw(0, 1)), 2)[0].tolist()
    expected = torch.utils.data.default_collate([Stock(facades)[window] for window in windows])
    for got, wanted in zip(next(batches), expected, strict=True):
        assert (got.cpu() - wanted).abs().mean() * 127.5 < 1

    def run(count):
        for _ in itertools.islice(batches, count):
            pass

    time_on_device(run, STEPS, ROUNDS, batch=BATCH, cores=workers())
    batches.close()
    if benchmark.stats:
        benchmark.extra_info["pairs_per_second"] = STEPS * BATCH / benchmark.stats.stats.median
