"""Train, sample, eval and export, as a user calls them."""

import json
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import ganfuse
from ganfuse.cli import build_app
from ganfuse.engine.cgan.recipes import tiny
from ganfuse.engine.cgan.task import build_task
from ganfuse.engine.images import read_image, write_image
from ganfuse.errors import GanfuseError

NAMES = ["blue [b]", "green", "Red"]


def patches(count, size=(9, 7)):
    """Noisy patches of three colours."""
    labels = np.arange(count) % 3
    noise = np.random.default_rng(0).integers(90, size=(count, *size, 3))
    return (noise + 160 * np.eye(3)[2 - labels, None, None]).astype(np.uint8), np.take(
        NAMES, labels
    )


def command(*arguments):
    result = CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("patches")
    for number, (image, name) in enumerate(zip(*patches(90), strict=True)):
        write_image(root / name / f"{number}.png", image)
    return root


@pytest.fixture(scope="module")
def run(folder, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    options = "--steps 150 --batch-size 12 --width 8 --lr 0.002 --validate-every 150 --device cpu"
    command("train", "cgan", folder, "--out", out, *options.split())
    return out


def test_the_default_recipe_learns_its_classes(run, folder):
    result = json.loads(command("eval", run, folder, "--json"))
    assert result["label_accuracy"] > 0.9 and result["real_accuracy"] == 1
    assert list(result["diversity_by_class"]) == NAMES and np.isfinite(result["parzen"])
    samples = ganfuse.sample(run, count=20)
    assert np.mean(samples.images.mean((1, 2)).argmax(1) == 2 - samples.labels) > 0.9


def test_eval_catches_wrong_labels(run):
    images, names = patches(90)
    assert ganfuse.evaluate(run, (images, np.roll(names, 1)))["label_accuracy"] < 0.1
    with pytest.raises(GanfuseError, match="same classes"):
        ganfuse.evaluate(run, (images, np.arange(90) % 3))


def test_likelihood_is_never_taken_on_training_images(run):
    images, names = patches(180)
    trained, new = (images[:90], names[:90]), (images[90:], names[90:])
    result = ganfuse.evaluate(run, trained)
    assert "parzen" not in result and "has changed since training" in result["notes"][-1]
    for data in (new, {"train": trained, "test": new}):
        assert np.isfinite(ganfuse.evaluate(run, data)["parzen"])


def test_eval_needs_no_cache(run, monkeypatch):
    monkeypatch.setenv("GANFUSE_CACHE", str(run / "config.toml"))
    assert ganfuse.evaluate(run, patches(90))["real_accuracy"] == 1


def test_a_sample_does_not_depend_on_its_batch(run):
    many = ganfuse.sample(run, count=70, seed=5).images.reshape(3, 70, 9, 7, 3)
    assert np.array_equal(ganfuse.sample(run, label="red", count=2, seed=5).images, many[2, :2])
    assert not np.array_equal(ganfuse.sample(run, label="Red", count=2).images, many[2, :2])


def test_labels_may_come_in_an_array(run):
    assert ganfuse.sample(run, label=np.array(["Red", "green"]), count=1).labels.tolist() == [2, 1]


def test_sample_writes_grids_and_arrays(run, tmp_path):
    command("sample", run, "--out", tmp_path / "s.npz", "--label", "Red", "--label", "green")
    stored = np.load(tmp_path / "s.npz")
    assert stored["images"].shape == (20, 9, 7, 3) and stored["images"].dtype == np.uint8
    assert stored["labels"].tolist() == [2] * 10 + [1] * 10
    command("sample", run, "--out", tmp_path / "grid.png")
    assert (read_image(tmp_path / "grid.png") == stored["images"][0, 0, 0]).all(2).any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "mauve"}, r"no class 'mauve'. Choose from: blue \[b\], green, Red"),
        ({"count": 0}, "1 or more"),
        ({"count": 10**9}, "pass the limit"),
        ({"out": "samples.txt"}, "grid.png"),
    ],
)
def test_sample_refuses(run, options, message):
    with pytest.raises(GanfuseError, match=message):
        ganfuse.sample(run, **options)


def test_a_collapsed_class_is_named():
    task = build_task(patches(30), tiny(), torch.device("cpu"))
    torch.nn.init.zeros_(task.generator.seed.blocks[0].weight)
    (warning,) = task.validate(task.generator.eval()).warnings
    assert warning.startswith("classes blue [b], green, Red have collapsed")


@pytest.mark.parametrize("recipe", ["paper", "embedding", "conv"])
def test_each_generator_resumes_exactly_and_exports(recipe, tmp_path):
    data = patches(60)
    options = {"recipe": recipe, "batch_size": 4, "width": 4, "decay": 0, "device": "cpu"}
    for name, steps in (("whole", 2), ("resumed", 1), ("resumed", 2)):
        ganfuse.train("cgan", data, tmp_path / name, steps=steps, keep="last", **options)
    whole, resumed = (
        ganfuse.load_model(tmp_path / name).generator for name in ("whole", "resumed")
    )
    torch.testing.assert_close(whole.state_dict(), resumed.state_dict(), rtol=0, atol=0)

    ganfuse.export_onnx(tmp_path / "whole", tmp_path / "model.onnx")
    ours, exported = (ganfuse.sample(tmp_path / name).images for name in ("whole", "model.onnx"))
    assert np.abs(ours.astype(int) - exported).max() <= 1


@pytest.mark.skipif(
    not (find_spec("tensorrt") or find_spec("tensorrt_rtx")), reason="TensorRT is not installed"
)
@pytest.mark.parametrize("recipe", ["paper", "embedding", "conv"])
def test_each_generator_builds_as_an_fp16_engine(recipe, tmp_path):
    ganfuse.train("cgan", patches(60), tmp_path, recipe=recipe, steps=2, batch_size=4, width=4)
    built = ganfuse.export_trt(tmp_path, tmp_path / "model.engine")
    ours, halved = (ganfuse.sample(model).images for model in (tmp_path, built.onnx))
    assert built.precision == "fp16" and np.abs(ours.astype(int) - halved).max() <= 2


@pytest.mark.parametrize("size", [(4, 4), (128, 128), (50, 120)])
def test_the_conv_nets_draw_any_size(size):
    task = build_task(patches(3, size), tiny(), torch.device("cpu"))
    labels = torch.arange(2)
    fake = task.generator((torch.randn(2, 100), labels))
    assert fake.shape == (2, 3, *size) and task.discriminator((fake, labels)).shape == (2, 7)


def test_settings_past_their_limits_are_refused(folder, tmp_path):
    with pytest.raises(GanfuseError, match="from 4 to 128"):
        ganfuse.train("cgan", folder, tmp_path, size=256)
    with pytest.raises(GanfuseError, match="one class"):
        ganfuse.train("cgan", (patches(3)[0], [1, 1, 1]), tmp_path)


def test_fine_tuning_refuses_another_shape(run, folder, tmp_path):
    with pytest.raises(GanfuseError, match="the --init model has width 8, not 16"):
        ganfuse.train("cgan", folder, tmp_path / "wider", init=run, width=16, device="cpu")
    ganfuse.train("cgan", folder, tmp_path / "tuned", init=run, steps=1, device="cpu")
    assert "width = 8\n" in (tmp_path / "tuned" / "config.toml").read_text()
