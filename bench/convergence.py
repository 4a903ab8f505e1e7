"""Train facades on the fast path or on the eager baseline, and print the validation L1.

python -m bench.convergence FACADES engine|eager SEED [--epochs 10]

Under one seed both have the same first weights and batches. Each draws its own dropout.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import torch

from bench import baselines, plain
from bench.cases import copy_weights
from bench.trials import Trained, seeded_task
from ganfuse.engine.devices import pick_device
from ganfuse.engine.pix2pix.settings import Pix2PixSettings
from ganfuse.engine.pix2pix.unseen import find_unseen
from ganfuse.engine.sampling import Sampler
from ganfuse.engine.step import Stepper
from ganfuse.engine.task import Task


def train_engine(task: Task, settings: Pix2PixSettings, device: torch.device) -> torch.nn.Module:
    stepper = Stepper(task, settings, device)
    stepper.start()
    stepper.run(0, stepper.total_steps)
    return stepper.generator()


def train_eager(task: Task, settings: Pix2PixSettings, device: torch.device) -> torch.nn.Module:
    depth = task.card["generator"]["depth"]
    with device:
        generator = plain.Generator(3, 3, depth, settings.width, settings.norm, settings.skips)
        discriminator = plain.discriminator(6, settings.field, settings.width, settings.norm)
    assert task.discriminator is not None
    copy_weights(task.generator, generator)
    copy_weights(task.discriminator, discriminator)
    eager = baselines.Eager(generator, discriminator, None)  # type: ignore[arg-type]
    sampler = Sampler(settings.seed, task.source.count, settings.batch_size)
    plan = task.source.plan(*sampler.draw(0, settings.total_steps(task.source.count)))
    for rows in torch.from_numpy(plan).to(device):
        eager.learn(*(side.contiguous() for side in task.source.batch(rows)))
    copy_weights(generator, task.generator)
    return task.generator.eval()


def main() -> None:
    paths = {"engine": train_engine, "eager": train_eager}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("path", choices=paths)
    parser.add_argument("seed", type=int)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--width", type=int, default=64)
    options = parser.parse_args()
    settings = Pix2PixSettings(
        input_side="right",
        epochs=options.epochs,
        seed=options.seed,
        size=(options.size, options.size),
        width=options.width,
    )
    device = pick_device("auto")
    task = seeded_task(options.data, settings, device)
    model = Trained(task.card | {"chosen_on": []}, paths[options.path](task, settings, device))
    examples = find_unseen(model.card, options.data).examples
    errors = [np.abs(model.translate(x).astype(float) - y).mean() for _, x, y in examples]
    result = {"path": options.path, "seed": options.seed, "images": len(errors)}
    print(json.dumps(result | {"validation L1": round(float(np.mean(errors)), 2)}))


if __name__ == "__main__":
    main()
