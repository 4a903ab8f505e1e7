import json
import os

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from typer.testing import CliRunner

import ganfuse
from ganfuse.cli import build_app
from ganfuse.engine.data.sides import sides
from ganfuse.engine.images import write_image
from ganfuse.errors import GanfuseError
from ganfuse.export import exporting
from ganfuse.export.parity import measure
from ganfuse.export.samples import sample_images
from tests.deploy.conftest import MODELS
from tests.deploy.models import gap, texture


@pytest.mark.parametrize("name", MODELS)
def test_graph_alone_gives_what_predict_gives_at_any_shape(exported, models, name):
    session = ort.InferenceSession(exported(name), providers=["CPUExecutionProvider"])
    model = ganfuse.open_model(models[name], "cpu")
    source, target = sides(model.card)
    for count, height, width in [(1, 32, 32), (3, 45, 8), (1, 5, 6), (2, 130, 77), (1, 1, 1)]:
        if name == "resnet" and height < 5:
            continue
        images = np.stack([texture(height, width, source, seed) for seed in range(count)])
        [found] = session.run(["output"], {"image": images.transpose(0, 3, 1, 2).astype("f4")})
        assert found.dtype == np.float32
        wanted = ganfuse.predict(model, images).transpose(0, 3, 1, 2)
        assert found.shape == wanted.shape
        assert np.abs(found - wanted).max() < 0.5 + 2e-4 * target.span


def test_seed_input_reproduces_predicts_noise(exported, models):
    model, image = ganfuse.open_model(exported("image", noise=True)), texture(40, 50)
    for seed in (0, 12345, 2**63 - 5):
        wanted = ganfuse.predict(models["image"], image, noise=seed)
        assert gap(ganfuse.predict(model, image, noise=seed), wanted).max() <= 1
    assert gap(ganfuse.predict(model, image, noise=1), wanted).mean() > 1
    with pytest.raises(GanfuseError, match="Give --noise SEED"):
        ganfuse.predict(model, image)


def test_fp16_keeps_statistics_and_both_ends_in_fp32(exported):
    path = exported("image", precision="fp16")
    onnx.checker.check_model(path, full_check=True)
    graph = onnx.load(path).graph
    types = {tensor.name: tensor.data_type for tensor in graph.initializer}

    def weights(*kinds):
        return [types[node.input[1]] for node in graph.node if node.op_type in kinds]

    full, half = onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16
    assert weights("Conv", "ConvTranspose") == [full, half, half, half, half, full]
    inferred = onnx.shape_inference.infer_shapes(onnx.load(path)).graph.value_info
    types = {value.name: value.type.tensor_type.elem_type for value in inferred}
    sums = [types[node.input[0]] for node in graph.node if node.op_type == "ReduceMean"]
    assert sums == [full] * 12


def test_statistics_of_a_large_blank_image_do_not_drift(exported, models):
    image = np.full((2048, 2048, 3), 231, np.uint8).transpose(2, 0, 1)[None]
    found, wanted = (
        ganfuse.open_model(m).run(image=image) for m in (exported("image"), models["image"])
    )
    assert gap(found, wanted).max() < 0.1


def test_running_statistics_are_folded(exported):
    assert not any("Norm" in node.op_type for node in onnx.load(exported("batch")).graph.node)


def test_wide_transposed_convolutions_are_split(exported):
    path = exported("deep")
    onnx.checker.check_model(path, full_check=True)
    kinds = [node.op_type for node in onnx.load(path).graph.node]
    assert (kinds.count("Conv"), kinds.count("ConvTranspose")) == (3 + 4, 2)


def test_command_writes_one_file_with_the_card_and_no_local_paths(models, tmp_path, trace_once):
    path = tmp_path / "new" / "m.onnx"
    done = CliRunner().invoke(
        build_app(), ["export", "onnx", str(models["image"]), "--out", str(path)]
    )
    assert done.exit_code == 0
    assert "largest difference" in done.stdout
    assert os.listdir(path.parent) == ["m.onnx"]
    [entry] = onnx.load(path).metadata_props
    assert json.loads(entry.value)["card"] == ganfuse.read_card(models["image"])
    assert b".py" not in path.read_bytes()


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_wrong_graph_fails_and_leaves_the_old_file(
    models, tmp_path, trace_once, monkeypatch, precision
):
    trace = exporting.trace

    def with_another_epsilon(deployable):
        model = trace(deployable)
        norm = next(node for node in model.graph if node.op_type == "InstanceNormalization")
        norm.attributes.add(exporting.ir.AttrFloat32("epsilon", 0.05))
        return model

    monkeypatch.setattr(exporting, "trace", with_another_epsilon)
    (tmp_path / "m.onnx").write_text("older")
    with pytest.raises(GanfuseError, match="failed its parity check"):
        ganfuse.export_onnx(models["image"], tmp_path / "m.onnx", precision=precision)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"m.onnx": "older"}


