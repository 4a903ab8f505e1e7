"""`eval`, `study make` and validation, on a model that was really trained."""

import csv
import json
import shutil
import urllib.error

import cv2
import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import ganfuse
from ganfuse.cli import build_app
from ganfuse.engine.data import threads
from ganfuse.engine.data.sides import Side
from ganfuse.engine.images import write_image
from ganfuse.engine.metrics.realism import Realism
from ganfuse.engine.pix2pix.card import make_card
from ganfuse.engine.pix2pix.evaluation import Model, evaluate
from ganfuse.engine.report.embed import extract
from ganfuse.errors import GanfuseError
from ganfuse.export.models import open_model

PALETTE = ((0, 0, 200), (0, 200, 0), (200, 0, 0))


def scene(seed):
    """A label map, and a noisy photo of it whose brightest channel gives the class."""
    chance = np.random.default_rng(seed)
    labels = np.uint8(PALETTE)[chance.integers(0, 3, (4, 4))].repeat(8, 0).repeat(8, 1)
    return labels, labels // 2 + chance.integers(0, 90, labels.shape, np.uint8)


def write(folder, seeds):
    folder.mkdir(parents=True)
    for seed in seeds:
        cv2.imwrite(str(folder / f"={seed}.png"), np.hstack(scene(seed)[::-1])[..., ::-1])


def train(data, out, **settings):
    ganfuse.train("pix2pix", data, out, recipe="tiny", input_side="right", steps=6, **settings)
    return out


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    write(folder / "train", range(100, 130))
    write(folder / "val", range(20))
    return folder


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    return train(data, tmp_path_factory.mktemp("runs") / "run", validate_every=2)


def score(model, data, **options):
    return ganfuse.evaluate(model, data, **{"features": "none"} | options)


def cli(*arguments):
    result = CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0
    return result.stdout


def test_the_command_scores_what_the_model_draws_and_lists_the_worst_first(run, data, tmp_path):
    last, table = run / "last.safetensors", tmp_path / "scores.csv"
    result = json.loads(
        cli("eval", last, data, "--json", "--features", "none", "--per-image", table)
    )
    labels, photos = map(np.stack, zip(*map(scene, range(20)), strict=True))
    outputs = open_model(last).run(image=labels.transpose(0, 3, 1, 2))
    errors = outputs.round().transpose(0, 2, 3, 1) - photos
    maes = np.abs(errors).mean((1, 2, 3))
    assert (result["split"], result["count"], result["left_out"]) == ("val", 20, 0)
    assert result["mae"] == pytest.approx(maes.mean(), abs=1e-3)
    assert result["psnr"] == pytest.approx(
        np.mean(10 * np.log10(255**2 / (errors**2).mean((1, 2, 3)))), abs=1e-3
    )
    rows = list(csv.DictReader(table.read_text().splitlines()))
    assert [row["name"] for row in rows] == [f"val/={seed}" for seed in np.argsort(-maes)]
    printed = dict(
        line.split()[:2]
        for line in cli("eval", last, data, "--features", "none").splitlines()
        if " " in line.strip()
    )
    assert float(printed["mae"]) == pytest.approx(result["mae"], rel=1e-3)


def test_no_score_is_given_on_the_images_that_chose_the_model(run, data, tmp_path):
    result = score(run, data)
    assert (result["count"], result["left_out"]) == (10, 10)
    assert "chose this model" in result["notes"][0]
    # The scores that the run logged come from the same, other half.
    step = ganfuse.read_card(run)["training"]["step"]
    logged = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    (watched,) = [row["val_mae"] for row in logged if row["step"] == step and "val_mae" in row]
    assert watched == pytest.approx(result["mae"], abs=0.05)

    scored = {row["name"] for row in result["images"]}
    choosers = [path for path in (data / "val").iterdir() if f"val/{path.stem}" not in scored]
    for number, path in enumerate(choosers):
        cv2.imwrite(str(tmp_path / f"renamed {number}.bmp"), cv2.imread(str(path)))
    with pytest.raises(GanfuseError, match="All of these pairs chose this model"):
        score(run, tmp_path)


