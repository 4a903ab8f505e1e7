"""Real processes, joined by gloo on loopback."""

import json
import os
import signal
import socket
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from ganfuse import GanfuseError
from ganfuse.engine.run import launch
from tests.run.helpers import arguments, checkpoints, metrics, start, state, train, wait_for

# In float64 the order of a sum does not show. Seven pairs divide among no ranks and no batches.
EXACT = {"steps": 6, "batch_size": 4, "precision": "fp64", "ema": 0.9, "log_every": 2}
pytestmark = pytest.mark.timeout(300)


@pytest.fixture(scope="module")
def alone(data, tmp_path_factory):
    return train(data, tmp_path_factory.mktemp("alone"), **EXACT).folder


def torchrun(count, data, run, options):
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    words = [f"--nproc-per-node={count}", "-m", "tests.run.rank", data, run, json.dumps(options)]
    process = start(*launcher, *words)
    output = process.communicate()[0]
    assert process.returncode == 0, output
    return output


def machines(data, runs, options, last_env):
    """One process for each run folder, started as on separate machines, with no agent."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        job = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    processes = [
        start(
            *("-m", "tests.run.rank", data, run, json.dumps(options)),
            env=job
            | {"RANK": str(rank), "WORLD_SIZE": str(len(runs))}
            | (last_env if rank else {}),
        )
        for rank, run in enumerate(runs)
    ]
    return [(process.communicate()[0], process.returncode) for process in processes]


def assert_same_run(run, alone):
    torch.testing.assert_close(state(run), state(alone), rtol=1e-7, atol=1e-9)
    for ours, theirs in zip(metrics(run), metrics(alone), strict=True):
        assert ours == pytest.approx(theirs, rel=1e-4)


def test_three_ranks_under_torchrun_stay_equal_and_match_one_process(data, run, alone):
    output = torchrun(3, data, run, EXACT)
    assert output.count("finished:") == 1
    for rank in range(3):
        own = load_file(run.with_name(f"rank{rank}.safetensors"))
        torch.testing.assert_close(own, state(run), rtol=0, atol=0)
    assert_same_run(run, alone)


def test_a_run_moves_from_one_process_to_two_machines_and_back(data, run, alone, at_step):
    at_step(1, lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        train(data, run, **EXACT)

    elsewhere = run.with_name("no shared disk")
    options = EXACT | {"checkpoint_every": 1}
    (survivor, code), (_, killed) = machines(data, [run, elsewhere], options, {"DIE_AT": "4"})
    assert "resuming at step 1" in survivor
    assert "another rank failed or died" in survivor
    assert (code, killed) == (1, -signal.SIGKILL)
    assert not elsewhere.exists()
    assert checkpoints(run)[-1].name == "checkpoint-0000000004.safetensors"

    train(data, run, **EXACT)
    assert_same_run(run, alone)


def test_gpus_starts_the_ranks_and_returns_the_result(data, run, alone):
    result = train(data, run, gpus=2, **EXACT)
    assert (result.folder, result.step) == (run, 6)
    assert_same_run(run, alone)


def workers(launcher):
    tasks = Path(f"/proc/{launcher.pid}/task").iterdir()
    return [int(pid) for task in tasks for pid in (task / "children").read_text().split()]


def test_gpus_widens_the_batch_saves_on_ctrl_c_and_names_a_dead_rank(data, run, said):
    options = {"recipe": "paper", "set": "field=16", "steps": 10**6, "log_every": 1}
    command = ["-m", "ganfuse", *arguments(data, run, gpus=2, **options)]
    launcher = start(*command)
    wait_for((run / "speed.jsonl").exists, launcher)
    launcher.send_signal(signal.SIGINT)
    output = launcher.communicate()[0]
    step = metrics(run)[-1]["step"]
    assert "batch grows from 1 to 2, one for each rank, at a rate of 0.000283" in output
    assert f"saved at step {step}." in output and "Traceback" not in output
    assert launcher.returncode == 130

    size = (run / "metrics.jsonl").stat().st_size
    launcher = start(*command)
    wait_for(lambda: (run / "metrics.jsonl").stat().st_size > size, launcher)
    os.kill(max(workers(launcher)), signal.SIGKILL)
    output = launcher.communicate()[0]
    assert "error: rank 1 was killed by SIGKILL" in output and "Traceback" not in output
    assert launcher.returncode == 1

    train(data, run, recipe="paper", field=16, steps=step + 1)
    assert f"resuming at step {step}" in said.messages
    assert "batch_size = 2\n" in (run / "config.toml").read_text()


def test_more_gpus_than_there_are_is_refused(data, run):
    with pytest.raises(GanfuseError, match="--gpus 64 was asked for"):
        train(data, run, gpus=64, device="auto")
    assert not run.exists()


def test_the_ranks_get_whatever_arrays_one_process_takes(tmp_path):
    pixels = np.arange(12, dtype=np.uint8).reshape(2, 2, 3)
    data = [Image.fromarray(pixels)], np.array(["cat"], object), [{"sky"}], range(2)
    launch._send(tmp_path / "job.json", data)
    (image,), *rest = launch._receive(tmp_path / "job.json")
    assert np.array_equal(image, pixels) and rest == [["cat"], [["sky"]], [0, 1]]
