import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from ganfuse.engine.data import labels
from ganfuse.engine.data.sides import Side
from ganfuse.engine.images import write_image
from ganfuse.errors import GanfuseError
from tests.data.samples import COLOURS, dataset, photo, regions, save


def test_twins_of_an_rgb_file_conform_to_it(tmp_path):
    plain = Image.fromarray(photo(0)).quantize(200)
    rgb = np.asarray(plain.convert("RGB"))
    plain.save(tmp_path / "palette.png")
    plain.save(tmp_path / "palette.tif")
    plain.convert("RGBA").save(tmp_path / "alpha.png")
    plain.convert("RGBA").save(tmp_path / "alpha.tif")
    plain.convert("RGB").convert("CMYK").save(tmp_path / "cmyk.tif")
    write_image(tmp_path / "deep.png", rgb * np.uint16(257))
    for file in tmp_path.iterdir():
        assert np.array_equal(Side().read(file), rgb), file.name


def test_grey_twins(tmp_path):
    grey = photo(0, channels=1)
    Image.fromarray(grey[:, :, 0]).convert("LA").save(tmp_path / "alpha.png")
    write_image(tmp_path / "deep.png", grey * np.uint16(257))
    write_image(tmp_path / "wide.png", grey.repeat(3, 2))
    for file in tmp_path.iterdir():
        assert np.array_equal(Side().read(file), grey.repeat(3, 2)), file.name
        assert np.array_equal(Side(channels=1).read(file), grey), file.name


def test_a_sketch_on_a_clear_layer_lies_on_white():
    sketch = np.zeros((1, 3, 4), np.uint8)
    sketch[0, :, 3] = 0, 51, 255
    assert Side().conform(sketch)[0, :, 0].tolist() == [255, 204, 0]


def test_a_fourth_band_is_not_mistaken_for_alpha(tmp_path):
    write_image(tmp_path / "bands.tif", photo(0, channels=4))
    with pytest.raises(GanfuseError, match=r"bands\.tif: has 4 channels, where 3"):
        Side().read(tmp_path / "bands.tif")


def test_other_units_are_refused():
    with pytest.raises(GanfuseError, match="Scale it to span 0 to 255"):
        Side().conform(photo(0) / 255)
    with pytest.raises(GanfuseError, match="is 8-bit"):
        Side(dtype="uint16", high=(4095,) * 3).conform(photo(0))


def test_alpha_is_kept_only_where_it_is_used(tmp_path):
    opaque = [np.dstack([photo(n), np.full((40, 40), 255, np.uint8)]) for n in range(3)]
    mixed = [photo(0), photo(1), photo(2, channels=4)]
    data = dataset(save(tmp_path / "a", opaque), target=save(tmp_path / "b", mixed))
    assert (data.train.input.channels, data.train.target.channels) == (3, 4)
    assert np.array_equal(data.train[0].target, opaque[0])
    assert np.array_equal(data.train[2].target, mixed[2])


def scans(count=4):
    rng = np.random.default_rng(0)
    return [rng.normal(300, 20, (96, 96, 1)).astype(np.uint16) for _ in range(count)]


def test_the_range_is_the_sets_and_ignores_hot_pixels():
    images = [photo(n, 96, 96, 1) * np.uint16(4 * n + 4) for n in range(4)]
    ends = min(map(np.min, images)), max(map(np.max, images))
    images[0][5, 5] = images[1][50:52, 20:22] = 65535
    side = dataset((images, images)).train.input
    assert (*side.low, *side.high) == ends


def test_sparse_beads_stay_in_range():
    images = scans()
    y, x = np.mgrid[:96, :96, :1][:2]
    images[2] += (3000 * np.exp(-((y - 40) ** 2 + (x - 40) ** 2) / 2.4)).astype(np.uint16)
    assert dataset((images, images)).train.input.high == (images[2].max(),)


def test_lone_points_on_nothing_are_the_signal():
    points = [np.zeros((96, 96), np.float32) for _ in range(3)]
    points[1][4, 9] = 0.7
    assert dataset((points, points)).train.target.high == (pytest.approx(0.7),)


def test_ranges_come_from_training_pairs_for_each_channel_and_can_be_overridden():
    images = [photo(n, channels=2).astype(np.int16) * np.int16([-1, 9]) for n in range(3)]
    data = {"train": (images[:2], images[:2]), "val": ([images[2] * 3], [images[2] * 3])}
    found = dataset(data, target_range=(-500, 4000)).train
    assert found.input.low == tuple(np.min(images[:2], (0, 1, 2)))
    assert found.input.high == tuple(np.max(images[:2], (0, 1, 2)))
    assert (found.target.low, found.target.high) == ((-500, -500), (4000, 4000))


