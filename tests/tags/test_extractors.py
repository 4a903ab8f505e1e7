import shutil

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

import ganfuse
from ganfuse.engine.tags import extractors
from ganfuse.errors import GanfuseError
from tests.tags.conftest import scenes


def downloaded(name):
    try:
        return extractors.Extractor(name, torch.device("cpu"))
    except GanfuseError as error:
        pytest.skip(str(error))


@pytest.mark.parametrize(("name", "features"), [("dinov2-small", 768), ("vgg16", 4096)])
def test_features_are_timms(name, features):
    extractor = downloaded(name)
    timm, design = pytest.importorskip("timm"), extractor.design
    sized = {"img_size": design.side} if name == "dinov2-small" else {}
    with extractors.without_initialisation():
        net = timm.create_model(design.weights, pretrained=True, **sized).eval()
    shrunk = extractor.shrink(scenes(1)[0][0])
    mean, spread = (torch.tensor(net.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    with torch.no_grad():
        maps = net.forward_features((shrunk[None] / 255 - mean) / spread)
        expected = net.forward_head(maps, pre_logits=True)
        if sized:
            expected = torch.cat([expected, maps[:, net.num_prefix_tokens :].mean(1)], 1)
    assert expected.shape == (1, features)
    np.testing.assert_allclose(extractor([shrunk]), expected, atol=1e-3)


@pytest.mark.parametrize(("recipe", "name"), [("joint", "dinov2-small"), ("paper", "vgg16")])
def test_the_model_file_alone_holds_the_extractor(tmp_path, monkeypatch, recipe, name):
    names = downloaded(name).net.state_dict().keys()
    photos, tags = scenes(2)
    run = ganfuse.train("tags", (photos, tags), tmp_path / "run", recipe=recipe, steps=1)
    (checkpoint,) = run.folder.glob("checkpoint*")
    assert not any(key.endswith(tuple(names)) for key in load_file(checkpoint))
    expected = ganfuse.evaluate(run.model, (photos, tags))["images"]
    model = shutil.move(run.model, tmp_path / "alone.safetensors")
    shutil.rmtree(run.folder)
    monkeypatch.setattr(extractors, "_download", None)
    assert [found.tags for found in ganfuse.tag(model, photos)] == [
        r["generated"] for r in expected
    ]
    model.unlink()
