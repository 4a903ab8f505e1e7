"""Latency, throughput and parity of the paper's generator in each runtime.

`eager` is plain torch modules, and `plain-onnx` their stock `torch.onnx.export` at a fixed shape.
Both get values already scaled to -1..1. Every contender takes and returns arrays on the host.
"""

import subprocess
import sys
from functools import cached_property
from importlib.util import find_spec

import numpy as np
import onnxruntime as ort
import pytest
import torch
from skimage.data import astronaut

import ganfuse
from bench import baselines
from bench.cases import Case, Setup
from ganfuse.engine.data.sides import Side
from ganfuse.engine.images import read_image, write_image
from ganfuse.engine.modelfile import save_model
from ganfuse.engine.pix2pix.card import make_card
from ganfuse.export.parity import measure


class Contenders:
    """Each file is made when it is first needed."""

    def __init__(self, folder, device):
        self.folder, self.device = folder, device
        self.setup = Setup(Case(), device)
        shape = {
            "type": "unet",
            "inputs": 3,
            "outputs": 3,
            "depth": 8,
            "width": 64,
            "norm": "image",
        }
        self.stored = folder / "model.safetensors"
        save_model(self.stored, make_card(shape, Side(), Side()), self.setup.nets()[0])

    @cached_property
    def torch(self):
        return ganfuse.open_model(self.stored, self.device)

    @cached_property
    def plain(self):
        return self.setup.plain_nets()[0].eval()

    @cached_property
    def onnx(self):
        return ganfuse.export_onnx(self.stored, self.folder / "model.onnx").path

    @cached_property
    def engine(self):
        return ganfuse.export_trt(self.stored, self.folder / "fast.engine", batch=(1, 1, 16))

    def call(self, runtime, image):
        """A call that translates `image`, and one that brings its result to 0..255."""
        unit = image / np.float32(127.5) - 1
        if runtime == "eager":
            on_device = torch.from_numpy(unit).to(self.device)
            net = baselines.eager_inference(self.plain, on_device)

            def eager():
                on_device.copy_(torch.from_numpy(unit))
                return net().cpu().numpy()

            return eager, from_unit
        if runtime == "plain-onnx":
            path, example = self.folder / "plain.onnx", torch.from_numpy(unit).to(self.device)
            torch.onnx.export(self.plain, (example,), path, input_names=["x"], verbose=False)
            provider = "CPU" if self.device.type == "cpu" else "CUDA"
            session = ort.InferenceSession(path, providers=[f"{provider}ExecutionProvider"])
            return lambda: session.run(None, {"x": unit})[0], from_unit
        if runtime == "torch":
            model = self.torch
        else:
            model = ganfuse.open_model(
                self.onnx if runtime == "onnx" else self.engine.path, self.device
            )
        return lambda: model.run(image=image), np.asarray

    def why_not(self, runtime):
        cuda = self.device.type == "cuda"
        if (
            "onnx" in runtime
            and cuda
            and "CUDAExecutionProvider" not in ort.get_available_providers()
        ):
            return "ONNX Runtime on a GPU needs onnxruntime-gpu"
        if runtime != "tensorrt":
            return None
        if not cuda:
            return "a TensorRT engine runs only on an NVIDIA GPU"
        if not (find_spec("tensorrt") or find_spec("tensorrt_rtx")):
            return "neither tensorrt nor tensorrt-rtx is installed"
        return None if self.engine.parity else "this GPU cannot load the engine"


def from_unit(output):
    return (output + 1) * 127.5


def photos(batch, side):
    whole = np.tile(astronaut(), (3, 3, 1)).transpose(2, 0, 1)
    return np.stack([whole[:, at : at + side, :side] for at in range(0, 16 * batch, 16)]).astype(
        "f4"
    )


@pytest.fixture(scope="module")
def contenders(tmp_path_factory, device):
    return Contenders(tmp_path_factory.mktemp("deploy"), device)


@pytest.mark.parametrize("runtime", ["eager", "torch", "plain-onnx", "onnx", "tensorrt"])
@pytest.mark.parametrize("batch", [1, 16], ids="batch{}".format)
@pytest.mark.parametrize("side", [256, 1024], ids="{}px".format)
def test_inference(benchmark, contenders, side, batch, runtime):
    if reason := contenders.why_not(runtime):
        pytest.skip(reason)
    image = photos(batch, side)
    call, to_units = contenders.call(runtime, image)
    parity = measure([to_units(call()[-1:])], [contenders.torch.run(image=image[-1:])], 255)
    # On a GPU the baselines keep TF32, whose 10 bits are fp16's.
    exact = contenders.device.type == "cpu" or runtime in ("torch", "onnx")
    assert parity.fault("fp32" if exact else "fp16") is None, parity
    work = batch * (side // 256) ** 2
    benchmark.group = f"inference at {side} px, batch {batch}"
    benchmark.pedantic(
        call, rounds=30 if contenders.device.type == "cuda" else max(1, min(30, 48 // work))
    )
    benchmark.extra_info.update(largest=parity.largest, mean=parity.mean)
    if benchmark.stats:
        median = benchmark.stats.stats.median
        benchmark.extra_info.update(latency_ms=1000 * median, images_per_second=batch / median)


@pytest.mark.parametrize("runtime", ["torch", "onnx"])
@pytest.mark.parametrize("count", [1, 50], ids="{}files".format)
def test_predict_command(benchmark, contenders, tmp_path, count, runtime):
    """From the command's start to its end."""
    image = astronaut()[::2, ::2]
    for number in range(count):
        write_image(tmp_path / "in" / f"{number}.png", image)
    model = contenders.onnx if runtime == "onnx" else contenders.stored
    command = [
        sys.executable,
        "-m",
        "ganfuse",
        "predict",
        model,
        tmp_path / "in",
        "--out",
        tmp_path / "out",
    ]
    subprocess.run(command, check=True)
    wanted = ganfuse.predict(contenders.torch, image)
    assert measure([read_image(tmp_path / "out" / "0.png")], [wanted], 255).fault("fp32") is None
    benchmark.group = f"the predict command on {count} files"
    benchmark.pedantic(subprocess.run, (command,), {"check": True}, rounds=3 if count == 1 else 1)
