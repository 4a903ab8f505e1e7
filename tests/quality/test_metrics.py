"""Each score against a calculation that shares no code with it."""

import math
import urllib.error

import cv2
import numpy as np
import pytest
import scipy.linalg
import scipy.stats
import torch
from skimage.color import rgb2lab

from ganfuse.engine.metrics import colour, distribution, labels, pixels, texture
from ganfuse.engine.metrics.features import CANONICAL, FeatureNet, WeightsUnavailable
from ganfuse.errors import GanfuseError

CPU = torch.device("cpu")


@pytest.fixture
def chance():
    return np.random.default_rng(0)


def test_mae_does_not_wrap_around():
    dark, light = np.zeros((2, 2, 1), np.uint16), np.full((2, 2, 1), 60000, np.uint16)
    assert pixels.mae(dark, light) == pixels.mae(light, dark) == 60000


def test_psnr_in_the_datas_units():
    target = np.zeros((4, 4, 2), np.uint16)
    span = 4000
    assert pixels.psnr(target + 400, target, span) == pytest.approx(20)
    assert pixels.psnr(target, target, span) == pixels.HIGHEST_PSNR


@pytest.mark.parametrize(("low", "span"), [(0, 255), (0, 4095), (-50, 100)])
def test_ssim_follows_wangs_formula(chance, low, span):
    x = chance.uniform(0, span, (14, 17, 2))
    y = np.clip(0.7 * x + chance.normal(0, span / 8, x.shape), 0, span)
    bell = np.exp(-(np.arange(-5, 6) ** 2) / (2 * 1.5**2))
    window = np.outer(bell, bell) / bell.sum() ** 2
    c1, c2, values = (0.01 * span) ** 2, (0.03 * span) ** 2, []
    for top, left, channel in np.ndindex(4, 7, 2):
        a, b = (image[top : top + 11, left : left + 11, channel] for image in (x, y))
        ma, mb = (window * a).sum(), (window * b).sum()
        spread = (window * ((a - ma) ** 2 + (b - mb) ** 2)).sum()
        joint = (window * (a - ma) * (b - mb)).sum()
        values.append((2 * ma * mb + c1) * (2 * joint + c2) / (ma**2 + mb**2 + c1) / (spread + c2))
    got = pixels.ssim(x + low, y + low, span, low)
    assert got == pytest.approx(np.mean(values), abs=1e-9)


def test_label_scores_by_hand():
    # Class 2 is only predicted, and class 3 never occurs.
    true, predicted = np.array([0, 0, 0, 0, 1, 1]), np.array([0, 0, 0, 1, 1, 2])
    assert labels.label_scores(labels.confusion(predicted, true, 4)) == pytest.approx(
        {
            "pixel_accuracy": 4 / 6,
            "class_accuracy": (3 / 4 + 1 / 2) / 2,
            "mean_iou": (3 / 4 + 1 / 3 + 0) / 3,
        }
    )


def test_label_scores_match_torchmetrics(chance):
    from torchmetrics.functional import classification as theirs

    true, predicted = chance.integers(0, 40, (2, 60, 60), np.uint8)
    arguments = torch.tensor(predicted)[None].long(), torch.tensor(true)[None].long(), 40
    assert list(
        labels.label_scores(labels.confusion(predicted, true, 40)).values()
    ) == pytest.approx(
        [
            theirs.multiclass_accuracy(*arguments, average="micro").item(),
            theirs.multiclass_accuracy(*arguments, average="macro").item(),
            theirs.multiclass_jaccard_index(*arguments).item(),
        ],
        abs=1e-6,
    )


def test_lab_intersection_matches_scikit_image(chance):
    vivid = chance.integers(0, 256, (200, 200, 3), np.uint8)
    dull = (vivid * 0.3 + vivid.mean(2, keepdims=True) * 0.7).astype(np.uint8)
    edges, expected = np.arange(-128.5, 128), []
    for axis in range(3):
        a, b = (np.histogram(rgb2lab(x)[..., axis], edges, density=True)[0] for x in (vivid, dull))
        expected.append(np.minimum(a, b).sum())
    got = colour.intersections(colour.lab_histograms(vivid), colour.lab_histograms(dull))
    assert list(got.values()) == pytest.approx(expected, abs=0.01)
    assert got["a"] < 0.6


@pytest.mark.parametrize(("count", "size"), [(200, 8), (12, 64)])
def test_fid_matches_the_matrix_square_root(chance, count, size):
    real, fake = chance.normal(0, 1, (count, size)), chance.normal(0.3, 1.5, (count, size))
    first, second = np.cov(real.T), np.cov(fake.T)
    # The trace of the root of the product is the nuclear norm of the centred cross product.
    root = scipy.linalg.svdvals((real - real.mean(0)) @ (fake - fake.mean(0)).T).sum() / (count - 1)
    expected = np.sum((real.mean(0) - fake.mean(0)) ** 2) + np.trace(first + second) - 2 * root
    assert distribution.fid(torch.tensor(real), torch.tensor(fake)) == pytest.approx(expected, 1e-5)


