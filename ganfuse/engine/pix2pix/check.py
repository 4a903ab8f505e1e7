"""What `train pix2pix` would find in DATA, and a picture of it."""

import math
from pathlib import Path
from typing import Any

from ganfuse.engine.check import Findings
from ganfuse.engine.data.examples import Example
from ganfuse.engine.data.threads import in_threads
from ganfuse.engine.images import write_image
from ganfuse.engine.pix2pix.dataset import Dataset, open_dataset
from ganfuse.engine.pix2pix.settings import Pix2PixSettings
from ganfuse.engine.report.sheet import fit, sheet

_ROWS = 6
_LONGEST_SIDE = 256


def check(data: Any, settings: Pix2PixSettings, out: Path) -> Findings:
    """Raise the error that training would, or write a few pairs side by side to `out`."""
    dataset = open_dataset(data, settings)
    shown = dataset.train[:: math.ceil(len(dataset.train) / _ROWS)]
    rows = list(in_threads(lambda index: _row(dataset, shown[index]), range(len(shown))))
    extras = [f"extra input {number}" for number in range(1, len(dataset.train.input.pieces))]
    write_image(out, sheet(rows, ["input", *extras, "target"], shown.names))
    return Findings(dataset.summary() + [f"Warning: {line}" for line in dataset.warnings], out)


def _row(dataset: Dataset, example: Example) -> list[Any]:
    """Where training crops at the images' own scale, so does the preview."""
    source, target = example.input, example.target
    if dataset.geometry.load is None:
        spare = (
            max(0, n - crop) // 2
            for n, crop in zip(source.shape, dataset.geometry.size, strict=False)
        )
        window = tuple(
            slice(n, n + crop) for n, crop in zip(spare, dataset.geometry.size, strict=True)
        )
        source, target = source[window], target[window]
    pictures = []
    for part in dataset.train.input.pieces:
        pictures.append(part.show(source[:, :, : part.channels]))
        source = source[:, :, part.channels :]
    return [fit(p, _LONGEST_SIDE) for p in (*pictures, dataset.train.target.show(target))]
