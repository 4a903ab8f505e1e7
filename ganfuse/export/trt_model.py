"""A TensorRT engine, run on buffers and a stream of torch's.

An engine file is TensorRT's own, with no room for a description. That is read from the ONNX file
kept beside it, and the engine's name proves that the two belong together.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import torch
from google.protobuf.message import DecodeError

from ganfuse.engine.deployable import Arrays, Axis
from ganfuse.engine.devices import pick_device
from ganfuse.errors import GanfuseError
from ganfuse.export.description import Description
from ganfuse.export.models import OpenModel, Shapes
from ganfuse.export.trt_build import tensorrt


class EngineRefusedError(GanfuseError):
    """This machine cannot load the engine."""


def read_description(graph: Path) -> Description:
    """An ONNX file's description, without starting a session."""
    try:
        model = onnx.load(graph, format="protobuf", load_external_data=False)
    except (OSError, DecodeError) as error:
        raise GanfuseError(f"{graph} cannot be read as an ONNX file: {error}") from error
    return Description.read({entry.key: entry.value for entry in model.metadata_props}, graph)


def companions(engine: Path) -> tuple[Path, Path]:
    """The names of an engine's ONNX file: the usual one, and the one for when that is taken."""
    return engine.with_suffix(".onnx"), engine.with_name(f"{engine.name}.onnx")


def open_engine(path: Path, device: str) -> "EngineModel":
    """Open an engine with the ONNX file beside it."""
    usual, spare = companions(path)
    graph = spare if spare.exists() else usual
    if device == "cpu" or not torch.cuda.is_available():
        raise GanfuseError(
            f"{path} is a TensorRT engine, which needs an NVIDIA GPU. On the CPU use {graph}."
        )
    if not graph.exists():
        raise GanfuseError(f"{path} needs {graph}, which was written with it and describes it.")
    return EngineModel(path, path.read_bytes(), read_description(graph), device)


class EngineModel(OpenModel):
    """A batch past the engine's largest is run in parts."""

    def __init__(self, path: Path, plan: bytes, description: Description, device: str) -> None:
        self.path, self.device = path, str(pick_device("cuda" if device == "auto" else device))
        self.description, self.card = description, description.card
        trt = tensorrt()
        with torch.cuda.device(self.device):
            self._stream = torch.cuda.Stream()
            # Each must outlive the next.
            self._logger = trt.Logger(trt.Logger.ERROR)
            self._runtime = trt.Runtime(self._logger)
            self._engine = self._runtime.deserialize_cuda_engine(plan)
            self._context = (
                None if self._engine is None else self._engine.create_execution_context()
            )
        if self._context is None:
            raise EngineRefusedError(
                f"{trt.__name__} {trt.__version__} cannot load {path} on "
                f"{torch.cuda.get_device_name(self.device)}. An engine fits one TensorRT version "
                "and kind of GPU, and needs memory for its largest shape. Export it again here."
            )
        if self._engine.name != description.digest:
            raise GanfuseError(
                f"The ONNX file beside {path} describes another model. Export the engine again."
            )
        names = map(self._engine.get_tensor_name, range(self._engine.num_io_tensors))
        (self._output,) = (name for name in names if name not in self.inputs)

    @property
    def inputs(self) -> Shapes:
        return self.description.inputs

    def run(self, **inputs: np.ndarray) -> np.ndarray:
        arrays = self._checked(inputs)
        batched = [name for name, shape in self.inputs.items() if isinstance(shape[0], Axis)]
        most = self._engine.get_tensor_profile_shape(batched[0], 0)[2][0]
        parts = []
        for first in range(0, len(arrays[batched[0]]), most):
            part = arrays | {name: arrays[name][first : first + most] for name in batched}
            parts.append(self.bind(part)().cpu().numpy())
        return np.concatenate(parts)

    def bind(self, inputs: Arrays) -> Callable[[], torch.Tensor]:
        """Put inputs on the GPU. Until the next `bind`, the result runs the engine and waits."""
        context = self._context
        assert context is not None
        with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            tensors = {name: torch.tensor(x, device=self.device) for name, x in inputs.items()}
            for name, x in inputs.items():
                if not context.set_input_shape(name, x.shape):
                    least, _, most = self._engine.get_tensor_profile_shape(name, 0)
                    raise GanfuseError(
                        f"{self.path} takes {name} from {least} to {most}, not {x.shape}. Export "
                        "it again with a wider --batch, --height or --width."
                    )
            shape = tuple(context.get_tensor_shape(self._output))
            tensors[self._output] = torch.empty(shape, dtype=torch.float32, device=self.device)
            for name, tensor in tensors.items():
                context.set_tensor_address(name, tensor.data_ptr())

        def execute() -> torch.Tensor:
            with torch.cuda.device(self.device):
                started = context.execute_async_v3(self._stream.cuda_stream)
                self._stream.synchronize()
            if not started:
                raise GanfuseError(f"TensorRT could not run {self.path}. Its reasons are above.")
            return tensors[self._output]

        return execute
