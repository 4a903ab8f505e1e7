import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from typer.testing import CliRunner

import ganfuse
from ganfuse.cli import build_app
from ganfuse.engine.images import read_image, write_image
from ganfuse.engine.tags.deployed import deployable
from ganfuse.engine.tags.extractors import Extractor
from ganfuse.engine.tags.features import Features
from ganfuse.engine.tags.task import build_generator
from ganfuse.errors import GanfuseError
from tests.tags.conftest import COLOURS, GROUNDS, scenes, write_table


def train(data, run, **settings):
    return ganfuse.train("tags", data, run, **{"recipe": "tiny"} | settings)


def accuracy(model, **options):
    photos, true = scenes(18, seed=2)
    given = ganfuse.tag(model, photos, top=2, **options)
    return np.mean([set(g.tags) == set(tags) for g, tags in zip(given, true, strict=True)])


def test_it_learns_and_reports_true_beside_generated_tags(tagger):
    assert accuracy(tagger) == 1
    page = (tagger / "report.html").read_text()
    assert "true: " in page and "generated: " in page


def test_the_adversarial_game_alone_learns(tag_table, tmp_path):
    options = {"word_weight": 0, "steps": 700, "batch_size": 64, "width": 64, "lr": 2e-3}
    run = train(tag_table, tmp_path, draws=100, ema=0.98, device="cpu", **options).folder
    photos, true = scenes(18, seed=2)
    firsts = [found.tags[0] for found in ganfuse.tag(run, photos)]
    assert np.mean([tag in tags for tag, tags in zip(firsts, true, strict=True)]) > 0.85


@pytest.mark.gpu
@pytest.mark.parametrize("nets", ["joint", "paper"])
def test_it_learns_on_a_gpu(tag_table, tmp_path, nets):
    run = train(tag_table, tmp_path, steps=500, nets=nets, lr=2e-3, draws=50, device="cuda").folder
    photos, true = scenes(18, seed=2)
    firsts = [found.tags[0] for found in ganfuse.tag(run, photos, device="cuda")]
    assert np.mean([tag in tags for tag, tags in zip(firsts, true, strict=True)]) > 0.85


def test_the_command_prints_a_path_and_tags_for_each_photo(tagger, tmp_path):
    photos, _ = scenes(2)
    write_image(tmp_path / "[b]one.png", photos[0])
    write_image(tmp_path / "more" / "two\tx.png", photos[1].astype(np.uint16) * 257)
    arguments = ["tag", tagger, tmp_path / "[b]one.png", tmp_path / "more", "--top", 2]
    lines = CliRunner().invoke(build_app(), list(map(str, arguments))).stdout.splitlines()
    assert [(path, set(tags)) for path, *tags in (line.split("\t") for line in lines)] == [
        (f"{tmp_path}/[b]one.png", {"red", "snow"}),
        (f"{tmp_path}/more/two\\tx.png", {"green", "snow"}),
    ]


def test_bad_photos_stop_no_others_and_are_all_named(tagger, tmp_path):
    write_table(tmp_path, "train", 9)
    for name in ("train1", "train6"):
        (tmp_path / "images" / f"{name}.png").write_text(name)
    found, named = {}, r"(?s)2 problems.*train1\.png.*train6\.png"
    with pytest.raises(GanfuseError, match=named):
        for path, tags in ganfuse.tag_each(tagger, tmp_path / "images", top=2):
            found[int(path.stem[-1])] = set(tags)
    assert found == {at: set(tags) for at, tags in enumerate(scenes(9)[1]) if at not in (1, 6)}
    with pytest.raises(GanfuseError, match=named):
        train(tmp_path, tmp_path / "run")


