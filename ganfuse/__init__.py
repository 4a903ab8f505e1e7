"""Train conditional GANs and pix2pix, and deploy them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ganfuse.engine.check import check as check
    from ganfuse.engine.demo import demo as demo
    from ganfuse.engine.modelfile import load_model as load_model
    from ganfuse.engine.modelfile import read_card as read_card
    from ganfuse.engine.run.api import train as train
    from ganfuse.engine.run.request import TrainResult as TrainResult
    from ganfuse.engine.study.score import score_study as score_study
    from ganfuse.errors import GanfuseError as GanfuseError
    from ganfuse.export.evaluate import evaluate as evaluate
    from ganfuse.export.evaluate import make_study as make_study
    from ganfuse.export.exporting import export_onnx as export_onnx
    from ganfuse.export.exporting import export_trt as export_trt
    from ganfuse.export.importing import import_weights as import_weights
    from ganfuse.export.models import open_model as open_model
    from ganfuse.export.prediction import predict as predict
    from ganfuse.export.sample import Samples as Samples
    from ganfuse.export.sample import sample as sample
    from ganfuse.export.tag import tag as tag
    from ganfuse.export.tag import tag_each as tag_each

__version__ = "0.1.0"

# Each name's module is imported at first use, so that a call pays only for what it needs.
_HOMES = {
    "GanfuseError": "errors",
    "Samples": "export.sample",
    "TrainResult": "engine.run.request",
    "check": "engine.check",
    "demo": "engine.demo",
    "evaluate": "export.evaluate",
    "export_onnx": "export.exporting",
    "export_trt": "export.exporting",
    "import_weights": "export.importing",
    "load_model": "engine.modelfile",
    "make_study": "export.evaluate",
    "open_model": "export.models",
    "predict": "export.prediction",
    "read_card": "engine.modelfile",
    "sample": "export.sample",
    "score_study": "engine.study.score",
    "tag": "export.tag",
    "tag_each": "export.tag",
    "train": "engine.run.api",
}

if not TYPE_CHECKING:
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*_HOMES, "__version__"]
