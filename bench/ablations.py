"""The paper's ablations on facades: losses, skips, discriminator fields, and photo → labels.

    python -m bench.ablations --out runs/ablations

The defaults are the paper's scale. It writes scores.json, a picture strip for each ablation, and
prints the tables. The FCN score's segmenter is the photo → labels run with L1 alone.
"""

import json
import math
from dataclasses import replace
from typing import Any

from bench import trials
from ganfuse.engine.devices import pick_device
from ganfuse.engine.pix2pix import recipes
from ganfuse.engine.pix2pix.evaluation import evaluate

TO_LABELS = {"input_side": "left", "target_kind": "labels"}
RUNS: dict[str, dict[str, Any]] = {
    "labels L1": TO_LABELS | {"loss": "l1"},
    "L1": {"loss": "l1"},
    "GAN": {"loss": "gan"},
    "cGAN": {"loss": "cgan"},
    "L1+GAN": {"loss": "l1+gan"},
    "L1+cGAN": {},
    "no skips, L1": {"skips": False, "loss": "l1"},
    "no skips, L1+cGAN": {"skips": False},
    "field 1": {"field": 1},
    "field 16": {"field": 16},
    "field 286": {"field": 286},
    "labels cGAN": TO_LABELS | {"loss": "cgan"},
    "labels L1+cGAN": TO_LABELS,
}
STRIPS = {
    "losses": ["L1", "GAN", "cGAN", "L1+GAN", "L1+cGAN"],
    "skips": ["no skips, L1", "no skips, L1+cGAN", "L1", "L1+cGAN"],
    "fields": ["field 1", "field 16", "L1+cGAN", "field 286"],
    "labels": ["labels L1", "labels cGAN", "labels L1+cGAN"],
}


def main() -> None:
    parser = trials.parser(__doc__)
    parser.add_argument("--epochs", type=int, default=200)
    parser.add_argument("--batch-size", type=int, default=1, help="the rate grows as its root")
    args = parser.parse_args()
    device, data, paper = pick_device(args.device), args.data / "facades", recipes.paper()
    base = replace(
        paper,
        input_side="right",
        size=(args.size, args.size),
        width=args.width,
        epochs=args.epochs,
        batch_size=args.batch_size,
        lr=paper.lr * math.sqrt(args.batch_size),
    )
    args.out.mkdir(parents=True, exist_ok=True)
    runs = [(name, data, replace(base, **changes)) for name, changes in RUNS.items()]
    models, scores = {}, {}
    for name, model in trials.in_groups(runs, device, args.together):
        models[name] = model
        segmenter = None if name.startswith("labels") else models["labels L1"]
        scores[name] = evaluate(
            model,
            data,
            features=args.features,
            segmenter=segmenter,
            model_scale=True,
            device=args.device,
        )
        del scores[name]["images"]
        (args.out / "scores.json").write_text(json.dumps(scores, indent=1))
        for strip, members in STRIPS.items():
            if name in members and set(members) <= set(models):
                chosen = {member: models[member] for member in members}
                trials.save_jpeg(args.out / f"{strip}.jpg", trials.strip(chosen, data, rows=3))

    print("| run | FCN pixel | class | IoU | MAE | FID | KID ×1000 | L | a | b |")
    for name, row in scores.items():
        shares = row.get("fcn", row).items()
        cells = [f"{x:.2f}" for key, x in shares if key.endswith(("accuracy", "iou"))]
        if "fid" in row:
            cells += [f"{row['mae']:.1f}", f"{row['fid']:.1f}", f"{1000 * row['kid']:.1f}"]
            cells += [f"{x:.2f}" for x in row["lab_intersection"].values()]
        print("|", " | ".join([name, *cells]), "|")


if __name__ == "__main__":
    main()
