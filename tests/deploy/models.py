"""Small untrained models whose outputs span their range, so that a difference would show."""

import numpy as np
import torch

from ganfuse.engine.data.sides import Side
from ganfuse.engine.modelfile import save_model
from ganfuse.engine.pix2pix.card import make_card, net_channels
from ganfuse.engine.pix2pix.task import build_generator
from ganfuse.kernels.block import Block

RGB = Side()
DEEP = Side(channels=1, dtype="uint16", low=(1000,), high=(9000,), suffix=".tif")
LABELS = Side(kind="labels", palette=((0, 0, 200), (0, 200, 0), (200, 0, 0)), one_hot=True)


def make_model(path, source=RGB, target=RGB, size=(32, 32), resize=False, task=None, **net):
    inputs, outputs = net_channels(source, target, task)
    shape = {"type": "unet", "inputs": inputs, "outputs": outputs, "width": 4, "norm": "image"}
    shape |= {"residuals": 1} if net.get("type") == "resnet" else {"depth": 3}
    card = make_card(shape | net, source, target, size, resize, task)
    torch.manual_seed(0)
    generator = build_generator(card).requires_grad_(False)
    for block in generator.modules():
        if isinstance(block, Block):
            taps = block.spec.inputs * (4 if block.spec.transposed else block.spec.kernel**2)
            block.weight.normal_(0, taps**-0.5)
            if block.norm is not None:
                block.norm.bias.normal_(0, 0.2)
            if block.spec.norm == "batch":
                block.norm.running_mean.normal_(0, 0.2)
                block.norm.running_var.uniform_(0.3, 0.8)
    save_model(path, card, generator)
    return path


def texture(height, width, side=RGB, seed=0):
    """Blocks of colour under fine grain."""
    random = np.random.default_rng(seed)
    blocks = random.random((height // 8 + 1, width // 8 + 1, side.channels))
    unit = blocks.repeat(8, 0).repeat(8, 1)[:height, :width]
    unit = 0.8 * unit + 0.2 * random.random(unit.shape)
    return side.finish(side.low + unit * np.subtract(side.high, side.low))


def gap(first, second):
    assert first.shape == second.shape
    assert first.dtype == second.dtype
    return np.abs(first.astype(np.float64) - second)
