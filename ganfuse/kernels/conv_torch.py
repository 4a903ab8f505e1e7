"""The three passes of `geometry.py` through torch: cuDNN on a GPU, oneDNN on a CPU.

Each takes the geometry and two contiguous tensors, and gives a contiguous tensor.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ganfuse.kernels.geometry import Conv


def down(conv: Conv, fine: Tensor, weights: Tensor) -> Tensor:
    """fine, weights → coarse."""
    return _last(F.conv2d(_first(fine), _first(weights), None, conv.stride, conv.padding))


def up(conv: Conv, coarse: Tensor, weights: Tensor) -> Tensor:
    """coarse, weights → fine."""
    spare = [(side + 2 * conv.padding - conv.kernel) % conv.stride for side in conv.fine[1:3]]
    return _last(
        F.conv_transpose2d(_first(coarse), _first(weights), None, conv.stride, conv.padding, spare)
    )


def weight(conv: Conv, fine: Tensor, coarse: Tensor) -> Tensor:
    """fine, coarse → weights."""
    geometry = ([conv.stride] * 2, [conv.padding] * 2, [1, 1], False, [0, 0], 1)
    like = _first(fine.new_empty(conv.weights))
    gradients = torch.ops.aten.convolution_backward(
        _first(coarse), _first(fine), like, None, *geometry, [False, True, False]
    )
    return _last(gradients[1])


def _first(x: Tensor) -> Tensor:
    return x.permute(0, 3, 1, 2)


def _last(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1).contiguous()
