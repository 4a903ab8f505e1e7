"""Users' data through `train` and `predict`."""

import numpy as np
import pytest
import torch

import ganfuse
from ganfuse.engine.images import read_image
from ganfuse.engine.pix2pix.settings import Pix2PixSettings
from ganfuse.engine.pix2pix.task import build_generator, build_task
from ganfuse.errors import GanfuseError
from tests.data.samples import COLOURS, CPU, photo, regions, save

TINY = {"recipe": "tiny", "device": "cpu", "steps": 3}


def train_and_predict(tmp_path, data, inputs, **options):
    ganfuse.train("pix2pix", data, tmp_path / "run", **TINY | options)
    ganfuse.predict(tmp_path / "run", inputs, out=tmp_path / "out")
    return sorted((tmp_path / "out").iterdir())


@pytest.mark.parametrize("loader", ["resident", "torch"])
def test_a_twelve_bit_scan_is_learned_in_its_own_units(tmp_path, loader):
    scans = [photo(n, 96, 80, 2) * np.uint16(16) for n in range(6)]
    wanted = [4095 - scan[:, :, :1] for scan in scans]
    data, target = save(tmp_path / "a", scans, ".tif"), save(tmp_path / "b", wanted, ".tif")
    options = {"steps": 80, "lr": 4e-3, "loss": "l1", "norm": "none", "loader": loader}
    files = train_and_predict(tmp_path, data, data, target=target, **options)
    output = read_image(files[0])
    assert (files[0].name, output.dtype, output.shape) == ("000.tif", np.uint16, (96, 80, 1))
    assert np.abs(output - wanted[0].astype(int)).mean() < wanted[0].std() / 3


def test_ids_are_learned_from_colours(tmp_path):
    ids = [regions(n, 50, 60) * np.uint8(3) for n in range(6)]
    data = save(tmp_path / "a", [COLOURS[image // 3] for image in ids])
    options = {"steps": 80, "lr": 4e-3, "loss": "l1", "target": save(tmp_path / "b", ids)}
    output = read_image(train_and_predict(tmp_path, data, data, **options)[0])[:, :, 0]
    assert set(output.ravel()) <= {0, 3, 6, 9} and np.mean(output == ids[0]) > 0.8


@pytest.mark.parametrize("task", ["colorize", "inpaint", "edges"])
def test_tasks_give_finished_pictures(tmp_path, task):
    data = save(tmp_path / "photos", [photo(n, 50, 70) for n in range(3)], ".jpg")
    given = save(tmp_path / "new", [photo(9, 45, 61, 1), photo(9, 45, 61)])
    for file in train_and_predict(tmp_path, data, given, task=task):
        assert (read_image(file).shape, file.suffix) == ((45, 61, 3), ".png")


def test_dali_trains_and_its_run_is_extended(tmp_path):
    pytest.importorskip("nvidia.dali")
    data = save(tmp_path / "a", [photo(n, 40, 80) for n in range(3)], ".jpg")
    for steps in (3, 5):
        options = TINY | {"steps": steps, "loader": "dali"}
        assert ganfuse.train("pix2pix", data, tmp_path / "run", **options).step == steps


def tiny_task(images, init_card=None, **settings):
    chosen = Pix2PixSettings(**{"size": (32, 32), "width": 4} | settings)
    return build_task((images, images), chosen, CPU, init_card=init_card)


def test_an_initial_models_nets_and_ranges_win():
    card = tiny_task([photo(0) * np.uint16(16)]).card
    tuned = tiny_task([photo(1) * np.uint16(4)], card, width=8, size=(40, 40)).card
    assert all(tuned[key] == card[key] for key in ("generator", "input", "target"))
    with pytest.raises(GanfuseError, match="has 5 channels"):
        tiny_task([photo(1, channels=5) * np.uint16(4)], card)


def test_fine_tuning_in_the_other_direction_gets_a_warning(caplog):
    def warns(card, side):
        settings = Pix2PixSettings(size=(32, 32), width=4, input_side=side)
        task = build_task([photo(0, 32, 64)], settings, CPU, init_card=card)
        return task.card, "use --input-side right" in caplog.text

    card, _ = warns(None, "right")
    assert [warns(card, side)[1] for side in ("right", "left")] == [False, True]


def test_a_crop_too_small_for_the_discriminator_is_refused():
    with pytest.raises(GanfuseError, match="--size 24 or more"):
        tiny_task([photo(0)], size=(16, 16))


@pytest.mark.parametrize("change", [{"width": 10**6}, {"depth": 60}, {"inputs": 5}, {"type": "x"}])
def test_an_absurd_card_is_refused(change):
    card = tiny_task([photo(0)]).card
    with pytest.raises(GanfuseError, match="The model"), torch.device("meta"):
        build_generator(card | {"generator": card["generator"] | change})
