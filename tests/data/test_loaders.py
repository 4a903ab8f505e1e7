import threading

import numpy as np
import pytest
import torch
from PIL import Image

from ganfuse.engine.data import pairs
from ganfuse.engine.data.streamed import StreamedSource
from ganfuse.engine.sampling import Sampler
from ganfuse.errors import GanfuseError
from tests.data.samples import COLOURS, batches, dataset, photo, regions, save, source

LOADERS = ["resident", "torch", "dali"]
COUNT = 7


def side_by_side(folder):
    images = [np.hstack([photo(n, 50, 44), photo(50 + n, 50, 44)]) for n in range(COUNT)]
    return dataset(save(folder, images, ".jpg"), input_side="right")


def labels_to_photos(folder):
    sizes = [(20 + 17 * n, 90 - 9 * n) for n in range(COUNT)]
    maps = save(folder / "a", [COLOURS[regions(n, *size)] for n, size in enumerate(sizes)])
    photos = save(folder / "b", [photo(n, *size) for n, size in enumerate(sizes)], ".webp")
    return dataset(maps, target=photos, size=(24, 32))


def turned_and_grey(folder):
    (folder / "a").mkdir()
    for n in range(COUNT):
        exif = Image.Exif()
        exif[274] = n + 2
        Image.fromarray(photo(n, 48, 48)).save(folder / f"a/{n:03}.jpg", exif=exif)
    grey = save(folder / "b", [photo(n, 48, 48, 1) for n in range(COUNT)], ".bmp")
    return dataset(folder / "a", target=grey, scale="crop", crops=1)


def colorize(folder):
    return dataset(save(folder, map(photo, range(COUNT))), task="colorize")


def scans(folder):
    images = [photo(n, 20 + 30 * n, 120, 5).astype(np.int16) * 9 - 400 for n in range(COUNT)]
    targets = save(folder / "b", [image[:, :, 0] / 7 for image in images], ".npy")
    return dataset(save(folder / "a", images, ".tif"), target=targets, crops=1)


def skip_without(loader):
    if loader == "dali":
        pytest.importorskip("nvidia.dali")


@pytest.mark.parametrize("loader", LOADERS[1:])
@pytest.mark.parametrize("make", [side_by_side, labels_to_photos, turned_and_grey, colorize, scans])
def test_loaders_agree_over_three_epochs(tmp_path, make, loader):
    skip_without(loader)
    data, sampler = make(tmp_path), Sampler(3, COUNT, 3)
    streamed = source(data, loader)
    in_dali = loader == "dali" and make is not scans
    assert (type(streamed).__name__ == "DaliSource") == in_dali
    got, expected = batches(streamed, sampler, COUNT), batches(source(data), sampler, COUNT)
    for side, one, other in zip((data.train.input, data.train.target), got, expected, strict=True):
        assert one.dtype == torch.float32 and one.abs().max() <= 1 + 1e-6
        if side.kind == "labels" or not in_dali:
            assert torch.equal(one, other)
        else:
            assert (one - other).abs().mean((1, 2, 3)).max() * 127.5 < 1


@pytest.mark.parametrize("loader", LOADERS)
def test_each_epoch_visits_each_pair_once_and_keeps_it_aligned(tmp_path, loader):
    skip_without(loader)
    y, x = np.mgrid[:40, :48].astype(np.uint8)
    coded = [np.dstack([y * 5, x * 5, np.full_like(y, 30 * n)]) for n in range(COUNT)]
    targets = save(tmp_path / "b", [255 - image for image in coded])
    data = dataset(save(tmp_path / "a", coded), target=targets, scale="crop", crops=1)
    sampler = Sampler(0, COUNT, 3)
    inputs, outputs = batches(source(data, loader), sampler, COUNT)
    torch.testing.assert_close(inputs, -outputs)
    crops = ((inputs + 1) * 127.5).round().permute(0, 2, 3, 1).numpy()
    for epoch in (crops[:, 0, 0, 2] / 30).reshape(3, COUNT):
        assert sorted(epoch) == list(range(COUNT))
    windows = np.stack(data.geometry.windows(*sampler.draw(0, COUNT)), 2).reshape(-1, 4)
    for crop, (pair, top, left, flip) in zip(crops, windows, strict=True):
        assert np.array_equal(
            crop, coded[pair][top : top + 32, left : left + 32][:, :: 1 - 2 * flip]
        )


def test_windows_reach_every_place_and_flip_half():
    images = [photo(0, 32, 32)]
    draw = Sampler(0, 1, 50).draw(0, 20)
    _, top, left, flip = dataset((images, images)).geometry.windows(*draw)
    assert len(set(zip(top.ravel(), left.ravel(), strict=True))) == 25
    assert 0.45 < flip.mean() < 0.55
    assert not dataset((images, images), flip=False).geometry.windows(*draw)[3].any()


