"""`export onnx` and `export trt`. A file appears only once it has passed its parity check."""

import logging
import os
import statistics
import timeit
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from onnx_ir.passes import common as passes

from ganfuse.engine import kinds
from ganfuse.engine.deployable import Arrays, Axis, Deployable
from ganfuse.engine.modelfile import ENGINE_SUFFIXES, model_path
from ganfuse.errors import GanfuseError
from ganfuse.export.description import KEY, Description
from ganfuse.export.half import halve, spell_out_rounding
from ganfuse.export.jobs import PathLike
from ganfuse.export.models import ModelLike, OpenModel, Shapes
from ganfuse.export.norms import sum_by_rows
from ganfuse.export.onnx_graph import trace
from ganfuse.export.onnx_model import OnnxModel
from ganfuse.export.parity import Parity, check_parity
from ganfuse.export.phases import split_phases
from ganfuse.export.samples import sample_images
from ganfuse.export.torch_model import TorchModel, run_module
from ganfuse.export.trt_build import Range, RangeLike, build_engine, shape_profile, tensorrt
from ganfuse.export.trt_model import EngineModel, EngineRefusedError, companions, read_description
from ganfuse.files import PARTIAL, atomic

log = logging.getLogger("ganfuse")

# Protobuf's limit, less room for the graph itself.
MOST_BYTES = 2**31 - 2**24


@dataclass(frozen=True)
class ExportedOnnx:
    """The file, and how ONNX Runtime's outputs compare with torch's."""

    path: Path
    precision: str
    parity: Parity


@dataclass(frozen=True)
class ExportedEngine:
    """Without a GPU that can load it, the engine has no parity or latency."""

    path: Path
    onnx: Path
    precision: str
    library: str
    profile: dict[str, Range] = field(default_factory=dict)
    # None if the engine was built from an ONNX file, which had its own check.
    onnx_parity: Parity | None = None
    parity: Parity | None = None
    # The median for the usual shape, with the input already on the GPU.
    latency_ms: float | None = None


@dataclass(frozen=True)
class _Source:
    """What is exported, and the reference that it must agree with."""

    description: Description
    deployable: Deployable
    reference: Callable[[Arrays], np.ndarray]


def export_onnx(
    model: ModelLike,
    out: PathLike,
    *,
    precision: str = "fp32",
    noise: bool = False,
    resize: bool = True,
    samples: Sequence[PathLike | np.ndarray] = (),
) -> ExportedOnnx:
    """Write one self-contained ONNX file, checked against torch in ONNX Runtime.

    Args:
        model: A run folder or a .safetensors model.
        out: The .onnx file.
        precision: "fp32" or "fp16". Inputs and outputs are float32 either way.
        noise: Add a `seed` input, which does what `predict`'s `noise` does.
        resize: False leaves the model's resize rule out of the graph.
        samples: Files, folders or arrays to check a pix2pix model on. The first four are used.
    """
    out = _destination(out, (".onnx",))
    source = _stored(_path(model), precision, noise, resize, samples)
    with atomic(out) as graph:
        parity = _write_graph(source, graph)
    return ExportedOnnx(out, precision, parity)


def export_trt(
    model: ModelLike,
    out: PathLike,
    *,
    precision: str | None = None,
    noise: bool = False,
    resize: bool = True,
    samples: Sequence[PathLike | np.ndarray] = (),
    batch: RangeLike | None = None,
    height: RangeLike | None = None,
    width: RangeLike | None = None,
) -> ExportedEngine:
    """Build a TensorRT engine and keep its ONNX file beside it.

    The arguments are `export_onnx`'s, with fp16 as the default. `model` may also be an exported
    .onnx file, whose precision and inputs are kept. `batch`, `height` and `width` are each a fixed
    length, or the least, usual and most as a tuple or as "1:256:1024".
    """
    out, path, trt = _destination(out, ENGINE_SUFFIXES), _path(model), tensorrt()
    given = path.suffix.lower() == ".onnx"
    if given:
        source = _exported(path, precision, noise, resize, samples)
    else:
        source = _stored(path, precision or "fp16", noise, resize, samples)
        source = replace(source, description=replace(source.description, engine=out.name))
    description = source.description
    profile = shape_profile(description.inputs, {"batch": batch, "height": height, "width": width})
    beside = _companion(out, path if given else None)
    result = ExportedEngine(
        out, beside, description.precision, f"{trt.__name__} {trt.__version__}", profile
    )
    with atomic(out) as engine, atomic(beside) as graph:
        if given:
            graph.write_bytes(path.read_bytes())
        else:
            result = replace(result, onnx_parity=_write_graph(source, graph))
        plan = build_engine(graph, description, profile)
        if torch.cuda.is_available():
            result = _run_engine(result, plan, source)
        engine.write_bytes(plan)
    return result


def _path(model: ModelLike) -> Path:
    return model.path if isinstance(model, OpenModel) else model_path(model)


def _destination(out: PathLike, suffixes: Sequence[str]) -> Path:
    """The suffix tells the file apart later, and keeps a model from being overwritten."""
    if Path(out).suffix.lower() not in suffixes or os.path.isdir(out):
        raise GanfuseError(f"--out names a file that ends in {suffixes[0]}, which {out} is not.")
    return Path(out)


