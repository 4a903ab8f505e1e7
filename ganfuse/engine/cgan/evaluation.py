"""`eval` for class-conditional models: likelihood, label accuracy and diversity."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ganfuse.engine.cgan.card import Card
from ganfuse.engine.cgan.classifier import classifier
from ganfuse.engine.cgan.data import Classes, load
from ganfuse.engine.cgan.dataset import form_of
from ganfuse.engine.cgan.drawing import draw
from ganfuse.engine.cgan.scores import diversity, parzen
from ganfuse.engine.cgan.unseen import may_have_seen_test
from ganfuse.engine.cgan.validation import collapse_warnings
from ganfuse.engine.data.pairs import some
from ganfuse.engine.deployable import Model
from ganfuse.engine.devices import pick_device
from ganfuse.errors import GanfuseError

# The paper's protocol draws this many; large images get fewer, to keep within the values.
SAMPLES, VALUES = 10_000, 2**26
TEST_IMAGES = 10_000


def evaluate(model: Model, data: Any, *, seed: int = 0, device: str = "auto") -> dict[str, Any]:
    """Score a model on DATA, which is read and split as for training."""
    card = Card.from_json(model.card)
    real = data if isinstance(data, Classes) else load(data, form_of(card))
    if set(real.names) != set(card.classes):
        odd = sorted(set(real.names) ^ set(card.classes))
        raise GanfuseError(
            f"The model and the data must have the same classes. Only one has: {some(odd)}."
        )
    where = pick_device(device)

    def on_device(array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(where)

    count = max(10, min(SAMPLES, VALUES // math.prod(card.shape)) // max(10, len(real.names)))
    labels = [card.classes.index(name) for name in real.names]
    samples = on_device(draw(model.run, card, labels, count, seed))
    judge = classifier(real, where)
    right, varied = {}, {}
    for label, (name, own) in enumerate(zip(real.names, samples, strict=True)):
        right[name] = float((judge.labels(own) == label).double().mean())
        if (value := diversity(own, on_device(real.train.of_class(label, count)))) is not None:
            varied[name] = value
    result: dict[str, Any] = {"samples": len(labels) * count}
    notes = collapse_warnings(varied)

    # Evenly spaced, since a set may be sorted by class.
    test, truth = (
        on_device(array[:: math.ceil(len(array) / TEST_IMAGES) or 1]) for array in real.test
    )
    if len(test) and may_have_seen_test(model.card, real):
        notes.append(
            "The Parzen score is skipped: DATA has changed since training, so the images held out "
            "of it now may have trained the model. Give the run's own files, or add a test/ folder."
        )
    elif len(test) and len(real.val.images):
        found = parzen(samples.flatten(0, 1), on_device(real.tuning()), test)
        result |= {"parzen": found.score, "parzen_error": found.error, "parzen_sigma": found.sigma}
    else:
        notes.append("The Parzen score is skipped: it needs validation and test images.")
    result["label_accuracy"] = float(np.mean(list(right.values())))
    if len(test):
        result["real_accuracy"] = float((judge.labels(test) == truth).double().mean())
    else:
        notes.append("There are no test images, so the classifier's own accuracy is unknown.")
    if varied:
        result["diversity"] = float(np.mean(list(varied.values())))
    by_class = {"label_accuracy_by_class": right, "diversity_by_class": varied}
    return result | {"test_images": len(test), **by_class, "notes": notes}
