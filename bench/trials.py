"""Training many small pix2pix runs at once, for the ablations and the recipe comparison.

One small run leaves most of a GPU idle, so several run side by side, each on its own streams.
They are scored by their last generator, which no validation image had a say in.
"""

import argparse
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch import nn

from ganfuse.engine.data.sides import sides
from ganfuse.engine.pix2pix.scale import at_model_scale
from ganfuse.engine.pix2pix.settings import Pix2PixSettings
from ganfuse.engine.pix2pix.task import build_task
from ganfuse.engine.pix2pix.translator import Translator
from ganfuse.engine.pix2pix.unseen import find_unseen, spread
from ganfuse.engine.report.sheet import sheet
from ganfuse.engine.step import Stepper
from ganfuse.engine.task import Task

FEATURES = "timm/resnet18.a1_in1k"
# torch has 32 streams of each priority, and a stepper takes three. More runs would share them.
MOST_AT_ONCE = 10


@dataclass
class Trained:
    """A generator in memory, as `evaluate` takes it. `seconds` is the time that its steps took."""

    card: dict[str, Any]
    generator: nn.Module
    seconds: float = 0.0

    @torch.no_grad()
    def translate(self, image: np.ndarray) -> np.ndarray:
        """The finished output for an H×W×C input."""
        device = next(self.generator.parameters()).device
        batch = torch.tensor(image, device=device).permute(2, 0, 1)[None].float()
        output = self._translator(batch)[0].permute(1, 2, 0).contiguous()
        return self._translator.target.finish(output.cpu().numpy())

    @cached_property
    def _translator(self) -> Translator:
        return Translator(self.card, self.generator)


def parser(description: str | None) -> argparse.ArgumentParser:
    """The options that the experiments share."""
    shared = argparse.ArgumentParser(description=description)
    data = os.environ.get("GANFUSE_DATA", Path(__file__).parents[2] / "shared" / "data")
    shared.add_argument("--data", type=Path, default=Path(data), help="holds facades/")
    shared.add_argument("--out", type=Path, required=True)
    shared.add_argument("--size", type=int, default=256)
    shared.add_argument("--width", type=int, default=64)
    shared.add_argument("--features", default=FEATURES)
    shared.add_argument("--device", default="auto")
    shared.add_argument("--together", type=int, default=1, help="runs that share a GPU")
    return shared


def seeded_task(data: Any, settings: Pix2PixSettings, device: torch.device) -> Task:
    """The task that `ganfuse train` builds."""
    torch.manual_seed(settings.seed)
    return build_task(data, settings, device)


def train(
    runs: Sequence[tuple[Task, Pix2PixSettings]],
    device: torch.device,
    stops: int = 1,
    watch: Callable[[int, Stepper], None] = lambda number, stepper: None,
) -> list[Trained]:
    """Train side by side. `watch` sees each run, by its number, at `stops` evenly spaced steps."""
    assert len(runs) <= MOST_AT_ONCE
    steppers = [Stepper(task, settings, device) for task, settings in runs]
    for stepper in steppers:
        stepper.start()
    seconds = [0.0] * len(runs)

    def advance(number: int, stop: int) -> None:
        stepper = steppers[number]
        first, end = (stepper.total_steps * share // stops for share in (stop, stop + 1))
        began = time.perf_counter()
        stream = stepper.runtime.stream
        with torch.cuda.stream(stream) if stream else nullcontext():
            stepper.run(first, end - first).tolist()
        seconds[number] += time.perf_counter() - began

    with ThreadPoolExecutor(len(runs) if device.type == "cuda" else 1) as pool:
        for stop in range(stops):
            if device.type == "cuda":
                torch.cuda.synchronize(device)
            list(pool.map(advance, range(len(runs)), [stop] * len(runs)))
            for number, stepper in enumerate(steppers):
                watch(number, stepper)
    trained = []
    for stepper, took in zip(steppers, seconds, strict=True):
        trained.append(Trained(stepper.task.card | {"chosen_on": []}, stepper.generator(), took))
        stepper.close()
    return trained


def in_groups(
    runs: Sequence[tuple[Any, Any, Pix2PixSettings]], device: torch.device, together: int
) -> Iterator[tuple[Any, Trained]]:
    """Train (name, data, settings) runs, `together` at a time, and yield each name and model."""
    for first in range(0, len(runs), together):
        group = runs[first : first + together]
        built = [(seeded_task(data, settings, device), settings) for _, data, settings in group]
        yield from zip([name for name, *_ in group], train(built, device), strict=True)


def strip(models: Mapping[str, Trained], data: Any, rows: int, mean: bool = False) -> np.ndarray:
    """Input, each model's output and target, for evenly spaced validation pairs.

    `mean` adds a row with each column's mean over all of them.
    """
    card = next(iter(models.values())).card
    (source, target), examples = sides(card), find_unseen(card, data).examples
    places = spread(len(examples), rows)
    pictures = []
    for place in range(len(examples)) if mean else places:
        _, given, wanted = at_model_scale(examples[place], card)
        outputs = [*(model.translate(given) for model in models.values()), wanted]
        pictures.append([source.show(given), *map(target.show, outputs)])
    if mean:
        average = list(np.mean(pictures, axis=0).round().astype(np.uint8))
        pictures = [*(pictures[place] for place in places), average]
    return sheet(pictures, ["input", *models, "target"])


def save_jpeg(path: Path, picture: np.ndarray) -> None:
    """Write an RGB picture small enough for the docs."""
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), picture[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 88])
