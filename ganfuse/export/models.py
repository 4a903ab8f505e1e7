"""Open a model from any of its files. An .onnx file needs no torch."""

import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ganfuse.engine.deployable import Axis
from ganfuse.engine.modelfile import ENGINE_SUFFIXES, model_path
from ganfuse.errors import GanfuseError

Shapes = Mapping[str, tuple[int | Axis, ...]]


class OpenModel(ABC):
    """A model that is ready to run. `inputs` gives each input's shape, and `device` a name."""

    path: Path
    card: dict[str, Any]
    device: str
    # Whether it is a fixed graph, and not a generator in torch.
    exported = True

    @property
    @abstractmethod
    def inputs(self) -> Shapes:
        """The names and shapes that `run` takes."""

    @abstractmethod
    def run(self, **inputs: np.ndarray) -> np.ndarray:
        """The graph's output. For pix2pix, `image` and the result are N×C×H×W in data units."""

    def check_names(self, names: Collection[str]) -> None:
        """Raise unless these are the model's inputs."""
        if self.card["kind"] == "pix2pix" and ("seed" in names) != ("seed" in self.inputs):
            raise GanfuseError(
                f"{self.path} was exported with --noise, so it needs a seed. Give --noise SEED."
                if "seed" in self.inputs
                else f"{self.path} was exported without --noise. Export it again with --noise."
            )
        if set(names) != set(self.inputs):
            raise GanfuseError(
                f"{self.path} takes {', '.join(self.inputs)}, not {', '.join(names)}."
            )

    def _checked(self, given: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """The inputs in the graph's order and dtypes."""
        self.check_names(given)
        arrays = {}
        for name, shape in self.inputs.items():
            array = np.atleast_1d(given[name])
            fits = array.ndim == len(shape) and all(
                length > 0 if isinstance(axis, Axis) else length == axis
                for length, axis in zip(array.shape, shape, strict=True)
            )
            if not fits:
                wanted = "×".join(
                    axis.name if isinstance(axis, Axis) else str(axis) for axis in shape
                )
                raise GanfuseError(f"{self.path} takes {name} as {wanted}, not {array.shape}.")
            whole = array.dtype.kind in "iu" and name != "image"
            arrays[name] = np.ascontiguousarray(array, np.int64 if whole else np.float32)
        return arrays


ModelLike = str | os.PathLike[str] | OpenModel


def open_model(model: ModelLike, device: str = "auto") -> OpenModel:
    """Open a run folder, or a .safetensors, .onnx or .engine file. An open model is passed on.

    `device` is "auto", "cpu", "cuda" or "cuda:N". One that is named and missing is an error.
    """
    device = str(device)
    if isinstance(model, OpenModel):
        if device not in ("auto", model.device, model.device.partition(":")[0]):
            raise GanfuseError(f"{model.path} is open on {model.device}. Open it on {device}.")
        return model
    path = model_path(model)
    suffix = path.suffix.lower()
    if suffix == ".onnx":
        from ganfuse.export.onnx_model import OnnxModel

        return OnnxModel(path, device)
    if suffix in ENGINE_SUFFIXES:
        from ganfuse.export.trt_model import open_engine

        return open_engine(path, device)
    from ganfuse.export.torch_model import TorchModel

    return TorchModel(path, device)
