"""From equal weights, batches and dropout masks, the engine follows the plain step."""

from dataclasses import replace

import pytest
import torch

from bench.cases import Case, Setup, check_losses, share_dropout, tensors

SMALL = Case(size=(32, 32), width=4, images=6)
NORMS = ["image", "batch", "none"]
NETS = ["generator", "discriminator"]


def plain_step(setup, eager, step):
    """The batch is built in float32, as the engine's is, whatever the nets' dtype."""
    rows = torch.from_numpy(setup.images.plan(*setup.sampler.draw(step, 1))[0])
    dtype = next(eager.generator.parameters()).dtype
    share_dropout(eager.generator, setup.keys(step))
    return eager.learn(*(side.to(dtype).contiguous() for side in setup.images.batch(rows)))


def plain_in_float64(setup):
    eager = setup.eager()
    for name in NETS:
        if net := getattr(eager, name):
            net.double()
    return eager


def assert_follows(case, steps, rates=None, force=None, **settings):
    setup = Setup(case, "cpu", precision="fp64", steps=steps, **settings)
    stepper, eager = setup.engine(force=force), plain_in_float64(setup)
    for step in range(steps):
        for optimizer in eager.optimizers if rates else ():
            optimizer.param_groups[0]["lr"] = rates[step]
        expected = plain_step(setup, eager, step)
        torch.testing.assert_close(stepper.run(step, 1), expected, rtol=1e-8, atol=0)
    for name in NETS:
        if net := getattr(eager, name):
            # Twenty updates move a weight by up to 4e-3.
            torch.testing.assert_close(
                tensors(getattr(stepper.task, name)), tensors(net), rtol=0, atol=1e-9
            )
    stepper.close()
    return stepper


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("batch", [1, 4])
def test_every_parameter_after_20_steps_in_float64(batch, norm):
    assert_follows(replace(SMALL, batch=batch, norm=norm), 20)


@pytest.mark.parametrize("force", ["gemm", "winograd"])
def test_the_cpu_kernels_follow_too(force):
    stepper = assert_follows(Case(batch=2, size=(64, 64), width=32, field=16), 2, force=force)
    assert sum(row["choice"] == force for row in stepper.layers()) >= 6


@pytest.mark.parametrize("force", [None, "winograd|gemm"])
@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("batch", [1, 4])
def test_one_step_s_losses_and_gradients_in_float32(batch, norm, force):
    case = replace(SMALL, batch=batch, norm=norm, width=16)
    setup = Setup(case, "cpu", precision="fp32", steps=1)
    stepper, eager = setup.engine(force=force), setup.eager()
    torch.testing.assert_close(stepper.run(0, 1), plain_step(setup, eager, 0), rtol=1e-4, atol=0)
    state = stepper.state()
    for name in NETS:
        ours = getattr(stepper.task, name).named_parameters()
        for (key, _), plain in zip(ours, getattr(eager, name).parameters(), strict=True):
            # After one step Adam's first moment is the gradient times 1 - beta1.
            error = (2 * state[f"{name}.first.{key}"] - plain.grad).norm()
            # The floor is for D's last bias, where the fakes' and the reals' shares cancel.
            assert error < 2e-3 * plain.grad.norm() + 1e-7 * (plain.numel() == 1), key
    stepper.close()


@pytest.mark.parametrize("loss", ["l1", "l2", "l1+l2", "gan", "cgan", "l1+gan", "l1+l2+cgan"])
def test_each_loss(loss):
    assert_follows(replace(SMALL, batch=2, loss=loss), 3)


@pytest.mark.parametrize(
    "change",
    [
        {"size": (32, 96)},
        {"size": (45, 59)},
        {"size": (27, 32), "norm": "batch"},
        {"inputs": 1, "outputs": 1},
        {"inputs": 6, "outputs": 2, "width": 5},
        {"skips": False},
        {"field": 1},
        {"field": 16},
        {"field": 286, "size": (128, 128), "width": 2},
    ],
    ids=str,
)
def test_other_shapes(change):
    assert_follows(replace(SMALL, batch=2, **change), 3)


def test_the_rate_decays_as_the_reference_s_does():
    # Of 200 epochs, the first 100 keep the rate, and each later one loses 1/101 of it.
    by_epoch = [2e-4 * (1 - max(0, epoch - 100) / 101) for epoch in range(1, 201)]
    case = Case(size=(4, 4), width=2, field=1, images=1)
    assert_follows(case, 200, by_epoch, decay=0.5)


@pytest.mark.parametrize("norm", NORMS)
def test_the_baselines_take_the_same_steps(norm, monkeypatch):
    monkeypatch.setattr("bench.baselines.has_bf16", lambda device: False)
    monkeypatch.setattr(torch.nn.Dropout, "forward", lambda self, x: x)
    setup = Setup(replace(SMALL, batch=2, norm=norm), "cpu")
    eager, tuned = setup.eager(), setup.tuned(compile=False)
    # The compiler's form of the norm, without the compiler.
    for module in (*tuned.generator.modules(), *tuned.discriminator.modules()):
        module.forward = getattr(module, "spelled_out", module.forward)
    for _ in range(3):
        torch.testing.assert_close(tuned.step(), eager.step(), rtol=1e-4, atol=0)


def test_the_baselines_see_the_engine_s_batches():
    setup = Setup(replace(SMALL, batch=4, size=(24, 40)), "cpu")
    stock = setup.images.stock(setup.sampler)
    for rows in torch.from_numpy(setup.images.plan(*setup.sampler.draw(0, 5))):
        torch.testing.assert_close(stock(), setup.images.batch(rows))


@pytest.mark.parametrize("force", [None, "gemm", "grouped"])
def test_bfloat16_stays_near_the_plain_step(force):
    setup = Setup(Case(batch=2, size=(64, 64), width=8), "cpu", precision="bf16", steps=2)
    stepper = setup.engine(force=force)
    losses = torch.stack([stepper.run(step, 1) for step in range(2)])
    check_losses(losses, setup.first_losses(), same_masks=True)
    assert force is None or sum(row["choice"] == force for row in stepper.layers()) >= 6
    stepper.close()
