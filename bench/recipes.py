"""The recipes against each other, on five tasks.

    python -m bench.recipes --out runs/recipes

It writes a line of scores.jsonl for each run, and for each task a strip whose last row is the
mean of all validation outputs: a checkerboard or a fixed blob shows there. The seconds are those
of training alone, and are a run's own only with --together 1.
"""

import json
from itertools import product
from pathlib import Path
from typing import Any

from bench import trials
from ganfuse.cli import options
from ganfuse.engine.devices import pick_device
from ganfuse.engine.pix2pix.evaluation import evaluate
from ganfuse.engine.pix2pix.recipes import RECIPES
from ganfuse.engine.run.config import resolve

TASKS = ("facades", "labels", "colorize", "inpaint", "few")
SHOWN = ("mae", "kid", "fid", "pixel_accuracy", "mean_iou")


def tasks(data: Path) -> dict[str, tuple[Any, dict[str, Any]]]:
    """Each task's data and its settings."""
    facades = data / "facades"
    train, val = (sorted((facades / split).iterdir()) for split in ("train", "val"))
    photos = sorted((data / "corel5k" / "images").rglob("*.jp*g"))
    photos = photos[:: max(1, len(photos) // 600)][:600]
    corel = {"train": [x for place, x in enumerate(photos) if place % 3], "val": photos[::3]}
    return {
        "facades": (facades, {"input_side": "right"}),
        "labels": (facades, {"input_side": "left", "target_kind": "labels"}),
        "colorize": (corel, {"task": "colorize"}),
        "inpaint": (corel, {"task": "inpaint"}),
        "few": ({"train": train[:30], "val": val}, {"input_side": "right"}),
    }


def main() -> None:
    parser = trials.parser(__doc__)
    parser.add_argument("--tasks", nargs="+", default=TASKS, choices=TASKS)
    parser.add_argument("--recipes", nargs="+", default=["paper", "fast"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--paper-epochs", type=int, default=RECIPES["paper"]().epochs)
    parser.add_argument("--fast-steps", type=int, default=RECIPES["fast"]().steps)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    changes = options.settings(args.set)
    device, known = pick_device(args.device), tasks(args.data)
    lengths = {"paper": {"epochs": args.paper_epochs}, "fast": {"steps": args.fast_steps}}
    scale = {"size": (args.size, args.size), "width": args.width}
    args.out.mkdir(parents=True, exist_ok=True)

    def settings(task: str, name: str, seed: int) -> Any:
        given = scale | known[task][1] | lengths[name] | changes
        return resolve("pix2pix", name, options=given | {"seed": seed})[1]

    runs = [
        (
            (task, name, seed),
            known[task][0],
            settings(task, name, seed),
        )
        for name, task, seed in product(args.recipes, args.tasks, args.seeds)
    ]
    models: dict[str, dict[str, trials.Trained]] = {task: {} for task in args.tasks}
    for (task, recipe, seed), model in trials.in_groups(runs, device, args.together):
        data = known[task][0]
        scores = evaluate(model, data, features=args.features, model_scale=True, device=args.device)
        del scores["images"]
        row = {"task": task, "recipe": recipe, "seed": seed, "seconds": model.seconds}
        with (args.out / "scores.jsonl").open("a") as file:
            print(json.dumps(row | scale | lengths[recipe] | changes | scores), file=file)
        shown = [f"{name} {scores[name]:.4g}" for name in SHOWN if name in scores]
        print(f"{task} {recipe} seed {seed}: {model.seconds:.1f} s", *shown, sep=", ", flush=True)
        models[task][f"{recipe}, seed {seed}"] = model
    for task, trained in models.items():
        picture = trials.strip(trained, known[task][0], rows=3, mean=True)
        trials.save_jpeg(args.out / f"{task}.jpg", picture)


if __name__ == "__main__":
    main()
