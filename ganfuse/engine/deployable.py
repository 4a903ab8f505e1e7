"""What prediction, evaluation and export need from a kind of model. It does not import torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

if TYPE_CHECKING:
    from torch import nn

Arrays = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Axis:
    """A dimension of any length. TensorRT tunes for `usual` and by default allows up to `most`."""

    name: str
    usual: int
    most: int


@dataclass(frozen=True, kw_only=True)
class Deployable:
    """A generator with all that surrounds it in use, ready to run or to trace."""

    # In eval mode. Its arguments are `inputs`, in order, and it returns one float32 tensor.
    module: "nn.Module"
    # Each input's name and shape. Inputs that share a length share the Axis.
    inputs: Mapping[str, tuple[int | Axis, ...]]
    # Float32 or int64 inputs, of several shapes, on which an export must agree with torch. The
    # first is traced, so each Axis in it is at least 2 long.
    examples: Sequence[Arrays]
    # The width of the output's range, which parity counts as 255. It may be an array that
    # broadcasts against the output.
    span: float | np.ndarray
    output: str = "output"
    # The output is a label map, so parity counts the pixels that change class.
    labels: bool = False


class Model(Protocol):
    """An opened model, whichever file it came from."""

    @property
    def card(self) -> dict[str, Any]:
        """The model's description."""

    def run(self, **inputs: np.ndarray) -> np.ndarray:
        """Compute the deployable's output from its inputs."""
