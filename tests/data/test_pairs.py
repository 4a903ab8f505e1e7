import os
import shutil
import subprocess
import sys
import unicodedata

import numpy as np
import pytest

import ganfuse
from ganfuse.engine.data import pairs
from ganfuse.engine.data.examples import open_examples
from ganfuse.engine.images import read_image, write_image
from ganfuse.engine.pix2pix.card import make_card
from ganfuse.errors import GanfuseError
from tests.data.samples import dataset, photo, save


def joined(count):
    return [np.hstack([photo(n), photo(100 + n)]) for n in range(count)]


@pytest.mark.parametrize(("side", "first"), [("left", 0), ("right", 100)])
def test_side_by_side(tmp_path, side, first):
    example = dataset(save(tmp_path, joined(2)), input_side=side).train[0]
    assert np.array_equal(example.input, photo(first))
    assert np.array_equal(example.target, photo(100 - first))


def test_folders_as_people_keep_them(tmp_path):
    a, b = tmp_path / "in [1]", tmp_path / "in [1]" / "targets"
    names = ["café au lait", "deep/v1.2 final", "x"]
    for seed, name in enumerate(names):
        write_image(a / f"{unicodedata.normalize('NFD', name)}.PNG", photo(seed))
        write_image(b / f"{name}.Tiff", photo(100 + seed))
    for clutter in (
        "._x.png",
        ".DS_Store",
        "Thumbs.db",
        "__MACOSX/x.png",
        "run/run.json",
        "run/config.toml",
        "run/p.png",
    ):
        (a / clutter).parent.mkdir(exist_ok=True)
        (a / clutter).write_text("junk")
    (a / "notes.txt").write_text("junk")
    (a / "loop").symlink_to(a)
    found = dataset(a, target=str(b))
    assert found.train.names == names
    for seed, example in enumerate(found.train):
        assert np.array_equal(example.input, photo(seed))
        assert np.array_equal(example.target, photo(100 + seed))
    assert len(found.warnings) == 1 and "notes.txt" in found.warnings[0]


def test_only_what_a_run_wrote_is_passed_over(tmp_path):
    for name in ("day 1/a.png", "day 1/preview.png", "b.png", "preview.png"):
        write_image(tmp_path / name, joined(1)[0])
    for name in ("day 1/run.json", "run.json", "config.toml"):
        (tmp_path / name).write_text("{}")
    assert dataset(tmp_path).train.names == ["b", "day 1/a", "day 1/preview"]


def test_every_problem_is_named_at_once(tmp_path):
    a, b = tmp_path / "a", tmp_path / "b"
    scan = photo(0, channels=1).astype(np.float32)
    names = ("good", "fine", "nan", "sized", "broken", "volume", "twice", "bands", "shallow")
    for name in names:
        write_image(a / f"{name}.npy", scan)
        write_image(b / f"{name}.npy", scan)
    write_image(a / "lonely.npy", scan)
    write_image(b / "stray.npy", scan)
    write_image(b / "twice.tif", scan)
    write_image(a / "nan.npy", scan * np.nan)
    write_image(a / "sized.npy", scan[:30])
    write_image(a / "bands.npy", scan.repeat(5, 2))
    write_image(b / "shallow.npy", scan.astype(np.uint8))
    np.save(a / "volume.npy", np.zeros((40, 40, 40)))
    (a / "broken.npy").write_text("no")
    (b / "broken.npy").write_text("")
    for _ in ("decoded", "remembered"):
        with pytest.raises(GanfuseError) as error:
            dataset(a, target=str(b))
        head, *lines = str(error.value).splitlines()
        assert "10 problems" in head
        for name, cause in [
            ("a/lonely", "no partner"),
            ("b/stray", "no partner"),
            ("twice.tif", "one name"),
            ("a/nan", "NaN"),
            ("a/sized", "30×40"),
            ("a/bands", "5 channels"),
            ("b/shallow", "uint8"),
            ("a/volume", "ambiguous"),
            ("a/broken", "is not a"),
            ("b/broken", "empty"),
        ]:
            assert any(name in line and cause in line for line in lines), name


@pytest.mark.parametrize(("count", "held"), [(9, 0), (10, 1), (57, 5), (2500, 200)])
def test_a_tenth_is_held_out(count, held):
    found = pairs.find_pairs([None] * count, pairs.Pairing())
    assert (len(found.splits["train"]), len(found.splits["val"])) == (count - held, held)
    assert not set(found.splits["train"]) & set(found.splits["val"])


def test_split_folders(tmp_path):
    for name, count in (("Train", 12), ("validation", 2), ("test", 3)):
        save(tmp_path / name, joined(count))
    write_image(tmp_path / "overview.png", photo(0))
    found = dataset(tmp_path)
    assert (len(found.train), len(found.val), found.tests, found.held_out) == (12, 2, 3, False)
    assert "overview" in found.warnings[0]