def test_activations_that_overflow_fp16_fail(models, tmp_path, trace_once, monkeypatch):
    trace = exporting.trace

    def amplified(deployable):
        """The weights still fit fp16, and the next norm undoes their scale."""
        model = trace(deployable)
        weight = [node for node in model.graph if node.op_type == "Conv"][1].inputs[1]
        values = weight.const_value.numpy()
        weight.const_value = exporting.ir.tensor(values * (60000 / np.abs(values).max()))
        return model

    monkeypatch.setattr(exporting, "trace", amplified)
    assert ganfuse.export_onnx(models["image"], tmp_path / "m.onnx").parity.largest < 0.1
    with pytest.raises(GanfuseError, match="--precision fp32"):
        ganfuse.export_onnx(models["image"], tmp_path / "m.onnx", precision="fp16")


@pytest.mark.parametrize(
    ("error", "fp32", "fp16"),
    [
        ([0.9, 0], True, True),
        ([1.1, 0, 0], False, True),
        ([0.6, 0.6], True, False),
        ([0, np.nan], False, False),
    ],
)
def test_limits_are_on_an_8_bit_scale(error, fp32, fp16):
    error = np.array([error]) * 257
    parity = measure([0 * error[:, :1], error], [np.zeros((1, 1)), np.zeros_like(error)], 65535)
    assert (parity.fault("fp32") is None, parity.fault("fp16") is None) == (fp32, fp16)


def test_label_maps_are_judged_by_the_pixels_that_change():
    wanted, found = np.zeros((2, 1, 1, 50, 50))
    found[..., 0, :10] = 1
    parity = measure([found], [wanted], 1, labels=True)
    assert parity.changed == 10 / 2500
    assert parity.fault("fp32")
    assert not parity.fault("fp16")


def test_parity_takes_the_runs_own_images(models, tmp_path):
    card, image = ganfuse.read_card(models["image"]), texture(16, 16)
    write_image(tmp_path / "data/a.png", np.concatenate([image, 255 - image], 1))
    model = tmp_path / "model.safetensors"
    assert sample_images(card, model, []) == []
    (tmp_path / "run.json").write_text(json.dumps({"data": str(tmp_path / "data")}))
    assert np.array_equal(sample_images(card, model, []), [image])
    assert np.array_equal(sample_images(card, model, [image[:5]]), [image[:5]])


def test_mistakes_are_named(exported, models, tmp_path):
    path, image = exported("deep"), np.zeros((8, 8, 4), np.uint16)
    for options, message in [
        ({"resize": False}, "Export it again with --no-resize"),
        ({"noise": 1}, "exported without --noise"),
        ({"device": "cuda:99"}, "cuda:99|cannot open"),
        ({"device": "gpu"}, "--device is"),
    ]:
        with pytest.raises(GanfuseError, match=message):
            ganfuse.predict(path, image, **options)
    with pytest.raises(GanfuseError, match="batch×4×height×width"):
        ganfuse.open_model(path).run(image=image)
    with pytest.raises(GanfuseError, match="already exported"):
        ganfuse.export_onnx(path, path)
    with pytest.raises(GanfuseError, match=r"ends in \.onnx"):
        ganfuse.export_onnx(models["image"], models["image"])
    graph = onnx.load(path)
    for value, message in [
        ('{"format": 2}', "newer ganfuse"),
        ("[", "damaged"),
        (None, "not written by"),
    ]:
        onnx.helper.set_model_props(graph, {"ganfuse": value} if value else {})
        onnx.save(graph, tmp_path / "other.onnx")
        with pytest.raises(GanfuseError, match=message):
            ganfuse.open_model(tmp_path / "other.onnx")
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(GanfuseError, match="cannot open"):
        ganfuse.open_model(path)