def test_tags_do_not_depend_on_the_batch(tagger):
    photos, _ = scenes(7)
    assert ganfuse.tag(tagger, photos)[5] == ganfuse.tag(tagger, photos[5])[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"images": "absent.jpg"}, "does not exist"),
        ({"images": __file__}, "not a PNG"),
        ({"features": np.zeros((2, 5))}, "batch×48"),
        ({"features": np.full((2, 48), np.nan)}, "NaN"),
        ({"features": np.zeros((2, 48)), "top": 0}, "--top"),
        ({}, "either images or features"),
    ],
)
def test_a_mistake_in_tagging_gets_a_message(tagger, arguments, message):
    with pytest.raises(GanfuseError, match=message):
        ganfuse.tag(tagger, **arguments)


def test_eval_scores_the_test_table_beside_both_baselines(tagger, tag_table):
    result = json.loads(json.dumps(ganfuse.evaluate(tagger, tag_table)))
    assert (result["split"], result["photos"], result["words"]) == ("test", 18, 6)
    assert result["recall"] == result["nearest_neighbours"]["recall"] == 100
    # Five of the six words go to every photo, and each is right on a third of them.
    assert result["most_frequent"]["recall"] == pytest.approx(500 / 6)
    assert result["most_frequent"]["precision"] == pytest.approx(500 / 18)
    arrays = ganfuse.evaluate(tagger, scenes(18, seed=1))
    assert arrays["f1"] == result["f1"] and "most_frequent" not in arrays


def test_eval_scores_the_photos_that_were_held_out_even_after_the_table_changed(tmp_path):
    write_table(tmp_path, "train", 30)
    run = train(tmp_path, tmp_path / "run").folder
    write_table(tmp_path, "train", 70)
    scored = sorted(row["name"] for row in ganfuse.evaluate(run, tmp_path)["images"])
    assert len(scored) == 3 and scored == (run / "held-out.txt").read_text().split()


@pytest.mark.parametrize("noise", [False, True])
def test_an_export_tags_as_the_model_does(tagger, tmp_path, noise):
    precision = "fp16" if noise else "fp32"
    ganfuse.export_onnx(tagger, tmp_path / "tagger.onnx", noise=noise, precision=precision)
    assert accuracy(tmp_path / "tagger.onnx") == 1
    features = Features("thumbnail").cached(scenes(5)[0])
    seed = {"seed": np.array([0])} if noise else {}
    found = ganfuse.open_model(tmp_path / "tagger.onnx").run(features=features, **seed)
    expected = ganfuse.open_model(tagger).run(features=features)
    np.testing.assert_allclose(found, expected, atol=1e-2 if noise else 1e-5)


def test_another_seed_gives_other_samples(tagger):
    stored = ganfuse.load_model(tagger)
    module = deployable(stored.card, stored.generator, noise=True).module
    first, second = (module(torch.zeros(1, 48), torch.tensor([seed])) for seed in (0, 1))
    assert not torch.allclose(first, second)


def test_a_run_resumes_exactly_and_not_on_other_tags(tmp_path):
    write_table(tmp_path / "data", "train", 20)
    whole = train(tmp_path / "data", tmp_path / "whole", steps=8).model
    train(tmp_path / "data", tmp_path / "parts", steps=4)
    moved = shutil.move(tmp_path / "data", tmp_path / "moved")
    parts = train(moved, tmp_path / "parts", steps=8).model
    np.testing.assert_equal(load_file(parts), load_file(whole))
    table = tmp_path / "moved" / "train.tsv"
    table.write_text(table.read_text().replace("red", "pink"))
    with pytest.raises(GanfuseError, match="different data"):
        train(moved, tmp_path / "parts", steps=12)


def test_init_keeps_the_vocabulary_and_what_was_learned(tagger, tmp_path):
    run = train(scenes(6), tmp_path, init=tagger, width=8, lr=1e-6, draws=50, rarity=0).folder
    assert ganfuse.read_card(run)["words"] == ganfuse.read_card(tagger)["words"]
    assert accuracy(run) == 1


