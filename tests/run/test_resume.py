import errno
import json
import os
import resource
import shutil
import signal

import pytest
import torch
from safetensors.torch import load_file

import ganfuse
from ganfuse import GanfuseError
from ganfuse.engine.run import training
from ganfuse.engine.run.folder import RunFolder
from tests.run.helpers import (
    arguments,
    checkpoints,
    digests,
    make_pairs,
    metrics,
    outcome,
    start,
    state,
    train,
    wait_for,
)

OPTIONS = {"steps": 12, "ema": 0.9, "log_every": 4, "validate_every": 6, "checkpoint_every": 3}


@pytest.fixture(scope="module")
def whole(data, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GANFUSE_CACHE", str(tmp_path_factory.mktemp("cache")))
        return train(data, tmp_path_factory.mktemp("whole"), **OPTIONS).folder


@pytest.fixture
def stopped(data, run, at_step):
    """The same run as `whole`, stopped by Ctrl-C between two log lines."""
    at_step(7, lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        train(data, run, **OPTIONS)
    return run


def test_twenty_kills_change_no_byte(data, tmp_path):
    options = OPTIONS | {"steps": 120, "log_every": 2, "validate_every": 10, "norm": "batch"}
    killed = tmp_path / "killed"
    killer = start("-m", "tests.run.killer", data, killed, json.dumps(options), 20)
    output = killer.communicate()[0]
    assert killer.returncode == 0, output
    steps = [int(line) for line in output.splitlines() if line.isdecimal()]
    assert len(steps) == 20 and len(set(steps)) >= 8

    train(data, killed, **options)
    assert outcome(killed) == outcome(train(data, tmp_path / "whole", **options).folder)
    assert [path.name for path in killed.glob(".*") if path.name != ".lock"] == []


def test_ctrl_c_saves_and_the_run_resumes_exactly(data, whole, stopped, said):
    assert checkpoints(stopped)[-1].name == "checkpoint-0000000007.safetensors"
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    ganfuse.load_model(stopped)
    train(data, stopped, **OPTIONS)
    assert "resuming at step 7" in said.messages
    assert outcome(stopped) == outcome(whole)


def test_sigterm_saves_with_nobody_reading_and_a_second_process_is_refused(data, run):
    process = start("-m", "ganfuse", *arguments(data, run, steps=10**6, log_every=1))
    wait_for((run / "metrics.jsonl").exists, process)
    with pytest.raises(GanfuseError, match="in use by another"):
        train(data, run, steps=10**6)
    process.stdout.close()
    process.terminate()
    assert process.wait() == -signal.SIGTERM
    assert checkpoints(run) == [RunFolder(run).checkpoint_path(metrics(run)[-1]["step"])]


def test_a_closing_terminal_saves_unless_it_is_ignored(data, run, at_step):
    before = signal.getsignal(signal.SIGHUP)
    try:
        for handler, step, reached in ((lambda *_: None, 2, 2), (signal.SIG_IGN, 3, 5)):
            signal.signal(signal.SIGHUP, handler)
            at_step(step, lambda _: signal.raise_signal(signal.SIGHUP))
            assert train(data, run, steps=5).step == reached
    finally:
        signal.signal(signal.SIGHUP, before)


def test_running_ahead_as_on_a_gpu_gives_the_same_run(data, whole, run, at_step, monkeypatch):
    monkeypatch.setattr(training, "OVERLAPPING", ("cpu",))
    at_step(4, lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        train(data, run, **OPTIONS)
    train(data, run, **OPTIONS)
    for ours, theirs in zip(checkpoints(run), checkpoints(whole), strict=True):
        torch.testing.assert_close(load_file(ours), load_file(theirs), rtol=0, atol=0)
    assert metrics(run) == [pytest.approx(row, rel=1e-5) for row in metrics(whole)]
    assert digests(run, ["model.safetensors"]) == digests(whole, ["model.safetensors"])


def test_a_finished_run_says_so_and_is_untouched(data, whole, said):
    before = digests(whole)
    for steps in (12, 5):
        result = train(data, whole, **OPTIONS | {"steps": steps})
        assert (result.step, result.training_seconds) == (12, 0)
    assert said.text.count("already finished") == 2
    assert digests(whole) == before


def test_more_epochs_extend_a_run_at_the_longer_schedules_rate(data, tmp_path):
    def rates(run):
        return {row["step"]: row["lr"] for row in metrics(run) if "lr" in row}

    extended, straight = tmp_path / "extended", tmp_path / "straight"
    train(data, extended, epochs=2, log_every=1)
    train(data, extended, epochs=6, log_every=1)
    train(data, straight, epochs=6, log_every=1)
    assert list(rates(extended)) == list(range(1, 22))
    assert rates(extended)[7] < rates(extended)[8] == 2e-4
    assert all(rates(extended)[step] == rates(straight)[step] for step in range(8, 22))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lr": 1e-3}, "its lr is 0.0002, not 0.001"),
        ({"width": 8, "flip": False}, "flip is true, not false; its width is 4, not 8"),
        ({"ema": None}, "its ema is 0.9, not 0.0"),
    ],
)
def test_other_settings_are_refused(data, whole, change, message):
    before = digests(whole)
    with pytest.raises(GanfuseError, match=message):
        train(data, whole, **OPTIONS | {"steps": 20} | change)
    assert digests(whole) == before


def test_other_data_is_refused_and_moved_data_is_not(data, whole, stopped, tmp_path):
    before = digests(stopped)
    with pytest.raises(GanfuseError, match="different data"):
        train(make_pairs(tmp_path / "other", seed=1), stopped, **OPTIONS)
    assert digests(stopped) == before
    moved = shutil.copytree(data, tmp_path / "moved", copy_function=shutil.copy)
    train(moved, stopped, **OPTIONS)
    assert outcome(stopped) == outcome(whole)


def test_a_runs_config_carries_it_on(data, whole, stopped):
    intervals = {name: steps for name, steps in OPTIONS.items() if name.endswith("_every")}
    config = stopped / "config.toml"
    ganfuse.train("pix2pix", data, stopped, config=config, device="cpu", **intervals)
    assert outcome(stopped) == outcome(whole)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-99] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "flipped bit": flip_a_bit,
    "cut short": lambda path: os.truncate(path, path.stat().st_size // 2),
    "empty": lambda path: path.write_bytes(b""),
    "other step": lambda path: path.write_bytes(
        path.read_bytes().replace(b'step\\": 7', b'step\\": 8')
    ),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(data, whole, stopped, said, damage):
    DAMAGE[damage](checkpoints(stopped)[-1])
    train(data, stopped, **OPTIONS)
    assert "0000000007.safetensors is damaged" in said.text
    assert "resuming at step 6" in said.messages
    assert outcome(stopped) == outcome(whole)


@pytest.mark.parametrize("damage", [flip_a_bit, os.unlink])
def test_without_a_whole_checkpoint_the_model_is_kept(data, stopped, damage):
    for path in checkpoints(stopped):
        damage(path)
    before = digests(stopped)
    with pytest.raises(GanfuseError, match=r"cannot be resumed.*--init"):
        train(data, stopped, **OPTIONS)
    assert digests(stopped) == before


def test_a_full_disk_keeps_the_last_checkpoint(data, whole, stopped, at_step, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = digests(stopped, [path.name for path in stopped.glob("*.safetensors")])
    with monkeypatch.context() as patch, pytest.raises(GanfuseError, match="the disk is full"):
        at_step(8, lambda _: patch.setattr(os, "fsync", full))
        train(data, stopped, **OPTIONS)
    assert digests(stopped, list(before)) == before
    assert not list(stopped.glob(".partial-*"))
    train(data, stopped, **OPTIONS)
    assert outcome(stopped) == outcome(whole)


def test_a_write_that_the_system_cuts_short_is_named(data, stopped):
    good = checkpoints(stopped)
    command = start("-m", "ganfuse", *arguments(data, stopped, steps=12, set="ema=0.9"))
    size = good[-1].stat().st_size - 1000
    resource.prlimit(command.pid, resource.RLIMIT_FSIZE, (size, size))
    output = command.communicate()[0]
    assert command.returncode == 1
    assert "error: cannot write" in output and "Traceback" not in output
    assert checkpoints(stopped) == good


@pytest.mark.parametrize(("step", "message"), [(4, "loss is not finite"), (6, "weights or their")])
@pytest.mark.parametrize("overlapping", [(), ("cpu",)])
def test_nothing_that_is_not_finite_reaches_a_file(
    data, run, at_step, monkeypatch, step, message, overlapping
):
    monkeypatch.setattr(training, "OVERLAPPING", overlapping)

    def spoil(stepper):
        live = stepper.state().items()
        nan = {k: v * torch.nan if v.is_floating_point() else v.clone() for k, v in live}
        stepper.load(nan)

    at_step(step, spoil)
    with pytest.raises(GanfuseError, match=message):
        train(data, run, **OPTIONS)
    assert [path.name for path in checkpoints(run)] == ["checkpoint-0000000003.safetensors"]
    tensors = state(run) | ganfuse.load_model(run).generator.state_dict()
    assert all(tensor.isfinite().all() for tensor in tensors.values())


def test_running_out_of_memory_names_options_that_then_work(data, run, at_step):
    at_step(2, lambda _: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(
        GanfuseError, match=r"out of memory\. Lower --batch-size, --size or --width"
    ):
        train(data, run, steps=4, batch_size=4, log_every=1)
    train(data, run, steps=2, batch_size=1, log_every=1)
    assert [row["epoch"] for row in metrics(run) if "epoch" in row] == [1 / 7, 2 / 7]


def test_a_folder_of_other_files_is_not_overwritten(data, run):
    run.mkdir()
    (run / "model.safetensors").write_text("precious")
    with pytest.raises(GanfuseError, match=r"would overwrite its model\.safetensors"):
        train(data, run)
    assert (run / "model.safetensors").read_text() == "precious"


def test_init_starts_from_a_generator_alone(data, whole, run, tmp_path):
    model = shutil.copy(whole / "model.safetensors", tmp_path)
    start_from = ganfuse.load_model(model).generator.state_dict()
    options = {"init": model, "lr": 1e-9, "width": None, "size": None, "seed": 5}
    with pytest.raises(GanfuseError, match="the --init model has width 4, not 8"):
        train(data, run, **options | {"width": 8})
    train(data, run, steps=1, **options)
    tuned = ganfuse.load_model(run).generator.state_dict()
    torch.testing.assert_close(tuned, start_from, rtol=0, atol=1e-7)
    assert ganfuse.read_card(run)["size"] == [16, 16]

    with pytest.raises(GanfuseError, match="did not start from this --init"):
        train(data, run, steps=2, **options | {"init": run})
    os.unlink(model)
    assert train(data, run, steps=2, **options).step == 2
