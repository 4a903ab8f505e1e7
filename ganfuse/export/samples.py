"""The user's own images, on which an export of a pix2pix model is checked."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ganfuse.engine.data.pairs import Pairing, find_pairs
from ganfuse.engine.data.sides import Side
from ganfuse.errors import GanfuseError
from ganfuse.export.jobs import find_jobs

log = logging.getLogger("ganfuse")
MOST = 4


def sample_images(card: dict[str, Any], model: Path, samples: Sequence[Any]) -> list[np.ndarray]:
    """The first few of `samples`, or else of the data of the run that `model` lies in."""
    source = Side.from_json(card["input"])
    if len(samples):
        return [source.read(*job.images) for job in find_jobs(samples)[:MOST]]
    try:
        data = json.loads((model.parent / "run.json").read_bytes())["data"]
        pairing = Pairing.of_model(card, str(data))
        splits = find_pairs(str(data), pairing).splits
        pairs = (splits["val"] or splits["train"])[:2]
        return [source.read(*pairing.layers(pair)[: len(source.pieces)]) for pair in pairs]
    except (OSError, ValueError, LookupError, GanfuseError):
        log.info("the parity check uses a stock photograph; --sample adds your own inputs")
        return []
