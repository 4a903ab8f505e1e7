import os
from functools import partial

import numpy as np
import pytest
import torch
from skimage import color
from torch import nn
from typer.testing import CliRunner

import ganfuse
from ganfuse.cli import build_app
from ganfuse.errors import GanfuseError
from tests.deploy import foreign
from tests.deploy.models import texture

NETS = {
    "unet_128": foreign.unet,
    "unet_256": partial(foreign.unet, depth=8, outputs=1),
    "resnet_6blocks": partial(foreign.resnet, outputs=1),
    "resnet_9blocks": partial(foreign.resnet, blocks=9, dropout=True),
}


def saved(net, folder, prefix=""):
    for layer in net.requires_grad_(False).modules():
        if isinstance(layer, nn.BatchNorm2d):
            for tensor in (layer.weight, layer.running_var):
                tensor.uniform_(0.5, 1.5)
            for tensor in (layer.bias, layer.running_mean):
                tensor.normal_(0, 0.2)
        elif isinstance(layer, nn.Conv2d):
            layer.weight *= 2
    # Sorted, so that nothing can rest on the file's order.
    state = {prefix + name: tensor for name, tensor in sorted(net.state_dict().items())}
    torch.save(state, folder / "latest_net_G.pth")
    return folder / "latest_net_G.pth"


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("name", NETS)
@pytest.mark.parametrize(
    ("trained", "norm", "prefix"),
    [
        ("batch", None, "module."),
        ("batch", "batch", ""),
        ("instance", None, ""),
        ("none", None, "module."),
    ],
)
def test_outputs_match(tmp_path, name, trained, norm, prefix):
    net, image = NETS[name](trained), texture(256, 256)
    done = ganfuse.import_weights(
        saved(net, tmp_path, prefix), tmp_path / "m.safetensors", norm=norm
    )
    wanted = net.train(norm is None)(torch.tensor(image).permute(2, 0, 1)[None] / 127.5 - 1)
    wanted = (wanted[0].permute(1, 2, 0).numpy() + 1) * 127.5
    assert wanted.std() > 2
    assert np.abs(ganfuse.predict(done.path, image) - wanted).max() < 0.55
    shape = done.card["generator"]
    dropout = {
        "unet_128": [2, 3],
        "unet_256": [2, 3, 4],
        "resnet_6blocks": False,
        "resnet_9blocks": True,
    }
    assert shape.get("dropout_layers", shape.get("dropout")) == dropout[name]


def test_colourisation_is_an_option(tmp_path):
    net, image = foreign.unet("batch", 1, 2), texture(128, 128)
    net.model.model[3].weight.data /= 10
    net.model.model[3].bias.data /= 10
    words = ["import", str(saved(net, tmp_path)), "--out", str(tmp_path / "m.safetensors")]
    assert "needs --task colorize" in CliRunner().invoke(build_app(), words).stdout
    assert CliRunner().invoke(build_app(), [*words, "--task", "colorize"]).exit_code == 0
    lightness = color.rgb2lab(image)[:, :, 0]
    ab = net(torch.tensor(lightness / 50 - 1).float()[None, None])[0].permute(1, 2, 0) * 110
    wanted = color.lab2rgb(np.dstack([lightness, ab])) * 255
    assert np.abs(ganfuse.predict(tmp_path / "m.safetensors", image) - wanted).max() < 1


def test_size_becomes_the_resize_rule(tmp_path):
    done = ganfuse.import_weights(
        saved(foreign.unet("none"), tmp_path), tmp_path / "m.safetensors", size="128x256"
    )
    assert done.card["resize"] == [128, 256]


@pytest.mark.parametrize("norm", ["batch", "instance"])
def test_unet_fine_tunes_from_its_weights(tmp_path, norm):
    done = ganfuse.import_weights(saved(foreign.unet(norm), tmp_path), tmp_path / "m.safetensors")
    images = [texture(128, 128, seed=seed) for seed in range(2)]
    run = ganfuse.train(
        "pix2pix",
        (images, images),
        tmp_path / "run",
        recipe="paper",
        init=done.path,
        steps=2,
        device="cpu",
    )
    before, after = (
        ganfuse.load_model(m).generator.stack.blocks[1].weight for m in (done.path, run.model)
    )
    assert 0 < (before - after).abs().max() < 1e-3


def test_other_files_are_refused_and_nothing_in_them_runs(tmp_path):
    class Hook:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    good = foreign.unet("none").state_dict()
    first = "model.model.0.weight"
    for content, options, message in [
        ({"hook": Hook()}, {}, "unsafe to load"),
        ({"epoch": 3, "net": good}, {}, "more than tensors"),
        ({"model.0.weight": torch.ones(4, 6, 4, 4)}, {}, "not a U-Net or ResNet"),
        (good | {"extra.weight": torch.ones(1)}, {}, "not a U-Net or ResNet"),
        (good | {first: good[first][:, :, :3]}, {}, "not a U-Net or ResNet"),
        (good | {first: good[first] * np.nan}, {}, "NaN"),
        (good, {"norm": "batch"}, "trained with no norm"),
        (good, {"task": "colorize"}, "maps 3 to 3"),
        (good, {"size": "huge"}, "size"),
    ]:
        torch.save(content, tmp_path / "x.pth")
        with pytest.raises(GanfuseError, match=message):
            ganfuse.import_weights(tmp_path / "x.pth", tmp_path / "m.safetensors", **options)
    assert os.listdir(tmp_path) == ["x.pth"]
    with pytest.raises(GanfuseError, match="ganfuse import"):
        ganfuse.open_model(tmp_path / "x.pth")
