import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ganfuse
from ganfuse.engine.data.sides import sides
from ganfuse.errors import GanfuseError
from ganfuse.export import large, tiling, translation
from tests.deploy.conftest import MODELS
from tests.deploy.models import gap, make_model, texture


@pytest.mark.parametrize("keep", [2**29, 2**16], ids=["all maps kept", "deep maps kept"])
def test_half_blank_picture_has_no_step_at_depth_8(tmp_path, monkeypatch, keep):
    monkeypatch.setattr(large, "KEEP", keep)
    model = ganfuse.open_model(make_model(tmp_path / "m.safetensors", depth=8), "cpu")
    image = texture(700, 1200)
    image[:, :600] = 240
    whole = ganfuse.predict(model, image)
    difference = gap(ganfuse.predict(model, image, tile=256), whole)
    assert difference.max() <= 1
    assert difference.mean() < 0.01
    # With its own statistics a tile is far off, so the picture does put them to the test.
    assert gap(ganfuse.predict(model, image[:256, :256]), whole[:256, :256]).mean() > 5


@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=6, deadline=None, derandomize=True)
@given(
    size=st.tuples(st.integers(5, 70), st.integers(33, 90)),
    tile=st.integers(16, 32),
    keep=st.sampled_from([0, 2**12, 2**29]),
    noise=st.sampled_from([None, 5]),
    resize=st.booleans(),
)
def test_tiles_add_up_to_the_whole(models, name, size, tile, keep, noise, resize):
    model = ganfuse.open_model(models[name], "cpu")
    image = texture(*size, sides(model.card)[0])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(large, "KEEP", keep)
        patch.setattr(large, "STRIP_PIXELS", 500)
        tiled = ganfuse.predict(model, image, tile=tile, noise=noise, resize=resize)
    assert gap(tiled, ganfuse.predict(model, image, noise=noise, resize=resize)).max() <= 1


def test_resnet_with_per_image_norms(tmp_path, monkeypatch):
    monkeypatch.setattr(large, "KEEP", 0)
    path, image = (
        make_model(tmp_path / "m.safetensors", type="resnet", residuals=2),
        texture(50, 75),
    )
    assert gap(ganfuse.predict(path, image, tile=20), ganfuse.predict(path, image)).max() <= 1


def test_an_image_that_would_not_fit_is_tiled_in_bounded_windows(models, monkeypatch):
    seen, convolve = [], tiling._convolve
    monkeypatch.setattr(
        tiling, "_convolve", lambda *given: seen.append(given[1].shape) or convolve(*given)
    )
    image = texture(300, 400)
    whole = ganfuse.predict(models["image"], image, device="cpu")
    assert not seen
    monkeypatch.setattr(translation, "WHOLE_BYTES", 2**20)
    monkeypatch.setattr(translation, "TILE", 64)
    monkeypatch.setattr(large, "KEEP", 0)
    assert gap(ganfuse.predict(models["image"], image, device="cpu"), whole).max() <= 1
    assert 64 < max(max(shape[2:]) for shape in seen) < 64 + 32


@pytest.mark.parametrize("name", ["batch", "resnet"])
def test_exports_without_per_image_norms_tile_exactly(exported, name):
    model, image = ganfuse.open_model(exported(name)), texture(101, 155)
    assert gap(ganfuse.predict(model, image, tile=20), ganfuse.predict(model, image)).max() <= 1


def test_exports_with_per_image_norms_refuse(exported):
    with pytest.raises(GanfuseError, match=r"cannot be tiled: its norms.*\.safetensors"):
        ganfuse.predict(exported("image"), np.zeros((64, 64), np.uint8), tile=32)
