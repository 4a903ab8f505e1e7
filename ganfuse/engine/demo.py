"""`ganfuse.demo`: learn to turn made-up label maps of villages into shaded pictures."""

import os
from pathlib import Path

import cv2
import numpy as np

from ganfuse.engine.images import write_image
from ganfuse.engine.run.api import train
from ganfuse.engine.run.request import TrainResult

SIZE = 64
COUNTS = {"train": 256, "val": 8}
STEPS = 800
SKY, GRASS, WALL, ROOF, WINDOW, TRUNK, LEAVES, SUN = range(8)
# Nothing like the pictures' colours, so that a model cannot pass by copying its input.
LABEL_COLOURS = np.array(
    [
        (20, 20, 60),
        (120, 40, 140),
        (0, 110, 255),
        (0, 230, 230),
        (255, 255, 0),
        (255, 255, 255),
        (255, 70, 70),
        (0, 200, 60),
    ],
    np.uint8,
)


def demo(
    out: str | os.PathLike[str] = "runs/demo", *, steps: int | None = None, device: str = "auto"
) -> TrainResult:
    """Train a small pix2pix on made-up data. The result's `preview` shows what it has learned.

    `out` becomes the run folder, and also holds the data, in `labels` and `pictures`.
    """
    out = Path(out)
    for seed, (split, count) in enumerate(COUNTS.items()):
        random = np.random.default_rng(seed)
        for number in range(count):
            labels = _village(random)
            for side, image in {
                "labels": LABEL_COLOURS[labels],
                "pictures": _paint(labels),
            }.items():
                if not (path := out / side / split / f"{number:03}.png").exists():
                    write_image(path, image)
    return train(
        "pix2pix",
        out / "labels",
        out,
        target=out / "pictures",
        recipe="paper",
        steps=STEPS if steps is None else steps,
        size=SIZE,
        width=16,
        batch_size=4,
        lr=1e-3,
        device=device,
    )


def _village(random: np.random.Generator) -> np.ndarray:
    """Class ids: a horizon, a sun, a house and two trees."""

    def between(low: int, high: int) -> int:
        return int(random.integers(low, high))

    labels = np.full((SIZE, SIZE), SKY, np.uint8)
    horizon = between(32, 44)
    cv2.circle(labels, (between(6, 58), between(6, 16)), between(4, 7), (SUN,), -1)
    labels[horizon:] = GRASS
    for place, thing in enumerate(random.permutation([LEAVES, LEAVES, WALL])):
        x, base = 11 + 21 * place + between(-4, 5), horizon + between(6, 18)
        top = base - between(14, 22)
        if thing == LEAVES:
            cv2.rectangle(labels, (x - 1, top), (x + 1, base), (TRUNK,), -1)
            cv2.circle(labels, (x, top), between(6, 10), (LEAVES,), -1)
            continue
        half = between(9, 14)
        cv2.rectangle(labels, (x - half, top), (x + half, base), (WALL,), -1)
        roof = np.array([(x - half - 2, top), (x + half + 2, top), (x, top - between(8, 13))])
        cv2.fillConvexPoly(labels, roof, (ROOF,))
        for left in (x - half + 3, x + half - 7):
            cv2.rectangle(labels, (left, top + 4), (left + 4, top + 10), (WINDOW,), -1)
    return labels


def _paint(labels: np.ndarray) -> np.ndarray:
    """Colour each class from its edge inwards, and add the sun's glow and shade on the grass."""
    edge_and_middle = {
        SKY: ((200, 225, 245), (90, 150, 225)),
        GRASS: ((130, 180, 80), (80, 150, 60)),
        WALL: ((170, 140, 105), (245, 230, 200)),
        ROOF: ((120, 40, 30), (215, 85, 55)),
        WINDOW: ((50, 40, 40), (150, 210, 240)),
        TRUNK: ((70, 45, 25), (120, 80, 45)),
        LEAVES: ((20, 70, 30), (90, 175, 70)),
        SUN: ((255, 215, 90), (255, 255, 220)),
    }
    picture = np.zeros((SIZE, SIZE, 3))
    for label, (edge, middle) in edge_and_middle.items():
        inside = labels == label
        depth = cv2.distanceTransform(inside.astype(np.uint8), cv2.DIST_L2, 3)[inside, None] - 1
        reach = {SKY: 12, WINDOW: 1}.get(label, 4)
        picture[inside] = edge + np.subtract(middle, edge) * np.clip(depth / reach, 0, 1)

    def spill(of: list[int], onto: int, blur: float) -> np.ndarray:
        near = cv2.GaussianBlur(np.isin(labels, of).astype(float), (0, 0), blur)
        return np.minimum(1, 2 * near * (labels == onto))[..., None]

    picture += ((255, 235, 160) - picture) * spill([SUN], SKY, 4)
    picture *= 1 - 0.6 * spill([WALL, TRUNK], GRASS, 2.5)
    return picture.round().astype(np.uint8)
