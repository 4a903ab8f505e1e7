import dataclasses
import os
import stat

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from typer.testing import CliRunner

import ganfuse
from ganfuse import GanfuseError
from ganfuse.cli import build_app
from ganfuse.engine.pix2pix import task as pix2pix
from ganfuse.engine.run import loop
from ganfuse.engine.task import Validation
from tests.run.helpers import arguments, checkpoints, make_pairs, metrics, train


@pytest.fixture
def validate_with(monkeypatch):
    def arrange(validate):
        def build(*args, **kwargs):
            return dataclasses.replace(plain(*args, **kwargs), validate=validate)

        plain = pix2pix.build_task
        monkeypatch.setattr(pix2pix, "build_task", build)

    return arrange


def test_the_command_fills_the_run_folder(tmp_path, run):
    data = make_pairs(tmp_path / "flat", train=20, val=0) / "train"
    words = arguments(data, run, steps=5, log_every=2, validate_every=3, set="ema=0.5")
    result = CliRunner().invoke(build_app(), [*words, "--no-flip", "--no-compile", "--layers"])
    assert result.exit_code == 0, result.exception
    assert "first step after" in result.stdout and "images/s" in result.stdout
    assert "weight gradient" in result.stdout
    assert {"model.safetensors", "report.html", "preview.png"} <= set(os.listdir(run))
    assert len((run / "held-out.txt").read_text().splitlines()) == 2
    assert {"flip = false", "ema = 0.5", "size = [16, 16]"} <= set(
        (run / "config.toml").read_text().splitlines()
    )
    assert [(row["step"], "l1" in row) for row in metrics(run)] == [
        (2, True),
        (3, False),
        (4, True),
        (5, True),
        (5, False),
    ]
    modes = {
        stat.S_IMODE((run / name).stat().st_mode) for name in ("model.safetensors", "run.json")
    }
    assert len(modes) == 1


def test_a_log_line_is_the_mean_since_the_one_before(data, tmp_path):
    each = metrics(train(data, tmp_path / "each", steps=4, log_every=1).folder)
    some = metrics(train(data, tmp_path / "some", steps=4, log_every=2).folder)
    assert some[1]["l1"] == (each[2]["l1"] + each[3]["l1"]) / 2


def test_tensorboard_shows_each_step_once_after_a_resume(data, run, at_step):
    at_step(5, lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        train(data, run, steps=6, log_every=1, checkpoint_every=3)
    train(data, run, steps=6, log_every=1)
    shown = EventAccumulator(str(run)).Reload().Scalars("l1")
    assert [event.step for event in shown] == [1, 2, 3, 4, 5, 6]
    logged = [row["l1"] for row in metrics(run) if "l1" in row]
    assert [event.value for event in shown] == pytest.approx(logged)


def test_the_best_model_and_the_last_are_both_kept(data, run, validate_with):
    criteria, seen = iter([3.0, 1.0, float("nan"), 2.0, 1.5]), []

    def validate(generator):
        seen.append({name: tensor.clone() for name, tensor in generator.state_dict().items()})
        return Validation({"score": (criterion := next(criteria))}, criterion)

    validate_with(validate)
    train(data, run, steps=4, validate_every=1)
    result = train(data, run, steps=5)
    assert (result.model_step, result.scores) == (2, {"score": 1.5})
    for model, weights in {run: seen[1], run / "last.safetensors": seen[4]}.items():
        stored = ganfuse.load_model(model).generator.state_dict()
        torch.testing.assert_close(stored, weights, rtol=0, atol=0)


def test_without_a_criterion_the_model_is_the_last(data, run, validate_with):
    validate_with(lambda _: Validation({"score": 1.0}))
    assert train(data, run, steps=3, validate_every=1).model_step == 3


def test_a_failing_validation_loses_no_steps(data, run, validate_with):
    validate_with(lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        train(data, run, steps=9, validate_every=2)
    assert ganfuse.read_card(run)["training"]["step"] == 3


def test_validation_and_checkpoints_change_nothing(data, tmp_path, monkeypatch):
    calm = train(data, tmp_path / "calm", steps=4, norm="batch").folder
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    busy = train(data, tmp_path / "busy", steps=4, norm="batch", validate_every=1).folder
    assert (len(checkpoints(calm)), len(checkpoints(busy))) == (1, 2)
    assert checkpoints(calm)[-1].read_bytes() == checkpoints(busy)[-1].read_bytes()


def test_only_the_seed_decides_a_run(data, tmp_path):
    models = []
    for number, seed in enumerate([1, 1, 2]):
        before = torch.manual_seed(number).get_state()
        models.append(train(data, tmp_path / str(number), steps=1, seed=seed).model.read_bytes())
        assert torch.equal(torch.get_rng_state(), before)
    assert models[0] == models[1] != models[2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "cuda:99"}, "cuda:99 was asked for"),
        ({"device": "gpu"}, "--device must be"),
        ({"loader": "fast"}, "--loader must be"),
        ({"checkpoint_every": 0}, "--checkpoint-every must be"),
        ({"gpus": 0}, "--gpus must be"),
        ({"init": "nowhere"}, "nowhere does not exist"),
        ({"epochs": 10**9}, "Lower --epochs"),
    ],
)
def test_a_mistake_leaves_no_folder(data, run, options, message):
    with pytest.raises(GanfuseError, match=message):
        train(data, run, **options)
    assert not run.exists()
