"""Looking at a generator during training: pictures, likelihood, and collapsed classes."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from ganfuse.engine.cgan.card import Card
from ganfuse.engine.cgan.data import Classes
from ganfuse.engine.cgan.deployed import Painter
from ganfuse.engine.cgan.drawing import as_pictures, draw
from ganfuse.engine.cgan.scores import COLLAPSED, diversity, parzen
from ganfuse.engine.data.pairs import some
from ganfuse.engine.task import Validation

SHOWN_CLASSES, SHOWN_SAMPLES = 20, 10
# The values that one validation may draw, and the most samples: enough to rank generators.
_VALUES, _SAMPLES = 2**22, 2000


def validator(
    card: Card, data: Classes, keep_best: bool, device: torch.device
) -> Callable[[nn.Module], Validation]:
    """With `keep_best`, the likelihood of the validation images ranks generators."""
    labels = range(len(card.classes))
    samples = min(_SAMPLES, _VALUES // math.prod(card.shape))
    count = max(SHOWN_SAMPLES, samples // len(labels))
    real = [data.train.of_class(label, count) for label in labels]

    def on_device(array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(device)

    @torch.no_grad()
    def validate(generator: nn.Module) -> Validation:
        painter = Painter(card, generator)
        dtype = next(generator.parameters()).dtype

        def run(noise: np.ndarray, label: np.ndarray) -> np.ndarray:
            return painter(on_device(noise).to(dtype), on_device(label)).cpu().numpy()

        drawn = draw(run, card, labels, count)
        samples = on_device(drawn)
        varied = {
            name: value
            for name, own, usual in zip(card.classes, samples, real, strict=True)
            if (value := diversity(own, on_device(usual))) is not None
        }
        scores = {"diversity": float(np.mean(list(varied.values())))} if varied else {}
        if len(data.val.images):
            scores["parzen"] = parzen(samples.flatten(0, 1), on_device(data.tuning())).score
        return Validation(
            scores,
            criterion=-scores["parzen"] if keep_best and "parzen" in scores else None,
            pictures=as_pictures(drawn[:SHOWN_CLASSES, :SHOWN_SAMPLES]),
            captions=card.classes[:SHOWN_CLASSES],
            warnings=collapse_warnings(varied),
        )

    return validate


def collapse_warnings(varied: dict[str, float]) -> list[str]:
    """One line that names the classes whose diversity is under `COLLAPSED`, if there are any."""
    collapsed = [name for name, value in varied.items() if value < COLLAPSED]
    if not collapsed:
        return []
    which = "class {} has" if len(collapsed) == 1 else "classes {} have"
    return [
        f"{which.format(some(collapsed))} collapsed: the samples vary less than {COLLAPSED:.0%} as "
        "much as real images do. If that lasts, lower --lr or try another --seed."
    ]
