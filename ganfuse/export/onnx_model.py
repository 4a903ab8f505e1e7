"""An exported graph, run by ONNX Runtime. This file does not import torch."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from ganfuse.errors import GanfuseError
from ganfuse.export.description import Description
from ganfuse.export.models import OpenModel, Shapes

try:
    import onnxruntime as ort
except ModuleNotFoundError as error:
    raise GanfuseError(
        "Exporting, and running .onnx files, need ONNX Runtime. Run `pip install onnxruntime`, or "
        "`pip install onnxruntime-gpu` for an NVIDIA GPU, but never both."
    ) from error

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
_ERRORS_ONLY = 3


class OnnxModel(OpenModel):
    """With "auto" it takes a GPU if onnxruntime-gpu can use one."""

    def __init__(self, path: Path, device: str) -> None:
        named = re.fullmatch(r"auto|cpu|cuda(?::(\d+))?", device)
        if not named:
            raise GanfuseError(f"--device is auto, cpu, cuda or cuda:N, not {device!r}.")
        index, required = int(named[1] or 0), device.startswith("cuda")
        if required and CUDA not in ort.get_available_providers():
            raise GanfuseError(
                f"--device {device} needs onnxruntime-gpu for an .onnx file. Run `pip uninstall "
                "onnxruntime`, then `pip install onnxruntime-gpu`, or use --device cpu."
            )
        providers: list[Any] = [CPU]
        if device != "cpu" and CUDA in ort.get_available_providers():
            ort.preload_dlls()
            # An exhaustive search would be repeated for every new image size.
            choices = {"device_id": index, "use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"}
            providers.insert(0, (CUDA, choices))
        options = ort.SessionOptions()
        options.log_severity_level = _ERRORS_ONLY
        # Idle threads would spin on the cores that read and write the images.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            self.session = ort.InferenceSession(path, options, providers)
        except Exception as error:  # Its exceptions share no base class.
            raise GanfuseError(f"ONNX Runtime cannot open {path}: {error}") from error
        self.session.disable_fallback()
        on_gpu = CUDA in self.session.get_providers()
        if required and not on_gpu:
            raise GanfuseError(
                f"--device {device} was asked for, but ONNX Runtime could not start it. Check the "
                "driver and onnxruntime-gpu's CUDA version, or use --device cpu."
            )
        self.path, self.device = path, f"cuda:{index}" if on_gpu else "cpu"
        self.description = Description.read(self.session.get_modelmeta().custom_metadata_map, path)
        self.card = self.description.card

    @property
    def inputs(self) -> Shapes:
        return self.description.inputs

    def run(self, **inputs: np.ndarray) -> np.ndarray:
        arrays = self._checked(inputs)
        try:
            return np.asarray(self.session.run(None, arrays)[0])
        except Exception as error:
            raise GanfuseError(f"ONNX Runtime cannot run {self.path}: {error}") from error
