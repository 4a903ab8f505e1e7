"""Trace a deployable into an ONNX graph."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.passes import common as passes
from onnxscript import opset18 as op

import ganfuse
from ganfuse.engine.deployable import Axis, Deployable

# The oldest that the exporter writes, so the most runtimes read it.
OPSET = 18


def trace(deployable: Deployable) -> ir.Model:
    """The float32 graph. Running statistics are folded into the layers before them."""
    example = deployable.examples[0]
    axes = tuple(
        {dim: axis.name for dim, axis in enumerate(shape) if isinstance(axis, Axis)}
        for shape in deployable.inputs.values()
    )
    with _quiet():
        program = torch.onnx.export(
            deployable.module,
            tuple(torch.tensor(example[name]) for name in deployable.inputs),
            input_names=list(deployable.inputs),
            output_names=[deployable.output],
            dynamic_shapes=axes,
            opset_version=OPSET,
            custom_translation_table={torch.ops.aten.remainder.Scalar: _remainder},
            verbose=False,
        )
    assert program is not None
    model = program.model
    # The exporter notes each node's stack trace, with the paths of the exporting machine.
    passes.ClearMetadataAndDocStringPass()(model)
    model.producer_name, model.producer_version = "ganfuse", ganfuse.__version__
    return model


def _remainder(self: Any, other: Any) -> Any:
    """The stock translation takes no divisor that depends on the image's size."""
    return op.Mod(self, op.CastLike(other, self), fmod=0 if self.dtype.is_integer() else 1)


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter's remarks are about itself; the parity check judges its work."""
    loggers = [logging.getLogger(name) for name in ("torch.onnx", "onnxscript", "onnx_ir")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
