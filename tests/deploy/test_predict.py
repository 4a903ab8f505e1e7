import os
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import ganfuse
from ganfuse.cli import build_app
from ganfuse.engine.images import read_image, write_image
from ganfuse.errors import GanfuseError
from ganfuse.export import prediction, translation
from tests.deploy.models import DEEP, gap, make_model, texture


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_output_is_the_generators_in_the_datas_units(models):
    image = texture(32, 40)
    net = ganfuse.load_model(models["image"]).generator
    wanted = (net(torch.tensor(image).permute(2, 0, 1)[None] / 127.5 - 1) + 1) * 127.5
    found = ganfuse.predict(models["image"], image, device="cpu")
    assert found.dtype == np.uint8
    assert found.std() > 20
    assert np.abs(found - wanted[0].permute(1, 2, 0).numpy()).max() < 0.501


def test_command_mirrors_a_folder_at_each_images_size(models, tmp_path):
    sizes = {"a.v1.jpg": (33, 70), "sub/[red]b.png": (1, 1), "sub/é.bmp": (5, 200)}
    for name, size in sizes.items():
        write_image(tmp_path / "in" / name, texture(*size))
    (tmp_path / "in" / "notes.txt").write_text("not an image")
    out = tmp_path / "in" / "out"
    words = ["predict", models["image"], tmp_path / "in", tmp_path / "in/a.v1.jpg", "--out", out]
    for _ in range(2):  # The second run must not take the first one's outputs for inputs.
        assert CliRunner().invoke(build_app(), map(str, words)).exit_code == 0
        assert len(list(out.rglob("*.png"))) == 3
    for name in sizes:
        alone = ganfuse.predict(models["image"], tmp_path / "in" / name)
        assert alone.shape == (*sizes[name], 3)
        assert np.array_equal(read_image((out / name).with_suffix(".png")), alone)


def test_arrays_come_back_in_the_form_they_came(models):
    model = ganfuse.open_model(models["image"])
    images = [texture(16, 24, seed=seed) for seed in range(3)]
    listed = ganfuse.predict(model, images)
    assert np.array_equal(ganfuse.predict(model, np.stack(images)), np.stack(listed))
    assert np.array_equal(ganfuse.predict(model, images[2]), listed[2])
    assert not np.array_equal(listed[0], listed[1])
    pair = np.concatenate(images[:2], 1)
    assert np.array_equal(ganfuse.predict(model, pair, input_side="right"), listed[1])


def test_extra_inputs_pair_by_name_and_outputs_keep_their_depth(models, tmp_path):
    first, second = texture(20, 30, DEEP), texture(20, 30)
    write_image(tmp_path / "a/x.tif", first)
    write_image(tmp_path / "b/x.png", second)
    [path] = ganfuse.predict(
        models["deep"], tmp_path / "a", tmp_path / "o", extra_input=tmp_path / "b"
    )
    output = read_image(path)
    assert (path.name, output.dtype, output.shape) == ("x.tif", np.uint16, (20, 30, 1))
    assert 1000 <= output.min() < output.max() <= 9000
    assert np.array_equal(output, ganfuse.predict(models["deep"], np.dstack([first, second])))
    write_image(tmp_path / "a/y.tif", first)
    with pytest.raises(GanfuseError, match=r"y\.tif has 0 partners"):
        ganfuse.predict(models["deep"], tmp_path / "a", extra_input=tmp_path / "b")


def test_no_resize_runs_at_the_images_own_scale(models, tmp_path):
    resizing, image = make_model(tmp_path / "m.safetensors", resize=True), texture(64, 48)
    native = ganfuse.predict(models["image"], image)
    assert np.array_equal(ganfuse.predict(resizing, image, resize=False), native)
    assert gap(ganfuse.predict(resizing, image), native).mean() > 5


def test_noise_follows_the_seed_and_not_the_batch(models):
    model, image = ganfuse.open_model(models["image"], "cpu"), texture(32, 32)
    plain, one, again, two = (ganfuse.predict(model, image, noise=n) for n in (None, 0, 0, 1))
    assert np.array_equal(one, again)
    assert min(gap(one, plain).mean(), gap(one, two).mean()) > 1
    batch = np.stack([texture(32, 32, seed=1), image]).transpose(0, 3, 1, 2)
    assert np.abs(model.run(image=batch, seed=0)[1].transpose(1, 2, 0) - one).max() < 0.51