def _companion(engine: Path, source: Path | None) -> Path:
    """Where the engine's ONNX file goes. One that was exported for its own sake is left alone."""
    usual, spare = companions(engine)
    if spare.exists() or not usual.exists():
        return spare if spare.exists() else usual
    try:
        ours = (source and usual.samefile(source)) or read_description(usual).engine == engine.name
    except GanfuseError:
        ours = False
    return usual if ours else spare


def _options(
    card: dict[str, Any], path: Path, noise: bool, resize: bool, samples: Sequence[Any]
) -> dict[str, Any]:
    if card["kind"] == "pix2pix":
        samples = [samples] if isinstance(samples, str | os.PathLike | np.ndarray) else samples
        return {"noise": noise, "resize": resize, "images": sample_images(card, path, samples)}
    if len(samples) or not resize:
        raise GanfuseError(f"--sample and --no-resize are for pix2pix models, not {card['kind']}.")
    return {"noise": noise}


def _stored(
    path: Path, precision: str, noise: bool, resize: bool, samples: Sequence[Any]
) -> _Source:
    if precision not in ("fp32", "fp16"):
        raise GanfuseError(f"--precision is fp32 or fp16, not {precision!r}.")
    model = TorchModel(path, "cpu")
    weights = sum(tensor.nbytes for tensor in model.stored.generator.state_dict().values())
    if weights // (2 if precision == "fp16" else 1) > MOST_BYTES:
        raise GanfuseError(f"{path} is past the 2 GB that one ONNX file can hold in {precision}.")
    deployable = model.deployable(**_options(model.card, path, noise, resize, samples))
    card = model.card if resize else model.card | {"resize": None}

    def reference(example: Arrays) -> np.ndarray:
        if card["kind"] != "pix2pix":
            return run_module(
                deployable.module, {name: example[name] for name in deployable.inputs}
            )
        # What `predict` runs, and not the module that is traced.
        return model.translate(example["image"], int(example["seed"][0]) if noise else None, resize)

    return _Source(Description(card, deployable.inputs, precision, noise), deployable, reference)


def _exported(
    path: Path, precision: str | None, noise: bool, resize: bool, samples: Sequence[Any]
) -> _Source:
    model = OnnxModel(path, "cpu")
    found, card = model.description, model.card
    if (
        precision not in (None, found.precision)
        or noise > found.noise
        or (not resize and card.get("resize"))
    ):
        raise GanfuseError(
            f"{path} fixes its precision ({found.precision}), noise and resizing. To change them, "
            "export from the run folder or its .safetensors."
        )
    # Only the examples are wanted, so an untrained generator serves.
    blank = kinds.part(card["kind"], "task").build_generator(card)
    options = _options(card, path, found.noise, True, samples)
    deployable = kinds.part(card["kind"], "deployed").deployable(card, blank, **options)
    return _Source(found, deployable, lambda example: model.run(**example))


def _write_graph(source: _Source, path: Path) -> Parity:
    description = source.description
    log.info("tracing the model")
    model = trace(source.deployable)
    sum_by_rows(model.graph)
    if description.precision == "fp16":
        halve(model.graph)
    elif description.engine is None:
        split_phases(model.graph)
    passes.RemoveUnusedNodesPass()(model)
    model.metadata_props[KEY] = description.to_json()
    parity = _save_and_check(model, path, source)
    if description.precision == "fp32":
        return parity
    spell_out_rounding(model.graph)
    with TemporaryDirectory(prefix=PARTIAL, dir=path.parent) as folder:
        rounded = _save_and_check(model, Path(folder, "rounded.onnx"), source)
    return max(parity, rounded, key=lambda found: found.mean)


def _save_and_check(model: ir.Model, path: Path, source: _Source) -> Parity:
    passes.NameFixPass()(model)
    ir.save(model, path)
    precision = source.description.precision
    return check_parity(OnnxModel(path, "cpu"), source.reference, source.deployable, precision)


def _run_engine(result: ExportedEngine, plan: bytes, source: _Source) -> ExportedEngine:
    try:
        engine = EngineModel(result.path, plan, source.description, "cuda")
    except EngineRefusedError as error:
        if not result.library.startswith("tensorrt_rtx"):
            raise
        # TensorRT for RTX builds for other machines too, whatever GPU this one has.
        log.warning("%s", error)
        return result
    examples = source.deployable.examples
    fitted = [fit(example, engine.inputs, result.profile) for example in examples]
    deployable = replace(source.deployable, examples=fitted)
    parity = check_parity(engine, source.reference, deployable, result.precision)
    usual = {name: Range(*[lengths.usual] * 3) for name, lengths in result.profile.items()}
    times = timeit.repeat(engine.bind(fit(examples[0], engine.inputs, usual)), number=1, repeat=60)
    return replace(result, parity=parity, latency_ms=1000 * statistics.median(times[10:]))


def fit(example: Arrays, inputs: Shapes, profile: Mapping[str, Range]) -> Arrays:
    """The example, cut or repeated along each axis until the profile takes it."""
    fitted = dict(example)
    for name, shape in inputs.items():
        for dim, axis in enumerate(shape):
            if isinstance(axis, Axis):
                least, _, most = profile[axis.name]
                length = np.clip(fitted[name].shape[dim], least, most)
                fitted[name] = fitted[name].take(np.arange(length), dim, mode="wrap")
    return fitted
