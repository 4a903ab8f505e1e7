"""Keeping the images that trained a class-conditional model out of its likelihood.

A test set that is cut from DATA changes with DATA's files. The card has digests of pixels, by which
`eval` knows the run's own test set, and data that the run learned from.
"""

import hashlib
import math
from typing import Any

import numpy as np

from ganfuse.engine.cgan.data import Classes

PROBES = 64


def training_marks(classes: Classes) -> dict[str, Any]:
    """The card's entries for a run on this data."""
    images = classes.train.images
    probes = images[:: math.ceil(len(images) / PROBES)]
    return {"trained_on": [*map(_digest, probes)], "tested_on": _digest(classes.test.images)}


def may_have_seen_test(card: dict[str, Any], classes: Classes) -> bool:
    """Whether the test set is a new cut from data that the model learned from."""
    if not classes.test_is_cut or _digest(classes.test.images) == card.get("tested_on"):
        return False
    probes = set(card.get("trained_on", ()))
    parts = (classes.train, classes.val, classes.test)
    return any(_digest(image) in probes for part in parts for image in part.images)


def _digest(pixels: np.ndarray) -> str:
    return hashlib.sha256(pixels.tobytes()).hexdigest()[:16]