@pytest.mark.parametrize(
    "clash",
    ["same folder", "subfolder", "linked folder", "linked file", "stem", "case", "two folders"],
)
def test_clashes_are_refused_before_anything_is_written(models, tmp_path, clash):
    source, out = tmp_path / "in", tmp_path / "out"
    inputs, message = [source], "overwrite the input"
    for name in ("0.jpg", "a.png"):
        write_image(source / name, texture(8, 8))
    if clash == "same folder":
        out = source
    elif clash == "subfolder":
        out = source / "more"
        write_image(out / "a.png", texture(8, 8))
    elif clash == "linked folder":
        out.symlink_to(source)
    elif clash == "linked file":
        write_image(out / "b.png", texture(8, 8))
        (source / "b.png").symlink_to(out / "b.png")
    else:
        other = {"stem": "in/a.jpg", "case": "in/A.jpg", "two folders": "other/a.png"}[clash]
        write_image(tmp_path / other, texture(8, 8))
        inputs, message = [source, tmp_path / other], "would both be written"
    before = files(tmp_path)
    with pytest.raises(GanfuseError, match=message):
        ganfuse.predict(models["image"], inputs, out)
    assert files(tmp_path) == before


def test_bad_files_are_named_and_the_rest_are_written(models, tmp_path):
    for number in range(9):
        write_image(tmp_path / f"in/{number}.png", texture(8, 8, seed=number))
    for number in (0, 4, 5):
        (tmp_path / f"in/{number}.png").write_bytes(b"nonsense")
    with pytest.raises(GanfuseError, match=r"(?s)3 of 9.*0\.png.*4\.png.*5\.png"):
        ganfuse.predict(models["image"], tmp_path / "in", tmp_path / "out")
    assert sorted(os.listdir(tmp_path / "out")) == [f"{n}.png" for n in (1, 2, 3, 6, 7, 8)]
    wanted = ganfuse.predict(models["image"], texture(8, 8, seed=6))
    assert np.array_equal(read_image(tmp_path / "out/6.png"), wanted)


def test_an_empty_batch_gives_an_empty_batch(models):
    assert ganfuse.predict(models["image"], np.zeros((0, 8, 9, 3), np.uint8)).shape == (0, 8, 9, 3)


def test_reading_computing_and_writing_overlap(models, tmp_path, monkeypatch):
    """The barrier opens only if a read, a computation and a write are under way at once."""
    barrier = threading.Barrier(3, timeout=30)

    def meeting(function, when):
        def call(*arguments):
            if when(arguments[-1] if function is not write_image else arguments[0]):
                barrier.wait()
            return function(*arguments)

        return call

    call = translation.Translation.__call__
    monkeypatch.setattr(
        prediction, "write_image", meeting(write_image, lambda p: p.stem == "000000")
    )
    monkeypatch.setattr(translation.Translation, "__call__", meeting(call, lambda x: len(x) == 9))
    monkeypatch.setattr(
        prediction, "_read", meeting(prediction._read, lambda j: j.name == "000002")
    )
    assert len(ganfuse.predict(models["image"], [texture(n, 8) for n in (8, 9, 10)], tmp_path)) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tile": 0}, "--tile"),
        ({"noise": -1}, "--noise"),
        ({"device": "cuda:99"}, "cuda:99"),
        ({"input_side": "top"}, "--input-side"),
        ({"inputs": "missing.png"}, "missing.png does not exist"),
        ({"inputs": np.zeros((8, 8, 5), np.uint8)}, "5 channels"),
    ],
)
def test_mistakes_are_named(models, options, message):
    with pytest.raises(GanfuseError, match=message):
        ganfuse.predict(models["image"], **{"inputs": texture(8, 8)} | options)


def test_onnx_command_never_imports_torch(exported, models, tmp_path):
    write_image(tmp_path / "a.png", texture(30, 50))
    words = ["predict", exported("image"), tmp_path / "a.png", "--out", tmp_path / "out"]
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "ganfuse", *words],
        capture_output=True,
        text=True,
        check=True,
    )
    modules = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "onnxruntime" in modules
    assert "torch" not in modules
    wanted = ganfuse.predict(models["image"], tmp_path / "a.png")
    assert gap(read_image(tmp_path / "out/a.png"), wanted).max() <= 1


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["image", "labels", "colorize", "resnet"])
@pytest.mark.parametrize("tile", [None, 32])
def test_gpu_agrees_with_cpu(models, name, tile):
    image = texture(75, 130)
    found = ganfuse.predict(models[name], image, device="cuda", tile=tile, noise=3)
    assert gap(found, ganfuse.predict(models[name], image, device="cpu", noise=3)).mean() < 0.05


@pytest.mark.gpu
def test_long_jobs_move_to_the_fused_kernels(tmp_path, monkeypatch):
    monkeypatch.setattr(translation, "FUSED_JOB", 10)
    path = make_model(tmp_path / "m.safetensors", width=16)
    model, images = ganfuse.open_model(path, "cuda"), [texture(32, 32, seed=n) for n in range(24)]
    found = ganfuse.predict(model, images)
    assert (True, True) in model._translators
    assert (
        gap(np.stack(found), np.stack(ganfuse.predict(path, images, device="cpu")))[-8:].mean()
        < 0.5
    )