def test_it_trains_on_features_with_a_vector_file(tmp_path, caplog):
    words = [*COLOURS, *GROUNDS][:5]
    rows = (f"{w} {' '.join(map(str, 2 * row))}\n" for w, row in zip(words, np.eye(5), strict=True))
    (tmp_path / "glove.txt").write_text("".join(rows))
    features = np.random.default_rng(0).normal(size=(30, 7))
    run = train((features, scenes(30)[1]), tmp_path / "run", vectors=tmp_path / "glove.txt").folder
    assert "no vector and are left out: sand" in caplog.text
    stored = ganfuse.load_model(run)
    order = [words.index(word) for word in stored.card["words"]]
    np.testing.assert_allclose(stored.generator.words, np.eye(5)[order], atol=1e-6)
    assert [set(found.tags) for found in ganfuse.tag(run, features=features[:2])] == [
        set(words)
    ] * 2
    with pytest.raises(GanfuseError, match="learned from features"):
        ganfuse.tag(run, scenes(1)[0])


def test_mir_flickr_trains_as_it_unpacks(tmp_path):
    root = tmp_path / "data" / "mirflickr"
    for folder in ("meta/tags", "meta/tags_raw", "meta/exif", "doc"):
        (root / folder).mkdir(parents=True)
    for number, (photo, tags) in enumerate(zip(*scenes(24), strict=True), 1):
        write_image(root / f"im{number}.jpg", photo)
        lines = "".join(f"{tag}\r\n" for tag in tags) if number > 2 else ""
        (root / f"meta/tags/tags{number}.txt").write_bytes(lines.encode())
        (root / f"meta/tags_raw/tags{number}.txt").write_text("Raw Tag\n")
    lines = ganfuse.check("tags", root, tmp_path / "preview.png").lines
    assert "MIR Flickr: 20 photos to train on, 2 held out" in lines[0]
    assert any("2 photos have no tags" in line for line in lines)
    assert read_image(tmp_path / "preview.png").shape[2] == 3
    run = train(root.parent, tmp_path / "run").folder
    assert set(ganfuse.read_card(run)["words"]) == {*COLOURS, *GROUNDS}
    assert ganfuse.evaluate(run, root.parent)["photos"] == 2


def test_check_names_copies_and_every_bad_photo(tmp_path):
    write_table(tmp_path, "train", 4)
    write_table(tmp_path, "test", 1)
    lines = ganfuse.check("tags", tmp_path, tmp_path).lines
    assert any("copies" in line and "test0.png" in line for line in lines)
    for name in ("train1", "train3"):
        (tmp_path / "images" / f"{name}.png").write_bytes(b"")
    with pytest.raises(GanfuseError, match=r"(?s)train1\.png.*train3\.png"):
        ganfuse.check("tags", tmp_path, tmp_path)


def test_features_are_extracted_once_and_again_when_a_photo_changes(tmp_path, monkeypatch):
    paths = [tmp_path / f"{at}.png" for at in range(6)]
    photos, _ = scenes(7, seed=9)
    for path, photo in zip(paths, photos, strict=False):
        write_image(path, photo)
    seen, extract = [], Extractor.__call__
    monkeypatch.setattr(Extractor, "__call__", lambda s, x: seen.extend(x) or extract(s, x))
    first = Features("thumbnail").cached(paths)
    write_image(paths[2], photos[6])
    second = Features("thumbnail").cached(paths[::-1])[::-1]
    assert len(seen) == 7
    assert (first == second).all(1).tolist() == [True, True, False, True, True, True]


def test_features_need_no_cache(monkeypatch):
    photos, _ = scenes(3)
    expected = Features("thumbnail").cached(photos)
    monkeypatch.setenv("GANFUSE_CACHE", __file__)
    assert np.array_equal(Features("thumbnail").cached(photos), expected)


@pytest.mark.parametrize("change", [{"width": 10**9}, {"words": ["a\tb"] * 6}, {"extractor": "x"}])
def test_a_damaged_card_is_refused(tagger, change):
    with pytest.raises(GanfuseError, match="damaged"):
        build_generator(ganfuse.read_card(tagger) | change)
