"""The paper's evaluation of a pix2pix model, on pairs that neither trained nor chose it."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ganfuse.engine.data.examples import Example
from ganfuse.engine.data.sides import Side, sides
from ganfuse.engine.data.threads import in_threads
from ganfuse.engine.metrics import colour, pixels
from ganfuse.engine.metrics.labels import confusion, label_scores
from ganfuse.engine.metrics.realism import CANONICAL, Realism
from ganfuse.engine.pix2pix.scale import at_model_scale
from ganfuse.engine.pix2pix.unseen import Unseen, find_unseen
from ganfuse.errors import GanfuseError

Folder = str | os.PathLike[str]


class Model(NamedTuple):
    """`translate` turns an H×W×C input into the output that `predict` would write."""

    card: dict[str, Any]
    translate: Callable[[np.ndarray], np.ndarray]


def evaluate(
    model: Model,
    data: Any,
    *,
    split: str | None = None,
    features: str = CANONICAL,
    segmenter: Model | None = None,
    model_scale: bool = False,
    input_side: str | None = None,
    target: Folder | None = None,
    extra_input: Sequence[Folder] | None = None,
    device: str = "auto",
) -> dict[str, Any]:
    """Score a model on DATA. docs/evaluation.md defines each entry of the result."""
    pairing: dict[str, Any] = {
        "input_side": input_side,
        "target": target,
        "extra_input": extra_input,
    }
    unseen = find_unseen(model.card, data, split, **pairing)
    side = sides(model.card)[1]
    fcn = FcnScore(segmenter, model.card) if segmenter else None
    realism = Realism("none" if side.kind == "labels" else features, device)

    totals: dict[str, np.ndarray] = {}
    images = []
    examples = (at_model_scale(each, model.card) if model_scale else each for each in unseen)
    outputs = ((example, model.translate(example.input)) for example in examples)
    for scored in in_threads(lambda pair: _score(side, *pair), outputs, cost=_scratch_bytes):
        realism.add(*scored.pictures)
        if fcn:
            scored.counts |= fcn.counts(scored.example, scored.output)
            scored.row["fcn_pixel_accuracy"] = label_scores(scored.counts["fcn"])["pixel_accuracy"]
        totals = {name: totals.get(name, 0) + counts for name, counts in scored.counts.items()}
        images.append(scored.row)

    result: dict[str, Any] = {
        "split": unseen.split,
        "count": len(images),
        "left_out": unseen.left_out,
    }
    for name in ("mae", "psnr", "ssim"):
        if values := [row[name] for row in images if name in row]:
            result[name] = float(np.mean(values))
    if side.kind == "labels":
        result |= label_scores(totals["labels"])
    result |= realism.scores()
    if "lab" in totals:
        result["lab_intersection"] = colour.intersections(*totals["lab"])
    if fcn:
        result["fcn"] = label_scores(totals["fcn"])
        result["fcn_on_real"] = label_scores(totals["fcn_on_real"])
    notes = _notes(unseen, side, result) + realism.notes
    if (size := model.card["resize"]) and not model_scale:
        notes.append(
            f"The model works at {size[0]}×{size[1]}, and its outputs are scored at each input's "
            "size. --model-scale scores them at its own."
        )
    images.sort(key=lambda row: (row.get("pixel_accuracy", 0), -row["mae"]))
    return result | {"notes": notes, "images": images}


class FcnScore:
    """How well a photo → labels model reads the input's labels back out of a generated photo."""

    def __init__(self, segmenter: Model, card: dict[str, Any]) -> None:
        if sides(segmenter.card)[1].kind != "labels":
            raise GanfuseError(
                "--segmenter must be a pix2pix model whose targets are label maps. Train one on "
                "the same pairs the other way round, with --target-kind labels."
            )
        self.segmenter = segmenter
        self.photo, self.labels = sides(segmenter.card)
        source, target = sides(card)
        self.channels = source.pieces[0].channels
        if card["task"] or target.kind == "labels":
            raise GanfuseError("--segmenter scores a model that turns label maps into photos.")

    def counts(self, example: Example, output: np.ndarray) -> dict[str, np.ndarray]:
        """Confusion matrices for the generated photo and, as the ceiling, for the real one."""
        try:
            true = self.labels.classes(self.labels.conform(example.input[..., : self.channels]))
            photos = [self.photo.conform(photo) for photo in (output, example.target)]
        except GanfuseError as error:
            raise GanfuseError(f"--segmenter does not fit {example.name}: it {error}") from None
        read = (self.labels.classes(self.segmenter.translate(photo)) for photo in photos)
        counts = [confusion(classes, true, len(self.labels.palette)) for classes in read]
        return dict(zip(("fcn", "fcn_on_real"), counts, strict=True))


@dataclass
class _Scored:
    example: Example
    output: np.ndarray
    # The target and the output as people see them.
    pictures: list[np.ndarray]
    row: dict[str, Any]
    # Tallies that are summed over all images before they become scores.
    counts: dict[str, np.ndarray] = field(default_factory=dict)


def _score(side: Side, example: Example, output: np.ndarray) -> _Scored:
    name, _, target = example
    if not np.isfinite(output).all():
        raise GanfuseError(f"The output for {name} holds NaN or infinite values: it has no score.")
    row = {"name": name, "mae": pixels.mae(output, target)}
    row["psnr"] = pixels.psnr(output, target, side.span)
    scored = _Scored(example, output, [side.show(target), side.show(output)], row)
    if side.kind == "labels":
        counts = confusion(side.classes(output), side.classes(target), len(side.palette))
        scored.counts["labels"] = counts
        row |= label_scores(counts)
        return scored
    if min(target.shape[:2]) >= pixels.SSIM_WINDOW:
        row["ssim"] = pixels.ssim(output, target, side.span, min(side.low))
    if side.channels - side.alpha == 3:
        scored.counts["lab"] = np.stack([colour.lab_histograms(each) for each in scored.pictures])
    return scored


def _scratch_bytes(scored: _Scored) -> int:
    """About what scoring takes, in float64: SSIM's maps of one channel, and copies of all."""
    height, width, channels = scored.output.shape
    return 8 * height * width * (16 + 4 * channels)


def _notes(unseen: Unseen, side: Side, result: dict[str, Any]) -> list[str]:
    notes = []
    if unseen.trained_on:
        notes.append("The model was trained on these pairs, so the scores flatter it.")
    if unseen.left_out:
        notes.append(
            f"{unseen.left_out} more pairs chose this model during training, and are left out."
        )
    if "fid" in result and (side.dtype != "uint8" or side.channels - side.alpha not in (1, 3)):
        notes.append("FID and KID see the images as the report shows them, in 8-bit RGB.")
    return notes
