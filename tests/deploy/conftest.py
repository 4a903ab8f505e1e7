import logging

import onnx_ir as ir
import pytest

import ganfuse
from ganfuse.engine.data.sides import Side
from ganfuse.export import exporting
from tests.deploy.models import DEEP, LABELS, RGB, make_model

MODELS = {
    "image": {},
    "batch": {"norm": "batch"},
    "none": {"norm": "none"},
    # One model carries several features, because each trace takes seconds.
    "deep": {"source": Side.stack([DEEP, RGB]), "target": DEEP, "resize": True, "width": 32},
    "labels": {"source": LABELS, "target": LABELS, "resize": True},
    "colorize": {"task": "colorize"},
    "inpaint": {"task": "inpaint"},
    "resnet": {"type": "resnet", "norm": "batch", "dropout": True},
}


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return {name: make_model(folder / f"{name}.safetensors", **how) for name, how in MODELS.items()}


@pytest.fixture(scope="session")
def _traces():
    return {}


@pytest.fixture
def trace_once(_traces, monkeypatch):
    """Each model is really traced, but only once for all the tests that export it."""
    trace = exporting.trace

    def remembered(deployable):
        weights = sum(float(x.double().sum()) for x in deployable.module.state_dict().values())
        translator = deployable.module.translator
        key = (weights, translator.task, translator.size, tuple(deployable.inputs))
        if key not in _traces:
            # With pytest's handlers on this logger, torch would describe every traced symbol.
            with monkeypatch.context() as patch:
                patch.setattr(logging.getLogger("torch.__trace"), "handlers", [])
                _traces[key] = ir.to_proto(trace(deployable))
        return ir.from_proto(_traces[key])

    monkeypatch.setattr(exporting, "trace", remembered)


@pytest.fixture
def exported(models, tmp_path, trace_once):
    def export(name, **options):
        return ganfuse.export_onnx(models[name], tmp_path / f"{name}.onnx", **options).path

    return export
