"""The time and peak memory of `ganfuse predict` on one large image, half blank and half textured.

python -m bench.large_image [--side 10000] [--width 64] [--resize] [--device cpu]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from multiprocessing import get_context
from pathlib import Path


def prepare(folder: Path, side: int, width: int, resize: bool) -> None:
    import numpy as np
    from skimage.data import astronaut

    from ganfuse.engine.data.sides import Side
    from ganfuse.engine.images import write_image
    from ganfuse.engine.modelfile import save_model
    from ganfuse.engine.pix2pix.card import make_card
    from ganfuse.engine.pix2pix.task import build_generator

    shape = {"type": "unet", "inputs": 3, "outputs": 3, "depth": 8, "width": width, "norm": "image"}
    card = make_card(shape, Side(), Side(), resize=resize)
    save_model(folder / "model.safetensors", card, build_generator(card))
    image = np.tile(astronaut(), (side // 512 + 1, side // 512 + 1, 1))[:side, :side]
    image[:, : side // 2] = 255
    write_image(folder / "image.png", image)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=10_000)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--resize", action="store_true", help="a model that resizes to 256 px")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # A child's peak starts from its parent's, so this process stays small.
        with get_context("spawn").Pool(1) as pool:
            pool.apply(prepare, (folder, options.side, options.width, options.resize))
        words = [folder, folder / "image.png", "--out", folder / "out", "--device", options.device]
        start = time.monotonic()
        child = subprocess.Popen([sys.executable, "-m", "ganfuse", "predict", *words])
        _, status, usage = os.wait4(child.pid, 0)
        if status:
            sys.exit("predict failed")
    figures = {
        "seconds": round(time.monotonic() - start, 1),
        "processor_seconds": round(usage.ru_utime + usage.ru_stime, 1),
        "peak_gb": round(usage.ru_maxrss * 1024 / 1e9, 2),
    }
    print(json.dumps(vars(options) | figures))


if __name__ == "__main__":
    main()