def test_which_pairs_are_scored(run, data, tmp_path):
    last = run / "last.safetensors"
    whole = score(last, data / "val")
    assert (whole["split"], whole["count"], whole["notes"]) == ("all", 20, [])
    assert "trained on these pairs" in score(last, data / "train")["notes"][0]
    assert "trained on these pairs" in score(last, data, split="train")["notes"][0]
    with pytest.raises(GanfuseError, match="--split test: the data has only"):
        score(last, data, split="test")
    shutil.copytree(data, tmp_path / "more")
    write(tmp_path / "more" / "test", range(50, 53))
    tested = score(run, tmp_path / "more")
    assert (tested["split"], tested["count"], tested["left_out"]) == ("test", 3, 0)


def test_a_flat_training_folder_is_scored_on_what_was_held_out_even_after_it_grew(tmp_path):
    write(tmp_path / "flat", range(30))
    run = train(tmp_path / "flat", tmp_path / "run")
    before = score(run, tmp_path / "flat")
    assert (before["split"], before["count"], before["notes"]) == ("val", 3, [])
    write(tmp_path / "flat" / "later", range(30, 70))
    assert score(run, tmp_path / "flat") == before


def test_a_training_folder_is_recognised_when_its_subfolders_repeat_names(tmp_path):
    for seed in range(30):
        write_image(tmp_path / "clips" / f"{seed // 5}" / f"{seed % 5}.png", np.hstack(scene(seed)))
    run = train(tmp_path / "clips", tmp_path / "run")
    scored = sorted(row["name"] for row in score(run, tmp_path / "clips")["images"])
    assert len(scored) == 3 and scored == (run / "held-out.txt").read_text().split()


def test_fid_names_its_net_or_says_why_it_is_missing(run, data, monkeypatch):
    def offline(*_, **__):
        raise urllib.error.URLError("no network")

    inception = "torch_fidelity.feature_extractor_inceptionv3"
    monkeypatch.setattr(f"{inception}.load_state_dict_from_url", offline)
    result = ganfuse.evaluate(run, data)
    assert "fid" not in result and result["mae"] > 0
    assert "inception-v3-fid could not be downloaded" in result["notes"][-1]

    result = score(run, data, features="timm/resnet18.a1_in1k")
    if "fid" not in result:
        pytest.skip("timm/resnet18.a1_in1k cannot be downloaded")
    assert (result["features"], result["samples"]) == ("timm/resnet18.a1_in1k", 10)
    assert result["fid"] > 1 and result["kid"] > 0


def test_the_fcn_score_of_a_model_that_is_wrong_on_a_quarter():
    labels = Side(kind="labels", palette=PALETTE)
    segmenter = Model(make_card({}, Side(), labels), lambda x: np.uint8(PALETTE)[2 - x.argmax(2)])

    def draw(image):
        return np.vstack([np.roll(image[:8], 1, 2), image[8:]])

    pairs = tuple(zip(*map(scene, range(4)), strict=True))
    model = Model(make_card({}, labels, Side()), draw)
    result = evaluate(model, pairs, features="none", segmenter=segmenter)
    assert result["fcn"]["pixel_accuracy"] == 0.75
    assert set(result["fcn_on_real"].values()) == {1}
    assert evaluate(segmenter, pairs[::-1])["mean_iou"] == 1
    with pytest.raises(GanfuseError, match="whose targets are label maps"):
        evaluate(model, pairs, features="none", segmenter=model)


def test_a_resizing_model_can_be_scored_at_its_own_scale():
    sizes = []

    def copy(image):
        sizes.append(image.shape[:2])
        return image

    model = Model(make_card({}, Side(), Side(), (16, 12), resize=True), copy)
    # Stripes one pixel wide average to the input's grey.
    pairs = [np.full((64, 48, 3), 100, np.uint8)], [np.tile(np.uint8([[60], [140]]), (64, 24, 3))]
    assert evaluate(model, pairs, features="none")["mae"] == 40
    assert evaluate(model, pairs, features="none", model_scale=True)["mae"] < 1
    assert sizes == [(64, 48), (16, 12)]


def test_large_images_are_not_scored_many_at_once(monkeypatch):
    monkeypatch.setattr(threads, "MOST_BYTES", 1000)
    events = []
    monkeypatch.setattr(Realism, "add", lambda *_: events.append("scored"))
    model = Model(make_card({}, Side(), Side()), lambda x: events.append("drawn") or x)
    evaluate(model, tuple(zip(*map(scene, range(5)), strict=True)), features="none")
    assert events == ["drawn", "scored"] * 5