def test_label_maps_are_recognised():
    ids = [regions(n).astype(np.uint16) * 1000 for n in range(4)]
    found = dataset((ids, [COLOURS[regions(n)] for n in range(4)])).train
    assert found.input.palette == ((0,), (1000,), (2000,), (3000,))
    assert found.target.palette == tuple(map(tuple, COLOURS.tolist()))
    assert (found.input.net_channels, found.target.net_channels) == (4, 3)
    with pytest.raises(GanfuseError, match="label 7, which is not among the model's 4"):
        found.input.conform(np.full((4, 4), 7, np.uint16))


@pytest.mark.parametrize(
    "make",
    [
        lambda n: np.random.default_rng(n).poisson(0.05, (64, 64)).astype(np.uint16),
        lambda n: np.random.default_rng(n).poisson(4, (64, 64)).astype(np.uint8),
        lambda n: photo(n, 128, 128, 1) // 8,
        lambda n: np.random.default_rng(n).integers(0, 256, (4, 3), np.uint8)[regions(n)],
        lambda n: np.full((40, 40, 3), 9 * n, np.uint8),
    ],
    ids=["sparse photons", "photons", "stepped depth", "flat art", "flat"],
)
def test_images_with_few_values_are_not_labels(make):
    images = [make(n) for n in range(4)]
    assert dataset((images, images)).train.input.kind == "image"


def test_the_kind_can_be_stated(tmp_path):
    maps = [COLOURS[regions(n, 160, 160)] for n in range(4)]
    folders = save(tmp_path / "a", maps), save(tmp_path / "b", maps, ".jpg")
    found = dataset(folders[0], target=folders[1], input_kind="image", target_kind="labels").train
    assert found.input.kind == "image"
    assert len(found.target.palette) == 4
    assert np.mean(np.abs(found[0].target - maps[0].astype(int)).max(2) <= 3) > 0.99
    with pytest.raises(GanfuseError, match="not label maps"):
        dataset(([photo(0) / 7], [photo(0)]), input_kind="labels")


def test_a_soft_border_makes_no_third_class():
    side = Side(kind="labels", palette=((0, 0, 255), (120, 120, 120), (255, 0, 0)))
    row = [(0, 0, 255), (100, 0, 155), (155, 0, 100), (255, 0, 0)]
    soft = np.array([row[:1] * 4 + row + row[-1:] * 4] * 2, np.uint8)
    assert side.classes(side.conform(soft)).tolist() == [[0] * 6 + [2] * 6] * 2


def test_the_twelve_facade_classes_are_found_in_jpegs(shared_data):
    found = dataset(shared_data / "facades/val", target_kind="labels")
    assert len(found.train.target.palette) == 12


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from([1, 3]), st.integers(2, 200))
def test_snapping_finds_the_nearest_entry(seed, channels, count):
    rng = np.random.default_rng(seed)
    palette = np.unique(rng.integers(0, 256, (count, channels)), axis=0)
    pixels = rng.integers(0, 256, (9, 7, channels), np.uint8).repeat(2, 1)
    distances = ((pixels[:, :, None] - palette) ** 2).sum(3)
    chosen = labels.nearest(pixels, palette)[:, :, None]
    assert np.array_equal(np.take_along_axis(distances, chosen, 2)[:, :, 0], distances.min(2))


def test_a_side_survives_json_and_a_damaged_one_is_refused():
    ids = Side(kind="labels", channels=1, palette=((0,), (3,)), one_hot=True)
    side = Side.stack([ids, Side(channels=1, dtype="float32", low=(-1e-9,), high=(2e-9,))])
    assert Side.from_json(json.loads(json.dumps(side.to_json()))) == side
    for damage in ({"suffix": "/../x"}, {"high": [0, 0, 0]}, {"dtype": "O"}, {"kind": "labels"}):
        with pytest.raises(GanfuseError, match="damaged"):
            Side.from_json(Side().to_json() | damage)


def test_outputs_saturate_and_show_spans_the_range():
    side = Side(channels=1, dtype="uint16", low=(100,), high=(4095,))
    assert side.finish(np.array([[[-3.0], [7.6], [7e4]]])).ravel().tolist() == [0, 8, 65535]
    assert side.show(np.array([[[100], [4095]]], np.uint16)).tolist() == [[[0] * 3, [255] * 3]]
