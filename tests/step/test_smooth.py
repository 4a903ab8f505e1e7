"""Smooth layers stay an upsampling and a 3×3 convolution, through training."""

from dataclasses import replace
from functools import partial

import pytest
import torch
import torch.nn.functional as F

from bench.cases import Case, Setup
from ganfuse.engine.pix2pix.nets import Generator
from ganfuse.engine.step import Stepper
from tests.kernels.harness import DEVICE


def distance_from_upsampling(weight):
    """How far the layer is from the best fit of upsample-then-convolve, on one random map."""
    kernels = weight[:, 0].double().cpu()[:, None]
    x = torch.randn(1, 1, 6, 6, dtype=torch.float64)
    found = F.conv_transpose2d(x, kernels.transpose(0, 1), stride=2, padding=1)[0].flatten(1).T
    windows = F.unfold(F.interpolate(x, scale_factor=2), 3, padding=1)[0].T
    return (windows @ torch.linalg.lstsq(windows, found).solution - found).norm() / found.norm()


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_last_layers_keep_to_the_constraint(precision):
    case = Case(batch=2, size=(16, 16), width=4, field=16, images=4)
    setup = Setup(case, DEVICE, steps=6, lr=5e-3, ema=0.5, precision=precision)
    task, generator = setup.task(), Generator(3, 3, depth=4, width=4, smooth_layers=2)
    objective = partial(setup.loss.objective, generator, task.discriminator)
    task = replace(task, generator=generator, objective=objective)
    stepper = Stepper(task, setup.settings, DEVICE, force="^torch$")
    stepper.state()["generator.loss_scale"].fill_(1)
    first = {name: tensor.clone() for name, tensor in stepper.state().items()}
    stepper.start()
    torch.testing.assert_close(stepper.state(), first, rtol=0, atol=0)
    stepper.run(0, 6)
    for kept in ("master", "average"):
        names = [f"generator.{kept}.stack.blocks.{index}.weight" for index in (5, 6, 7)]
        free, *smooth = (distance_from_upsampling(stepper.state()[name]) for name in names)
        assert free > 0.3 and max(smooth) < 1e-5
        assert all((stepper.state()[name] - first[name]).abs().max() > 5e-3 for name in names)
    stepper.close()