def test_deep_many_band_data_is_scored_in_its_units_and_shown_in_the_report(tmp_path):
    chance = np.random.default_rng(0)
    inputs = list(chance.integers(0, 4096, (24, 40, 36, 6), np.uint16))
    targets = [image[..., :5] // 2 + 1000 for image in inputs]
    data = {"train": (inputs[:4], targets[:4]), "val": (inputs[4:], targets[4:])}
    ganfuse.train("pix2pix", data, tmp_path / "run", recipe="tiny", steps=2)
    result = score(tmp_path / "run", data)
    assert 400 < result["mae"] < 800 and 6 < result["psnr"] < 14
    assert "lab_intersection" not in result
    (frame,) = extract((tmp_path / "run" / "report.html").read_text(encoding="utf-8"))["frames"]
    assert frame["scores"]["mae"] == pytest.approx(result["mae"], rel=0.05)
    assert len({key for row in frame["rows"] for key in row}) == 18


def test_the_table_of_scores_replaces_no_other_file(run, data, tmp_path):
    (tmp_path / "train.tsv").write_text("a.jpg\tsky\n")
    with pytest.raises(GanfuseError, match="is no table of scores"):
        score(run, data, per_image=tmp_path / "train.tsv")
    (tmp_path / "folder.csv").mkdir()
    with pytest.raises(GanfuseError, match=r"cannot write .*folder\.csv"):
        score(run, data, per_image=tmp_path / "folder.csv")
    for _ in range(2):
        score(run, data / "val", per_image=tmp_path / "scores.tsv")
    assert (tmp_path / "scores.tsv").read_text().splitlines()[1].startswith("1\t'=")


def test_a_study_from_the_command_line(run, data, tmp_path):
    cli("study", "make", run, data, "--out", tmp_path / "s.html", "--trials", 4, "--practice", 1)
    key = json.loads((tmp_path / "s.key.json").read_text())
    shown = {trial[role] for trial in key["trials"] for role in ("generated", "real")}
    assert len(shown) == 8 and shown <= {row["name"] for row in score(run, data)["images"]}
    picked = [1 - trial["fake"] for trial in key["trials"]]
    answers = {"format": 1, "study": key["study"], "participant": "a", "picked": picked}
    (tmp_path / "a.json").write_text(json.dumps(answers))
    printed = cli("study", "score", tmp_path / "s.key.json", tmp_path, "--json")
    assert json.loads(printed)["fooling_rate"] == 1
    with pytest.raises(GanfuseError, match="was trained on these pairs"):
        ganfuse.make_study(run, data / "train", tmp_path / "t.html")


class Copy(torch.nn.Module):
    """Stands in for a generator: its input plus noise of some strength."""

    def __init__(self, noise):
        super().__init__()
        self.noise = noise

    def forward(self, x, keys=None):
        chance = torch.Generator().manual_seed(0)
        return x + self.noise * (2 * torch.rand(x.shape, generator=chance) - 1)


@pytest.mark.parametrize(("loss", "winner"), [("l1+cgan", "grainy"), ("l1", "smooth")])
def test_the_criterion_prefers_the_right_grain_unless_the_loss_asks_for_accuracy(loss, winner):
    from ganfuse.engine.pix2pix.settings import Pix2PixSettings
    from ganfuse.engine.pix2pix.task import build_task

    chance = np.random.default_rng(0)
    inputs = chance.integers(60, 190, (20, 2, 2, 3), np.uint8).repeat(16, 1).repeat(16, 2)
    targets = (inputs + chance.integers(-40, 41, inputs.shape)).astype(np.uint8)
    data = {"train": (inputs[:2], targets[:2]), "val": (inputs[2:], targets[2:])}
    settings = Pix2PixSettings(size=(32, 32), width=4, loss=loss, input_kind="image")
    validate = build_task(data, settings, torch.device("cpu")).validate
    state = torch.get_rng_state()
    results = {"smooth": validate(Copy(0)), "grainy": validate(Copy(40 / 127.5))}
    assert torch.equal(state, torch.get_rng_state())
    assert results["smooth"].scores["mae"] == pytest.approx(20.25, abs=0.3)
    assert results["smooth"].scores["mae"] < results["grainy"].scores["mae"]
    assert min(results, key=lambda name: results[name].criterion) == winner
