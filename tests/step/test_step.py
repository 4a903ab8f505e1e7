"""The step as a whole. On a GPU this is the captured step on the Triton kernels."""

import copy
from dataclasses import replace

import pytest
import torch

from bench.cases import Case, Setup, check_losses
from ganfuse.engine.inference import accelerate
from ganfuse.engine.step import Stepper
from ganfuse.kernels.choice import relative_error
from tests.kernels.harness import DEVICE

CASE = Case(batch=2, size=(32, 32), width=16, field=16, images=6)
# Triton's kernels add in a fixed order, which cuDNN's need not. A CPU takes torch's.
FORCE = "^triton"


def started(case=CASE, capture=True, **settings):
    setup = Setup(case, DEVICE, **{"steps": 20, **settings})
    return setup.engine(force=FORCE, capture=capture)


def snapshot(stepper):
    return {name: tensor.clone() for name, tensor in stepper.state().items()}


@pytest.mark.parametrize("precision", ["auto", "fp16"])
def test_starting_changes_nothing(precision):
    setup = Setup(replace(CASE, norm="batch"), DEVICE, steps=4000, ema=0.9, precision=precision)
    stepper = Stepper(setup.task(), setup.settings, DEVICE, force=FORCE)
    before, random = snapshot(stepper), torch.get_rng_state()
    stepper.start()
    torch.testing.assert_close(snapshot(stepper), before, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), random)


@pytest.mark.gpu
@pytest.mark.parametrize("settings", [{}, {"precision": "fp16"}, {"ema": 0.9}], ids=str)
def test_replay_equals_the_uncaptured_step(settings):
    captured, plain = started(decay=1.0, **settings), started(capture=False, decay=1.0, **settings)
    for step in range(0, 20, 5):
        assert torch.equal(captured.run(step, 5), plain.run(step, 5))
    torch.testing.assert_close(captured.state(), plain.state(), rtol=0, atol=0)


@pytest.mark.parametrize("precision", ["auto", "fp16"])
def test_it_follows_the_eager_step(precision):
    stepper = started(precision=precision)
    losses = torch.stack([stepper.run(step, 1) for step in range(2)])
    check_losses(losses, Setup(CASE, DEVICE).first_losses(), same_masks=True)


def test_each_step_has_fresh_dropout_and_data():
    def distinct_losses(stepper):
        return len({stepper.run(step, 1)[2].item() for step in range(4)})

    # With frozen weights, and one image that has no room for jitter, only dropout can vary.
    setup = Setup(replace(CASE, images=1), DEVICE, steps=20, lr=0.0)
    setup.images._jitter = lambda keys: [0 * keys] * 3
    assert distinct_losses(setup.engine(force=FORCE)) == 4

    for images, expected in ((setup.images, 1), (Setup(CASE, DEVICE).images, 4)):
        task = replace(setup.task(), source=images)
        for block in task.generator.stack:
            block.spec = replace(block.spec, dropout=0.0)
        stepper = Stepper(task, setup.settings, DEVICE, force=FORCE)
        stepper.start()
        assert distinct_losses(stepper) == expected


def test_each_step_has_its_own_rate():
    stepper = started(optimizer="sgd", beta1=0.0, lr=1e-3, decay=1.0)
    name = "stack.blocks.9.bias"
    for step in range(12):
        before = snapshot(stepper)[f"generator.master.{name}"]
        stepper.run(step, 1)
        state = stepper.state()
        rate = (before - state[f"generator.master.{name}"]) / state[f"generator.first.{name}"]
        assert rate.median().item() == pytest.approx(1e-3 * (1 - (10 * step + 1) / 201), rel=1e-2)


def test_an_overflow_in_float16_skips_the_update_and_lowers_the_scale():
    stepper = started(precision="fp16")
    stepper.state()["generator.loss_scale"].fill_(2.0**40)
    before = snapshot(stepper)
    stepper.run(0, 1)
    after = stepper.state()
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert {name for name in changed if name.startswith("generator")} == {"generator.loss_scale"}
    assert after["generator.loss_scale"] == 2.0**39
    assert "discriminator.master.blocks.0.weight" in changed


@pytest.mark.gpu
def test_without_compilation_the_step_is_still_captured():
    setup = Setup(CASE, DEVICE, steps=20)
    stepper = setup.engine(compile=False)
    losses = torch.stack([stepper.run(step, 1) for step in range(2)])
    check_losses(losses, setup.first_losses(), same_masks=True)
    assert {row["choice"] for row in stepper.layers()} == {"torch"}


@pytest.mark.gpu
def test_accelerated_inference_agrees_with_float64():
    generator = Setup(CASE, DEVICE).nets()[0].to(DEVICE).eval()
    fast, exact = accelerate(generator), copy.deepcopy(generator).double()
    fast.runtime.chooser.force = FORCE
    for keys in (None, torch.tensor([5], device=DEVICE), torch.tensor([6], device=DEVICE)):
        x = torch.rand(1, 3, 40, 64, device=DEVICE)
        assert relative_error(fast(x, keys), exact(x.double(), keys)) < 5e-3
