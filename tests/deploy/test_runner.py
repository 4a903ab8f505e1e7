"""The C++ runner against `predict`. $GANFUSE_RUN names the built program."""

import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

import ganfuse
from ganfuse.engine.images import read_image, write_image
from tests.deploy.models import DEEP, gap, texture

RUNNER = os.environ.get("GANFUSE_RUN")
pytestmark = pytest.mark.skipif(not RUNNER, reason="set GANFUSE_RUN to a built ganfuse-run")


def run(*words):
    return subprocess.run([RUNNER, *map(str, words)], capture_output=True, text=True)


def compare(stored, inputs, outputs, **options):
    model = ganfuse.open_model(stored)
    for path in inputs.iterdir():
        difference = gap(
            read_image(outputs / f"{path.stem}.png"), ganfuse.predict(model, path, **options)
        )
        # OpenCV's conversion from CMYK is a level or two from Pillow's.
        assert difference.max() <= (8 if "cmyk" in path.name else 1), path.name


def test_folder_of_files_as_people_save_them(exported, models, tmp_path):
    image, folder = texture(37, 61), tmp_path / "in"
    for name, pixels in {
        "plain.png": image,
        "lossy.jpg": image,
        "grey.png": image[:, :, 0],
        "deep.png": image.astype(np.uint16) * 256,
        "alpha.png": np.dstack([image, image[::-1, :, 0]]),
        "tiff.tif": image,
    }.items():
        write_image(folder / name, pixels)
    exif = Image.Exif()
    exif[274] = 6
    for suffix in ("jpg", "png", "tif", "webp"):
        Image.fromarray(image).save(folder / f"turned-{suffix}.{suffix}", exif=exif)
    done = run(exported("image", noise=True), folder, tmp_path / "out", "--noise", 7, "--repeat", 1)
    assert done.returncode == 0, done.stderr
    times = [float(time) for time in re.findall(r"p\d+ ([\d.]+) ms", done.stdout)]
    assert 0 < times[0] <= times[1] <= times[2]
    assert "over 19 runs" in done.stdout
    compare(models["image"], folder, tmp_path / "out", noise=7)


def test_real_formats(exported, models, tmp_path, shared_data):
    folder = tmp_path / "in"
    folder.mkdir()
    for pattern in ("pngsuite/[bt]*.png", "exif/*.jp*g", "jpeg/*.jp*g", "webp/*.webp", "bmp/*.bmp"):
        for path in (shared_data / "formats").glob(pattern):
            shutil.copy(path, folder / f"{path.parent.name}-{path.name}")
    done = run(exported("image"), folder, tmp_path / "out")
    assert done.returncode == 0, done.stderr
    compare(models["image"], folder, tmp_path / "out")


def test_16_bits_with_an_extra_input_and_resizing(exported, models, tmp_path):
    first, second = texture(50, 70, DEEP), texture(50, 70)
    write_image(tmp_path / "a.tif", first)
    write_image(tmp_path / "b.png", second)
    words = [exported("deep"), tmp_path / "a.tif", "--extra-input", tmp_path / "b.png"]
    assert "Use .tif" in run(*words, tmp_path / "out.jpg").stderr
    assert run(*words, tmp_path / "out.tif").returncode == 0
    wanted = ganfuse.predict(models["deep"], np.dstack([first, second]))
    assert gap(read_image(tmp_path / "out.tif"), wanted).max() <= 1


def test_mistakes_are_named_and_nothing_is_written(exported, tmp_path):
    model, source, out = exported("image"), tmp_path / "in/a.png", tmp_path / "out"
    write_image(source, texture(16, 16))
    write_image(tmp_path / "in/a.jpg", texture(64, 64))
    (tmp_path / "short.jpg").write_bytes((tmp_path / "in/a.jpg").read_bytes()[:-500])
    before = source.read_bytes()
    for words, message in [
        ([source, source], "overwrite an input"),
        ([source.parent, out], "both be written"),
        ([tmp_path / "short.jpg", out / "a.png"], "cut short"),
        ([source, out / "a.png", "--noise", 1], "without --noise"),
        ([source, out / "a.png", "--provider", "cuda", "--gpu", 99], "CUDA"),
        ([source, out / "a.png", "--provider", "tensorrt", "--gpu", 99], "Tensor"),
        ([source, out / "a.png", "--repeat", "x"], "whole number"),
        ([source], "usage"),
    ]:
        done = run(model, *words)
        assert (done.returncode, message in done.stderr) == (1, True), done.stderr
    assert source.read_bytes() == before
    assert not out.exists()