def test_extra_inputs_keep_their_own_units(tmp_path):
    depth = [photo(n, channels=1) * np.uint16(20) for n in range(3)]
    found = dataset(save(tmp_path / "a", joined(3)), extra_input=(save(tmp_path / "d", depth),))
    side = found.train.input
    assert side.high == (255, 255, 255, np.max(depth))
    assert np.array_equal(found.train[1].input, np.dstack([photo(1), depth[1]]))
    assert np.array_equal(side.read(photo(1), tmp_path / "d/001.png"), found.train[1].input)
    with pytest.raises(GanfuseError, match="--extra-input"):
        side.read(photo(1))


def test_a_second_start_decodes_only_what_changed(tmp_path, monkeypatch):
    folder = save(tmp_path / "a", [image * np.uint16(9) for image in joined(12)])
    first = dataset(folder)
    decoded, read = [], pairs.read_picture
    monkeypatch.setattr(pairs, "read_picture", lambda path: decoded.append(path) or read(path))
    second = dataset(folder)
    assert not decoded
    assert (second.train, second.fingerprint) == (first.train, first.fingerprint)
    changed = first.train.pairs[3].images[0]
    before = os.stat(changed)
    write_image(changed, joined(1)[0] * np.uint16(12))
    os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
    third = dataset(folder)
    assert decoded == [changed]
    assert third.fingerprint != first.fingerprint and third.train.input != first.train.input


def test_the_fingerprint_and_the_pairing_move_with_the_data(tmp_path):
    a = save(tmp_path / "old/a", map(photo, range(12)))
    found = dataset(a, target=save(tmp_path / "old/b", map(photo, range(20, 32))))
    train = found.train
    card = make_card({}, train.input, train.target, pairing=train.pairing.to_json(a))
    assert str(tmp_path) not in str(card)
    shutil.move(tmp_path / "old", tmp_path / "new")
    splits, held_out = open_examples(card, tmp_path / "new/a")
    assert held_out and splits["val"].names == found.val.names
    assert (
        dataset(tmp_path / "new/a", target=str(tmp_path / "new/b")).fingerprint == found.fingerprint
    )
    shutil.move(tmp_path / "new/a", tmp_path / "new/other")
    with pytest.raises(GanfuseError, match="--target"):
        open_examples(card, tmp_path / "new/other")


@pytest.mark.parametrize(
    ("dtype", "side", "scale", "load", "resized", "crops"),
    [
        ("uint8", 32, "auto", (36, 36), False, 1),
        ("uint8", 96, "auto", (36, 36), True, 1),
        ("uint8", 96, "crop", None, False, 9),
        ("uint16", 96, "auto", None, False, 9),
        ("uint16", 96, "resize", (36, 36), True, 1),
        ("uint16", 16, "auto", (36, 36), True, 1),
    ],
)
def test_photos_are_resized_and_scans_cropped(dtype, side, scale, load, resized, crops):
    images = [photo(n, side, side).astype(dtype) for n in range(2)]
    geometry = dataset((images, images), scale=scale).geometry
    assert (geometry.load, geometry.resized, geometry.crops) == (load, resized, crops)


def test_plain_photos_taken_for_pairs_get_a_warning(tmp_path):
    assert "--task" in dataset(save(tmp_path, [photo(0, 40, 60)])).warnings[0]


def test_check_shows_the_input_on_the_left(tmp_path):
    red, blue = (np.full((64, 64, 3), colour, np.uint8) for colour in ((255, 0, 0), (0, 0, 255)))
    folder = save(tmp_path, [np.hstack([blue, red])] * 2)
    with pytest.raises(GanfuseError, match="pass for data"):
        ganfuse.check("pix2pix", folder, tmp_path / "000.png")
    for _ in ("fresh", "beside its own preview"):
        found = ganfuse.check("pix2pix", folder, tmp_path, input_side="right")
        assert found.lines[0].startswith("Pairs: 2 to train")
    preview = read_image(found.preview)
    reds, blues = (np.nonzero((preview == image[0, 0]).all(2))[1] for image in (red, blue))
    assert reds.max() < blues.min()


def test_the_check_command_needs_no_torch(tmp_path):
    folder = save(tmp_path / "a", joined(10))
    command = [sys.executable, "-X", "importtime", "-m", "ganfuse", "check", "pix2pix", folder]
    done = subprocess.run([*command, "--out", tmp_path / "p.png"], capture_output=True, text=True)
    assert "9 to train, 1 held out" in done.stdout and (tmp_path / "p.png").exists()
    assert " torch\n" not in done.stderr
