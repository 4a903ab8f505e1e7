"""Start-up time and memory on a very large set: `python -m bench.many_pairs [COUNT]`.

Each start runs in a fresh process, the first with an empty cache.
"""

import multiprocessing
import os
import resource
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

BATCH = 64
STREAMED = 20_000


def write_pairs(folder, count):
    folder.mkdir()
    pixels = np.random.default_rng(0).integers(0, 256, (32, 64, 3), np.uint8)
    encoded = cv2.imencode(".jpg", pixels)[1].tobytes()
    for number in range(count):
        (folder / f"{number:06}.jpg").write_bytes(encoded)


def start(title, folder):
    import torch

    from ganfuse.engine.data.loaders import open_source
    from ganfuse.engine.pix2pix.dataset import open_dataset
    from ganfuse.engine.pix2pix.settings import Pix2PixSettings
    from ganfuse.engine.sampling import Sampler

    def peak():
        return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000:.0f} MB"

    imported, wall, cpu = peak(), time.perf_counter(), time.process_time()
    data = open_dataset(folder, Pix2PixSettings(size=(32, 32)))
    source = open_source(data.train, data.geometry, torch.device("cpu"), "torch", data.plain, {})
    stream = source.stream(Sampler(0, source.count, BATCH), 0)
    next(stream)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(f"{title}: first batch after {wall:.1f} s ({cpu:.1f} s of CPU)")
    print(f"  peak memory: {imported} after imports, {peak()} at the first batch")
    if title == "second start":
        for _ in range(STREAMED // BATCH):
            next(stream)
        print(f"  {peak()} after streaming {STREAMED:,} pairs")
    stream.close()


def main():
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["GANFUSE_CACHE"] = str(Path(scratch, "cache"))
        write_pairs(Path(scratch, "pairs"), count)
        for title in ("first start", "second start"):
            process = multiprocessing.get_context("spawn").Process(
                target=start, args=(title, Path(scratch, "pairs"))
            )
            process.start()
            process.join()
            if process.exitcode:
                sys.exit(process.exitcode)


if __name__ == "__main__":
    main()
