"""Build a TensorRT engine from an ONNX file. Precision comes from the graph's own types."""

from collections.abc import Mapping
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from ganfuse.engine.deployable import Axis
from ganfuse.errors import GanfuseError
from ganfuse.export.description import Description
from ganfuse.export.models import Shapes

LONGEST = 2**20
RangeLike = int | str | tuple[int, ...]


class Range(NamedTuple):
    """The lengths of one axis that an engine takes, and the one that it is tuned for."""

    least: int
    usual: int
    most: int

    def __str__(self) -> str:
        if self.least == self.most:
            return str(self.least)
        return f"{self.least} to {self.most} (tuned for {self.usual})"


def tensorrt() -> Any:
    """The library that is installed: full TensorRT, or else TensorRT for RTX."""
    for name in ("tensorrt", "tensorrt_rtx"):
        if find_spec(name):
            return import_module(name)
    raise GanfuseError(
        "Engines need TensorRT. Run `pip install tensorrt`, or `pip install tensorrt-rtx` for an "
        "RTX card."
    )


def shape_profile(inputs: Shapes, asked: Mapping[str, RangeLike | None]) -> dict[str, Range]:
    """Each axis's range. TensorRT itself would only warn of one that is out of order."""
    axes = {
        axis.name: axis for shape in inputs.values() for axis in shape if isinstance(axis, Axis)
    }
    profile = {name: Range(1, axis.usual, axis.most) for name, axis in axes.items()}
    for name, given in asked.items():
        if given is None:
            continue
        if name not in axes:
            raise GanfuseError(f"This model has no {name} to set. Its axes are: {', '.join(axes)}.")
        parts = (
            given if isinstance(given, tuple | list) else str(given).replace(",", ":").split(":")
        )
        lengths = [int(text) if (text := str(part).strip()).isdecimal() else 0 for part in parts]
        lengths *= 3 if len(lengths) == 1 else 1
        if len(lengths) != 3 or not 1 <= lengths[0] <= lengths[1] <= lengths[2] <= LONGEST:
            raise GanfuseError(
                f"--{name} is N, or LEAST:USUAL:MOST in rising order from 1 to {LONGEST:,}, "
                f"not {given!r}."
            )
        profile[name] = Range(*lengths)
    return profile


def build_engine(graph: Path, description: Description, profile: Mapping[str, Range]) -> bytes:
    """The serialised engine, which any TensorRT program of the same version can load."""
    trt = tensorrt()
    logger = trt.Logger(trt.Logger.ERROR)
    try:
        builder = trt.Builder(logger)
    except (TypeError, RuntimeError) as error:
        raise GanfuseError(
            "TensorRT cannot start. `tensorrt` builds only on the GPU that will run the engine, "
            "while `tensorrt-rtx` needs none."
        ) from error
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse_from_file(str(graph)):
        reasons = "; ".join(parser.get_error(index).desc() for index in range(parser.num_errors))
        raise GanfuseError(f"TensorRT {trt.__version__} cannot read the graph: {reasons}")
    network.name = description.digest
    config, shapes = builder.create_builder_config(), builder.create_optimization_profile()
    if description.precision == "fp32":
        config.clear_flag(trt.BuilderFlag.TF32)
    for name, shape in description.inputs.items():
        ranges = [profile[axis.name] if isinstance(axis, Axis) else (axis,) * 3 for axis in shape]
        shapes.set_shape(name, *zip(*ranges, strict=True))
    config.add_optimization_profile(shapes)
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise GanfuseError(
            f"TensorRT {trt.__version__} could not build the engine, and its reasons are above. "
            "If it ran out of room, lower --batch, --height or --width."
        )
    return bytes(plan)
