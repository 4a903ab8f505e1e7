"""The loop where it runs ahead of the device and records on a side stream."""

import signal
from dataclasses import replace

import numpy as np
import pytest
import torch

import ganfuse
from ganfuse import GanfuseError
from ganfuse.engine.pix2pix.recipes import tiny
from ganfuse.engine.pix2pix.task import build_task
from ganfuse.engine.step import Stepper
from tests.run.helpers import checkpoints, metrics, state, train
from tests.run.test_ranks import torchrun

pytestmark = [pytest.mark.gpu, pytest.mark.timeout(240)]
OPTIONS = {"steps": 12, "batch_size": 4, "ema": 0.9, "log_every": 4, "validate_every": 4}
OPTIONS |= {"precision": "fp32", "device": "cuda", "compile": False}


def losses(run):
    return torch.tensor([[row["d"], row["g"], row["l1"]] for row in metrics(run) if "l1" in row])


@pytest.fixture(scope="module")
def alone(data, tmp_path_factory):
    return train(data, tmp_path_factory.mktemp("alone"), **OPTIONS).folder


def test_one_nccl_rank_runs_through_the_captured_step(data, run, alone):
    output = torchrun(1, data, run, OPTIONS)
    assert "backend nccl" in output
    torch.testing.assert_close(losses(run), losses(alone), rtol=0.01, atol=0)


def test_a_run_moves_between_gpu_and_cpu(data, run, alone, at_step, said):
    for device, step in (("cuda", 1), ("cpu", 7)):
        at_step(step, lambda _: signal.raise_signal(signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            train(data, run, **OPTIONS | {"device": device})
    assert train(data, run, **OPTIONS).step == 12
    assert said.text.count("resuming at step") == 2
    torch.testing.assert_close(losses(run), losses(alone), rtol=0.01, atol=0)


def test_a_checkpoint_holds_its_own_step_though_training_runs_on(data, tmp_path):
    options = OPTIONS | {"decay": 0.0, "checkpoint_every": 8}
    passing = train(data, tmp_path / "passing", **options).folder
    ending = train(data, tmp_path / "ending", **options | {"steps": 8}).folder
    later = state(passing)
    checkpoints(passing)[-1].unlink()

    def distance(one, other):
        return sum((one[name].double() - other[name]).abs().sum() for name in one)

    assert distance(state(passing), state(ending)) < 0.2 * distance(later, state(ending))
    assert all(x.isfinite().all() for x in ganfuse.load_model(passing).generator.parameters())


def test_running_out_of_gpu_memory_names_the_options(data, run, at_step):
    at_step(2, lambda _: torch.empty(2**42, dtype=torch.uint8, device="cuda"))
    with pytest.raises(GanfuseError, match=r"out of memory\. Lower --batch-size"):
        train(data, run, **OPTIONS)


@pytest.mark.parametrize("task", ["labels", "colorize", "inpaint"])
def test_each_kind_of_batch_survives_the_pass_that_only_compiles(task):
    images = np.random.default_rng(0).integers(3, size=(4, 32, 32, 3), dtype=np.uint8) * 100
    options = {"target_kind": "labels"} if task == "labels" else {"task": task}
    settings = replace(tiny(), smooth_layers=2, **options)
    data = (images, images[..., :1]) if task == "labels" else images
    stepper = Stepper(
        build_task(data, settings, torch.device("cuda")), settings, "cuda", force="^triton"
    )
    with stepper.runtime.active():
        # Freed blocks like these are what the pass then finds in its results.
        junk = [torch.full((2**power,), 1e9, device="cuda") for power in range(7, 19)]
    del junk
    stepper.start()
    assert stepper.run(0, 2).isfinite().all()
    stepper.close()
