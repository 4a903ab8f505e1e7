import json
import struct

import pytest
import torch
from safetensors.torch import load_file, save_file

import ganfuse
from ganfuse import GanfuseError
from ganfuse.engine.modelfile import save_model
from ganfuse.files import atomic
from tests.run.helpers import checkpoints, train


@pytest.fixture(scope="module")
def trained(data, tmp_path_factory):
    return train(data, tmp_path_factory.mktemp("run"), steps=1, norm="batch")


def rewritten(trained, path, header):
    save_file(load_file(trained.model), path, {"ganfuse": json.dumps(header)})
    return path


def test_a_model_comes_back_whole(trained, tmp_path):
    first = ganfuse.load_model(trained.folder)
    extra = {"features.weight": torch.arange(6.0).view(2, 3).T}
    save_model(tmp_path / "copy.safetensors", first.card, first.generator, extra)
    second = ganfuse.load_model(tmp_path / "copy.safetensors")
    image = torch.randn(1, 3, 16, 16)
    assert second.card == first.card and not second.generator.training
    assert torch.equal(second.generator(image), first.generator(image))
    torch.testing.assert_close(second.attachments, extra)


@pytest.mark.parametrize(
    "change", [{"width": 10**9}, {"depth": 10**6}, {"width": 256}, {"inputs": -1}, {"width": "x"}]
)
def test_a_header_that_asks_for_another_net_is_refused(trained, tmp_path, change):
    card = ganfuse.read_card(trained.model)
    card["generator"] |= change
    path = rewritten(trained, tmp_path / "odd.safetensors", {"format": 1, "card": card})
    with pytest.raises(GanfuseError, match=r"odd\.safetensors"):
        ganfuse.load_model(path)


def test_a_later_format_asks_for_an_upgrade(trained, tmp_path):
    with pytest.raises(GanfuseError, match="Upgrade ganfuse"):
        ganfuse.read_card(rewritten(trained, tmp_path / "new.safetensors", {"format": 2}))


def test_what_is_not_a_model_is_named(trained, tmp_path):
    whole = trained.model.read_bytes()
    contents = {"empty": b"", "cut": whole[:-10], "huge": struct.pack("<Q", 2**62) + whole[8:]}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
        with pytest.raises(GanfuseError, match=f"{name} is damaged"):
            ganfuse.load_model(tmp_path / name)
    save_file({"weight": torch.ones(1)}, tmp_path / "foreign")
    for name in ("model.onnx", "latest_net_G.pth"):
        (tmp_path / name).write_bytes(b"another format")
    others = {
        tmp_path / "model.onnx": "is already exported",
        tmp_path / "latest_net_G.pth": "Convert it with `ganfuse import`",
        tmp_path / "foreign": "ganfuse did not write it",
        checkpoints(trained.folder)[-1]: "is not a model",
        tmp_path: "holds no model.safetensors",
    }
    for path, message in others.items():
        with pytest.raises(GanfuseError, match=message):
            ganfuse.load_model(path)


def test_load_model_names_devices_as_the_commands_do(trained):
    assert ganfuse.load_model(trained.model, "auto").card["kind"] == "pix2pix"
    with pytest.raises(GanfuseError, match="cuda:99 was asked for"):
        ganfuse.load_model(trained.model, "cuda:99")


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (path := tmp_path / "file.txt").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic(path) as partial:
        partial.write_text("half")
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"
