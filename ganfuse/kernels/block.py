"""The conv → norm → activation → dropout block, in plain torch.

This is the definition that every fast path is checked against, and what exporters trace.
Tensors are N×C×H×W in any layout.
"""

from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ganfuse.kernels.random import dropout
from ganfuse.kernels.smooth import ripple

NormKind = Literal["image", "batch", "none"]
Activation = Literal["leaky", "relu", "tanh", "none"]

EPSILON = 1e-5
MOMENTUM = 0.1
# The slope below zero of each piecewise-linear activation.
SLOPES = {"leaky": 0.2, "relu": 0.0, "none": 1.0}


@dataclass(frozen=True)
class BlockSpec:
    """A block's shape. A 1×1 kernel on 1×1 maps is a linear layer."""

    inputs: int
    outputs: int
    kernel: int = 4
    stride: int = 2
    padding: int = 1
    transposed: bool = False
    bias: bool = False
    norm: NormKind = "none"
    activation: Activation = "leaky"
    dropout: float = 0.0
    # Training keeps the weights to the constraint of `smooth.py`.
    smooth: bool = False


class Norm(nn.Module):
    """Statistics over each image, or over each of `groups` equal parts of the batch."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, channels: int, kind: NormKind) -> None:
        super().__init__()
        self.kind = kind
        self.weight = nn.Parameter(torch.empty(channels).normal_(1, 0.02))
        self.bias = nn.Parameter(torch.zeros(channels))
        if kind == "batch":
            self.register_buffer("running_mean", torch.zeros(channels))
            self.register_buffer("running_var", torch.ones(channels))

    def forward(self, x: Tensor, groups: int = 1) -> Tensor:
        if self.kind == "image":
            # Unlike F.instance_norm, this accepts a map of one pixel.
            return torch.instance_norm(
                x, self.weight, self.bias, None, None, True, 0.0, EPSILON, False
            )
        state = (self.running_mean, self.running_var, self.weight, self.bias)
        parts = [x] if groups == 1 else x.chunk(groups)
        normed = [F.batch_norm(part, *state, self.training, MOMENTUM, EPSILON) for part in parts]
        return normed[0] if groups == 1 else torch.cat(normed)


class Block(nn.Module):
    """One layer. The weight has torch's shape for `Conv2d` or `ConvTranspose2d`."""

    def __init__(self, spec: BlockSpec) -> None:
        super().__init__()
        self.spec = spec
        sides = (spec.inputs, spec.outputs) if spec.transposed else (spec.outputs, spec.inputs)
        self.weight = nn.Parameter(torch.empty(*sides, spec.kernel, spec.kernel).normal_(0, 0.02))
        if spec.smooth:
            taps = self.weight.data.view(-1, 16)
            taps -= taps @ ripple()
        self.bias = nn.Parameter(torch.zeros(spec.outputs)) if spec.bias else None
        self.norm = None if spec.norm == "none" else Norm(spec.outputs, spec.norm)

    def forward(
        self, x: Tensor, keys: Tensor | None = None, stream: int = 0, groups: int = 1
    ) -> Tensor:
        """Dropout is on when `keys`, one int64 for each image, is given."""
        spec = self.spec
        convolve = F.conv_transpose2d if spec.transposed else F.conv2d
        x = convolve(x, self.weight, self.bias, spec.stride, spec.padding)
        if self.norm is not None:
            x = self.norm(x, groups)
        x = activate(x, spec.activation)
        return dropout(x, keys, stream, spec.dropout) if spec.dropout and keys is not None else x


def activate(x: Tensor, activation: Activation) -> Tensor:
    """Apply an activation by name."""
    if activation == "leaky":
        return F.leaky_relu(x, SLOPES["leaky"])
    if activation == "relu":
        return F.relu(x)
    return x.tanh() if activation == "tanh" else x