def test_kid_matches_the_sum_over_pairs(chance, monkeypatch):
    real, fake = chance.normal(0, 1, (12, 5)), chance.normal(1, 1, (12, 5))

    def mmd(xs, ys):
        def mean(a, b, diagonal):
            places = [(i, j) for i, j in np.ndindex(len(a), len(b)) if diagonal or i != j]
            return np.mean([(a[i] @ b[j] / 5 + 1) ** 3 for i, j in places])

        return mean(xs, xs, False) + mean(ys, ys, False) - 2 * mean(xs, ys, True)

    assert distribution.kid(torch.tensor(real), torch.tensor(fake)) == pytest.approx(
        mmd(real, fake)
    )
    monkeypatch.setattr(distribution, "KID_BLOCK", 6)
    halves = (mmd(real[::2], fake[::2]) + mmd(real[1::2], fake[1::2])) / 2
    assert distribution.kid(torch.tensor(real), torch.tensor(fake)) == pytest.approx(halves)


def test_texture_distance_is_the_mean_wasserstein_distance():
    torch.manual_seed(0)
    real, fake = (texture.texture_profile(torch.randn(2, 3, 20, 24) * s) for s in (1, 0.5))
    each = [scipy.stats.wasserstein_distance(a, b) for a, b in zip(real[0], fake[0], strict=True)]
    got = texture.texture_distance(real, fake).item()
    assert got == pytest.approx(np.mean(each) / real[0].std(1).mean().item(), 1e-4)
    # Halving a Gaussian moves it by half its mean absolute value.
    assert got == pytest.approx(0.5 * math.sqrt(2 / math.pi), abs=0.03)


def test_texture_distance_prefers_other_real_photos_to_blur_and_checkerboards(shared_data):
    files = sorted((shared_data / "facades" / "val").iterdir())[:48]
    photos = torch.stack([torch.tensor(cv2.imread(str(file))[:128, :128]) for file in files])
    these, those = (photos.permute(0, 3, 1, 2) / 127.5 - 1).chunk(2)
    board = (torch.arange(128)[:, None] + torch.arange(128)) % 2 * 0.3 - 0.15

    def distance(images):
        profiles = texture.texture_profile(these), texture.texture_profile(images)
        return texture.texture_distance(*profiles).mean()

    assert distance(these) == 0
    assert distance(those) < distance(torch.nn.functional.avg_pool2d(these, 9, 1, 4))
    assert distance(those) < distance(these + board)


def test_timm_features_match_timms_own_preprocessing(chance):
    import timm
    from PIL import Image

    try:
        net = FeatureNet("timm/resnet18.a1_in1k", CPU)
    except WeightsUnavailable:
        pytest.skip("timm/resnet18.a1_in1k cannot be downloaded")
    seeds = chance.integers(0, 256, (2, 12, 12, 3), np.uint8)
    pictures = [cv2.resize(seeds[0], (224, 224)), cv2.resize(seeds[1], (40, 30))]
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    config = timm.data.resolve_model_data_config(model) | {"crop_pct": 1.0}
    expected = model(timm.data.create_transform(**config)(Image.fromarray(pictures[0]))[None])
    got = net(pictures)
    assert got.shape == (2, 512)
    torch.testing.assert_close(got[:1], expected.detach(), atol=1e-3, rtol=1e-3)


def test_canonical_features_say_when_their_weights_are_out_of_reach(monkeypatch):
    def offline(*_, **__):
        raise urllib.error.URLError("no network")

    monkeypatch.setattr(
        "torch_fidelity.feature_extractor_inceptionv3.load_state_dict_from_url", offline
    )
    with pytest.raises(WeightsUnavailable, match="no network"):
        FeatureNet(CANONICAL, CPU)


def test_canonical_net_takes_pictures_of_any_size(monkeypatch, chance):
    """With untrained weights: this checks the call, and says nothing of the published ones."""
    module = "torch_fidelity.feature_extractor_inceptionv3"
    monkeypatch.setattr(f"{module}.load_state_dict_from_url", lambda *_, **__: None)
    monkeypatch.setattr(f"{module}.FeatureExtractorInceptionV3.load_state_dict", lambda *_: None)
    features = FeatureNet(CANONICAL, CPU)([chance.integers(0, 256, (30, 50, 3), np.uint8)])
    assert features.shape == (1, 2048)


@pytest.mark.parametrize("name", ["resnet18", "timm/resnet19"])
def test_unknown_feature_nets_are_refused(name):
    with pytest.raises(GanfuseError, match=f"--features {name}"):
        FeatureNet(name, CPU)