def test_jitter_is_the_papers():
    image = np.random.default_rng(0).integers(0, 256, (256, 256, 3), np.uint8)
    data, sampler = dataset(([image], [image]), size=(256, 256), flip=False), Sampler(1, 1, 1)
    _, top, left, _ = (int(value.item()) for value in data.geometry.windows(*sampler.draw(0, 1)))
    large = Image.fromarray(image).resize((286, 286), Image.Resampling.BICUBIC)
    expected = np.asarray(large)[top : top + 256, left : left + 256]
    got = (batches(source(data), sampler, 1)[0][0].permute(1, 2, 0).numpy() + 1) * 127.5
    assert np.abs(got - expected).max() < 2.01 and np.abs(got - expected).mean() < 0.05


@pytest.mark.parametrize("loader", LOADERS)
def test_a_resumed_rank_gets_its_share_of_the_same_batches(tmp_path, loader):
    skip_without(loader)
    data = side_by_side(tmp_path)
    whole = batches(source(data, loader), Sampler(0, COUNT, 5), 4)[0].unflatten(0, (4, 5))
    part = batches(source(data, loader), Sampler(0, COUNT, 5, rank=1, ranks=2), 2, first=2)[0]
    assert torch.equal(part, whole[2:, 2:].flatten(0, 1))
    assert not [thread for thread in threading.enumerate() if "ganfuse-data" in thread.name]


def test_labels_are_one_hot_and_never_blended(tmp_path):
    inputs, _ = batches(source(labels_to_photos(tmp_path)), Sampler(0, COUNT, COUNT), 1)
    assert inputs.shape == (COUNT, 4, 24, 32)
    assert inputs.unique().tolist() == [-1, 1] and (inputs.sum(1) == -2).all()
    assert inputs.is_contiguous(memory_format=torch.channels_last)


def test_twelve_bits_fill_the_nets_range_and_a_hot_pixel_is_clipped():
    scan = np.linspace(0, 4095, 1024).round().astype(np.uint16).reshape(32, 32)
    scan[9, 9] = 65535
    inputs, _ = batches(source(dataset(([scan], [scan]), flip=False)), Sampler(0, 1, 1), 1)
    np.testing.assert_allclose(inputs[0, 0], scan.clip(0, 4095) / 2047.5 - 1, atol=1e-6)


def test_large_images_are_decoded_once_while_streaming(tmp_path, monkeypatch):
    data = scans(tmp_path)
    decoded, read = [], pairs.read_picture
    monkeypatch.setattr(pairs, "read_picture", lambda path: decoded.append(path) or read(path))
    batches(source(data, "torch"), Sampler(0, COUNT, COUNT), 5)
    assert len(decoded) == 2 * COUNT


@pytest.mark.parametrize("loader", LOADERS[1:])
def test_a_file_that_vanishes_is_named(tmp_path, loader):
    skip_without(loader)
    streamed = source(side_by_side(tmp_path), loader)
    assert (
        streamed.batch(torch.from_numpy(streamed.plan(*Sampler(0, 7, 2).draw(0, 1))[0]))[0]
        .isfinite()
        .all()
    )
    (tmp_path / "004.jpg").unlink()
    with pytest.raises(GanfuseError, match=r"004\.jpg"):
        batches(streamed, Sampler(0, COUNT, 2), COUNT)


def test_the_gpu_pipeline_can_be_defined(tmp_path):
    skip_without("dali")
    from nvidia.dali.data_node import DataNode

    pipeline = source(side_by_side(tmp_path), "dali").pipeline(iter(()), 2, device_id=0)
    outputs = pipeline._graph_out
    assert [isinstance(node, DataNode) and node.device for node in outputs] == ["gpu", "gpu"]


def test_what_does_not_fit_is_streamed(tmp_path, monkeypatch):
    data = side_by_side(tmp_path)
    assert not isinstance(source(data, "auto"), StreamedSource)
    monkeypatch.setattr("ganfuse.engine.data.loaders.MAX_RESIDENT_ON_CPU", 1000)
    assert isinstance(source(data, "auto"), StreamedSource)


@pytest.mark.gpu
@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.parametrize("make", [side_by_side, labels_to_photos, colorize, scans])
def test_batches_replay_in_a_cuda_graph(tmp_path, make, loader):
    skip_without(loader)
    data, sampler, gpu = make(tmp_path), Sampler(3, COUNT, 3), torch.device("cuda", 0)
    loaded = source(data, loader, gpu)
    plan = torch.from_numpy(loaded.plan(*sampler.draw(0, COUNT))).to(gpu)
    rows, graph = plan[0].clone(), torch.cuda.CUDAGraph()
    loaded.batch(rows)
    with torch.cuda.graph(graph):
        batch = loaded.batch(rows)
    stream, got = loaded.stream(sampler, 0), []
    for step in plan:
        if stream:
            next(stream)
        rows.copy_(step)
        graph.replay()
        got.append(torch.cat(batch, 1))
    if stream:
        stream.close()
    expected = torch.cat(batches(source(data), sampler, COUNT), 1)
    assert (torch.cat(got).cpu() - expected).abs().mean() * 127.5 < (
        1 if loader == "dali" else 0.01
    )
