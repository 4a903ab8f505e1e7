"""Reading idx files, class folders and arrays."""

import gzip
import shutil
import struct

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import ganfuse
from ganfuse.engine.cgan.data import load
from ganfuse.engine.cgan.pixels import Form, conform
from ganfuse.engine.cgan.source import ClassSource
from ganfuse.engine.images import read_image, write_image
from ganfuse.errors import GanfuseError


def write_idx(path, array, packed=False):
    content = struct.pack(f">3xB{array.ndim}I", array.ndim, *array.shape) + array.tobytes()
    content = content[:2] + b"\x08" + content[3:]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(content) if packed else content)


def flat(value, shape=(8, 8), dtype=np.uint8):
    return np.full(shape, value, dtype)


@pytest.fixture
def digits():
    random = np.random.default_rng(0)
    return random.integers(256, size=(72, 6, 5), dtype=np.uint8), np.arange(72, dtype=np.uint8) % 12


@pytest.mark.parametrize(
    ("ending", "packed"),
    [("-idx{}-ubyte.gz", True), (".idx{}-ubyte", False), ("-idx{}-ubyte.gz", False)],
)
def test_idx_files(tmp_path, digits, ending, packed):
    images, labels = digits
    for prefix, count in (("raw/train", 72), ("raw/t10k", 12)):
        write_idx(tmp_path / f"{prefix}-images{ending.format(3)}", images[:count], packed)
        write_idx(tmp_path / f"{prefix}-labels{ending.format(1)}", labels[:count], packed)
    data = load(tmp_path)
    assert data.names == [str(number) for number in range(12)]
    assert np.array_equal(data.train.images[..., 0], images[:60])
    assert np.array_equal(data.val.labels, labels[60:])
    assert np.array_equal(data.test.images[..., 0], images[:12])


def test_a_second_copy_of_idx_files_passes_and_a_second_set_does_not(tmp_path, digits):
    images, labels = digits
    for folder in ("FashionMNIST", "MNIST"):
        write_idx(tmp_path / folder / "train-images-idx3-ubyte", images)
        write_idx(tmp_path / folder / "train-labels-idx1-ubyte", labels, packed=folder == "MNIST")
    assert len(load(tmp_path).train.labels) == 72
    write_idx(tmp_path / "MNIST" / "train-labels-idx1-ubyte", labels[::-1])
    with pytest.raises(GanfuseError, match=r"FashionMNIST.* and .*MNIST.* are of different sets"):
        load(tmp_path)


def test_mnist_is_split_as_in_the_paper(shared_data):
    data = load(shared_data / "mnist")
    assert [len(part.labels) for part in (data.train, data.val, data.test)] == [50000, 10000, 10000]
    assert data.train.labels[:5].tolist() == [5, 0, 4, 1, 9]
    assert np.array_equal(data.tuning(), data.val.images[:1000])


@pytest.mark.parametrize("packed", [True, False])
def test_broken_idx_files_are_named(tmp_path, digits, packed):
    images, labels = tmp_path / "train-images-idx3-ubyte", tmp_path / "train-labels-idx1-ubyte"
    write_idx(images, digits[0], packed)
    with pytest.raises(GanfuseError, match="no file of labels"):
        load(tmp_path)
    write_idx(labels, digits[1][:5])
    with pytest.raises(GanfuseError, match="N images and N labels"):
        load(tmp_path)
    images.write_bytes(images.read_bytes()[:-30])
    with pytest.raises(GanfuseError, match=r"train-images.* cut short"):
        load(tmp_path)
    images.write_bytes(b"\0\0\x08\x03" + b"\x7f\xff\xff\xff" * 3)
    with pytest.raises(GanfuseError, match="past the limit"):
        load(tmp_path)


def test_class_folders_as_people_keep_them(tmp_path):
    root = tmp_path / "data"
    write_image(root / "train" / "a.PNG", flat(10, (30, 20)))
    write_image(root / "train" / "deeper" / "b.tif", flat(20 * 257, (60, 40), np.uint16))
    write_image(root / "Crème brûlée" / "c.png", flat((200, 0, 0), (33, 22, 3)))
    write_image(root / "class 10" / "d.png", flat((0, 0, 0, 0), (15, 10, 4)))
    write_image(root / "class 9" / "e.bmp", flat(90, (30, 20)))
    write_image(root / "stray.png", flat(0))
    (root / "class 9" / ".DS_Store").write_text("x")
    data = load(root)
    assert data.names == ["class 9", "class 10", "Crème brûlée", "train"]
    assert data.train.images.shape == (5, 30, 20, 3)
    colours = [data.train.of_class(label, 9)[:, 5, 5].tolist() for label in range(4)]
    assert colours == [[[90] * 3], [[255] * 3], [[200, 0, 0]], [[10] * 3, [20] * 3]]
    assert data.warnings == ["Files outside the class folders are left out: stray.png."]
    assert load(shutil.copytree(root, tmp_path / "moved")).fingerprint == data.fingerprint

    findings = ganfuse.check("cgan", root, tmp_path / "preview.png")
    assert "  train: 2 to train" in findings.lines
    assert (read_image(findings.preview) == (200, 0, 0)).all(2).any()


