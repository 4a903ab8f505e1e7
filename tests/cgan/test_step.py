"""The engine's step against the plain `torch.nn` one, and its GPU path against its CPU path."""

import copy

import pytest
import torch

from bench.cgan_cases import RECIPE_NAMES, Setup
from ganfuse.engine.cgan.objective import draw_noise
from ganfuse.engine.cgan.recipes import paper
from ganfuse.engine.step import Stepper
from ganfuse.kernels.block import BlockSpec
from ganfuse.kernels.stack import Stack
from ganfuse.kernels.weights import Weights
from tests.kernels.harness import DEVICE, runtime_for


@pytest.mark.parametrize("recipe", RECIPE_NAMES)
def test_every_parameter_follows_plain_torch_in_float64(recipe):
    steady = {"decay": 0.0, "lr_divisor": 1.0, "final_beta1": None, "augment": "off"}
    undropped = {"dropout": 0.0, "image_dropout": 0.0}
    setup = Setup(
        recipe, "cpu", 120, steps=4, batch_size=12, precision="fp64", **steady, **undropped
    )
    stepper, eager = setup.engine(), setup.eager(torch.float64)
    source = stepper.task.source
    for step, (index, keys) in enumerate(zip(*stepper.sampler.draw(0, 4), strict=True)):
        real, given, asked = source.batch(torch.from_numpy(source.plan(index[None], keys[None])[0]))
        noise = draw_noise(torch.from_numpy(keys), 100, setup.settings.noise)
        fake = eager.generator(noise.double(), asked)
        torch.testing.assert_close(
            stepper.run(step, 1), eager.learn(real.double(), given, fake, asked)
        )
    for name in ("generator", "discriminator"):
        ours, theirs = (getattr(owner, name).parameters() for owner in (stepper.task, eager))
        for own, plain in zip(ours, theirs, strict=True):
            torch.testing.assert_close(own.reshape(plain.shape), plain, rtol=0, atol=1e-8)
    stepper.close()


def test_the_papers_sizes_and_schedule():
    task = Setup("paper", "cpu", 120).task()
    counts = [
        sum(p.numel() for p in net.parameters()) for net in (task.generator, task.discriminator)
    ]
    assert counts == [
        101 * 200 + 11 * 1000 + 1201 * 1200 + 1201 * 784,
        785 * 240 * 5 + 11 * 50 * 5 + 291 * 240 * 4 + 241,
    ]
    steps = torch.tensor([0, 62_500, 400_000]).numpy()
    assert paper().rate(steps, 500_000) == pytest.approx([0.1, 0.1 / 1.00004**62_500, 1e-6])
    assert paper().momentum(steps, 500_000) == pytest.approx([0.5, 0.6, 0.7])


@pytest.mark.gpu
@pytest.mark.parametrize("recipe", RECIPE_NAMES)
def test_graphs_of_many_steps_equal_uncaptured_steps(recipe):
    setup, states = Setup(recipe, "cuda", 600, steps=23, augment="off"), []
    for capture in (True, False):
        stepper = Stepper(setup.task(), setup.settings, "cuda", capture=capture, force="^triton")
        stepper.start()
        first = stepper.run(0, 1).cpu()
        stepper.run(1, 22)
        states.append({name: tensor.clone() for name, tensor in stepper.state().items()})
        stepper.close()
    torch.testing.assert_close(first, setup.first_losses(1)[0], rtol=0.02, atol=0.002)
    torch.testing.assert_close(*states, rtol=0, atol=0)


@pytest.mark.parametrize("shape", [(1, 1), (3, 1)])
def test_a_stack_takes_a_gradient_with_any_stride_on_a_side_of_one(shape):
    torch.manual_seed(0)
    plain = Stack([BlockSpec(8, 5, 1, 1, 0, bias=True)]).to(DEVICE)
    fused = copy.deepcopy(plain)
    Weights(fused, runtime_for(torch.float16))
    x, grad = torch.randn(4, 8, *shape, device=DEVICE), torch.randn(60, device=DEVICE)
    for net in (plain, fused):
        net(x).backward(grad.as_strided((4, 5, *shape), (5 * shape[0], 1, 5, 1)))
    torch.testing.assert_close(
        *(net.blocks[0].bias.grad for net in (fused, plain)), atol=0.01, rtol=0
    )
