import numpy as np
import pytest

import ganfuse
from ganfuse.engine.images import write_image

COLOURS = {"red": (220, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 220)}
GROUNDS = {"snow": (240, 240, 240), "coal": (15, 15, 15), "sand": (200, 180, 90)}


def scenes(count, seed=0):
    """Photos of a coloured sky over a ground, and the two tags of each."""
    random = np.random.default_rng(seed)
    photos, tags = [], []
    for at in range(count):
        sky, ground = list(COLOURS)[at % 3], list(GROUNDS)[at // 3 % 3]
        halves = np.array([COLOURS[sky], GROUNDS[ground]])[:, None]
        photo = halves.repeat(8, 0) + random.integers(-12, 13, (16, 20 + at % 5, 3))
        photos.append(photo.astype(np.uint8))
        tags.append([sky, ground])
    return photos, tags


def write_table(folder, split, count, seed=0):
    lines = []
    for at, (photo, tags) in enumerate(zip(*scenes(count, seed), strict=True)):
        write_image(folder / "images" / f"{split}{at}.png", photo)
        lines.append(f"images/{split}{at}.png\t{' '.join(tags)}\n")
    (folder / f"{split}.tsv").write_text("".join(lines))


@pytest.fixture(scope="session")
def tag_table(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    write_table(folder, "train", 90)
    write_table(folder, "test", 18, seed=1)
    return folder


@pytest.fixture(scope="session")
def tagger(tag_table, tmp_path_factory):
    run = tmp_path_factory.mktemp("tagger") / "run"
    return ganfuse.train("tags", tag_table, run, recipe="tiny", steps=300, draws=50).folder