def test_split_folders_and_the_held_out_tenth(tmp_path):
    for number in range(40):
        write_image(tmp_path / "train" / "ab"[number % 2] / f"{number}.png", flat(number))
    alone = load(tmp_path / "train")
    assert [part.labels.tolist() for part in (alone.val, alone.test)] == [[0, 1], [0, 1]]
    assert len(alone.held_out) == 4 and len(alone.train.labels) == 36
    write_image(tmp_path / "Test" / "b" / "x.png", flat(99))
    split = load(tmp_path)
    assert split.test.images.ravel()[0] == 99 and len(split.val.labels) == 4
    write_image(tmp_path / "Test" / "c" / "x.png", flat(99))
    with pytest.raises(GanfuseError, match="no training images: c"):
        load(tmp_path)


def test_a_stray_folder_does_not_turn_the_splits_into_classes(tmp_path):
    for name in ("train/cat", "train/dog", "test/cat", "new", "old/cat"):
        write_image(tmp_path / name / "1.png", flat(0))
    data = load(tmp_path)
    assert data.names == ["cat", "dog"] and data.test.labels.tolist() == [0]
    assert data.warnings[0].endswith("left out: new/1.png, old/cat/1.png.")


def test_splits_without_classes_are_refused(tmp_path):
    for name in ("train", "val"):
        write_image(tmp_path / name / "1.png", flat(0))
    with pytest.raises(GanfuseError, match="a subfolder of images for each class"):
        load(tmp_path)


def test_arrays_sorted_by_class_lose_no_class():
    images, labels = np.zeros((120, 4, 4), np.uint8), np.arange(120) // 20
    data = load({"train": (images, labels), "test": (images[:3], labels[:3])})
    assert data.counts.tolist() == [18] * 6


def test_every_unreadable_file_is_named(tmp_path):
    write_image(tmp_path / "a" / "good.png", flat(1))
    write_image(tmp_path / "b" / "bands.tif", flat(1, (8, 8, 5)))
    write_image(tmp_path / "b" / "cut.png", flat(1))
    (tmp_path / "b" / "cut.png").write_bytes((tmp_path / "b" / "cut.png").read_bytes()[:40])
    with pytest.raises(GanfuseError, match=r"(?s)2 problems.*bands\.tif.*cut\.png"):
        load(tmp_path)


@pytest.mark.parametrize(
    "data", [None, (np.zeros((3, 4, 4)), [1, 2]), (np.zeros((1, 4, 4)), [0.5])]
)
def test_arrays_of_the_wrong_form(data):
    with pytest.raises(GanfuseError, match="N images and N labels"):
        load(data)


def test_deep_images_span_their_own_range():
    images, form = conform([flat(value, dtype=np.uint16) for value in (100, 2100, 4100)], Form())
    assert form.levels == (100, 4100) and images[:, 0, 0, 0].tolist() == [0, 128, 255]
    assert conform([flat(1100, dtype=np.uint16)], form)[0].max() == 64
    with pytest.raises(GanfuseError, match=r"image 1: .* scale is unknown"):
        conform([flat(9), flat(4000, dtype=np.uint16)], Form())


@settings(max_examples=30, derandomize=True, deadline=None)
@given(*[st.integers(1, 300)] * 2, *[st.integers(4, 128)] * 2)
def test_any_image_fills_any_size(height, width, rows, columns):
    images, _ = conform([flat((9, 99, 199), (height, width, 3))], Form((rows, columns)))
    assert images.shape == (1, rows, columns, 3) and (images == (9, 99, 199)).all()


def test_images_are_cut_about_their_centre_and_not_squeezed():
    wide = np.hstack([flat(0, (20, 20)), flat(200, (20, 20)), flat(0, (20, 20))])
    assert (conform([wide], Form((10, 10)))[0] == 200).all()


def test_batches_keep_labels_with_images_and_repeat_rare_classes():
    labels = np.array([0] * 8 + [1])
    images = (np.arange(4) * 5 + 200 * labels[:, None, None]).repeat(4, 1).astype(np.uint8)
    source = ClassSource(load((images, labels)), 0.0, True, False, torch.device("cpu"))
    index = np.arange(source.count)[None]
    real, given, asked = source.batch(torch.from_numpy(source.plan(index, index)[0]))
    assert given.tolist() == asked.tolist() == [0] * 8 + [1] * 3
    rows = (real[:, 0, 0] * 255 - 200 * given[:, None]).round().tolist()
    assert set(map(tuple, rows)) == {(0, 5, 10, 15), (15, 10, 5, 0)}
