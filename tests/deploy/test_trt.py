import os
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import ganfuse
from ganfuse.cli import build_app
from ganfuse.engine.deployable import Axis
from ganfuse.errors import GanfuseError
from ganfuse.export.exporting import fit
from ganfuse.export.trt_build import shape_profile
from ganfuse.export.trt_model import read_description
from tests.deploy.models import gap, texture

pytestmark = [
    pytest.mark.skipif(
        not (find_spec("tensorrt") or find_spec("tensorrt_rtx")), reason="TensorRT is not installed"
    ),
    pytest.mark.usefixtures("trace_once"),
]
SHAPES = {"image": (Axis("batch", 1, 4), 3, Axis("height", 32, 64))}


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("noise", [False, True])
@pytest.mark.parametrize("norm", ["image", "batch", "none"])
def test_real_engines_build(models, tmp_path, norm, noise, precision):
    done = ganfuse.export_trt(models[norm], tmp_path / "m.engine", precision=precision, noise=noise)
    assert sorted(os.listdir(tmp_path)) == ["m.engine", "m.onnx"]
    description = read_description(done.onnx)
    assert (description.precision, "seed" in description.inputs) == (precision, noise)
    assert description.digest.encode() in done.path.read_bytes()


@pytest.mark.parametrize("name", ["deep", "labels", "colorize", "inpaint", "resnet"])
def test_every_kind_of_graph_builds(models, tmp_path, name):
    done = ganfuse.export_trt(models[name], tmp_path / "m.engine")
    assert done.precision == "fp16"
    assert read_description(done.onnx).digest.encode() in done.path.read_bytes()


@pytest.mark.skipif(torch.cuda.is_available(), reason="tests what happens without a GPU")
def test_without_a_gpu_the_engine_is_built_but_never_run(models, tmp_path):
    out = str(tmp_path / "m.engine")
    words = [
        "export",
        "trt",
        str(models["image"]),
        "--out",
        out,
        "--height",
        "16:32:48",
        "--batch",
        "2",
    ]
    printed = CliRunner().invoke(build_app(), words).stdout
    assert "built but not run" in printed
    assert "batch 2, height 16 to 48 (tuned for 32), width 1 to 1024" in printed
    with pytest.raises(GanfuseError, match=r"needs an NVIDIA GPU.*m\.onnx"):
        ganfuse.predict(out, texture(32, 32))


def test_an_onnx_file_of_the_same_name_is_kept(exported, models, tmp_path):
    own = exported("image")
    before, out = own.read_bytes(), own.with_suffix(".engine")
    assert ganfuse.export_trt(own, out).onnx == own
    with pytest.raises(GanfuseError, match="fixes its precision"):
        ganfuse.export_trt(own, out, precision="fp16")
    assert ganfuse.export_trt(models["image"], out).onnx.name == "image.engine.onnx"
    assert own.read_bytes() == before
    for _ in range(2):
        assert ganfuse.export_trt(models["image"], tmp_path / "m.engine").onnx.name == "m.onnx"


@pytest.mark.parametrize(
    "height", ["64:32:128", "1:256:128", "0", "1:2", "big", (1, 2, 2**30), "-1"]
)
def test_a_profile_out_of_order_is_refused(models, tmp_path, height):
    with pytest.raises(GanfuseError, match="--height is N"):
        ganfuse.export_trt(models["image"], tmp_path / "m.engine", height=height)
    assert not os.listdir(tmp_path)


def test_parity_examples_are_fitted_to_the_profile():
    profile = shape_profile(SHAPES, {"batch": 3, "height": "1:2:4", "width": None})
    image = np.arange(2 * 3 * 9).reshape(2, 3, 9)
    assert np.array_equal(fit({"image": image}, SHAPES, profile)["image"], image[[0, 1, 0], :, :4])
    with pytest.raises(GanfuseError, match="no width"):
        shape_profile(SHAPES, {"width": 5})


@pytest.mark.gpu
def test_engine_runs(models, tmp_path):
    done = ganfuse.export_trt(models["image"], tmp_path / "m.engine", noise=True, batch="1:1:2")
    if done.parity is None:
        pytest.skip("this GPU cannot load the engine")
    assert done.latency_ms > 0
    images = np.stack([texture(50, 70, seed=n) for n in range(3)]).transpose(0, 3, 1, 2)
    found, wanted = (
        ganfuse.open_model(m).run(image=images, seed=4) for m in (done.path, models["image"])
    )
    assert gap(found, wanted).mean() < 0.5
    with pytest.raises(GanfuseError, match="wider"):
        ganfuse.predict(done.path, texture(8, 2000), noise=4)
