"""A model file: a generator's weights and the JSON card that says how to build and use it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ganfuse.engine import kinds, tensorfile
from ganfuse.errors import GanfuseError
from ganfuse.files import atomic

if TYPE_CHECKING:
    import torch
    from torch import Tensor, nn

MODEL = "model.safetensors"
ENGINE_SUFFIXES = (".engine", ".plan", ".trt")
_GENERATOR, _ATTACHMENT = "generator.", "attachment."


@dataclass(frozen=True)
class StoredModel:
    """An opened model file. The generator is in eval mode; attachments stay on the CPU."""

    card: dict[str, Any]
    generator: nn.Module
    attachments: dict[str, Tensor]


def save_model(
    path: str | os.PathLike[str],
    card: Mapping[str, Any],
    generator: nn.Module,
    attachments: Mapping[str, Tensor] | None = None,
) -> None:
    """Write a model atomically."""
    tensors = {_GENERATOR + name: tensor for name, tensor in generator.state_dict().items()}
    tensors |= {_ATTACHMENT + name: tensor for name, tensor in (attachments or {}).items()}
    with atomic(path, durable=True) as partial:
        tensorfile.write(partial, {"card": card}, tensors)


def model_path(model: str | os.PathLike[str]) -> Path:
    """The file that a run folder or a file's path stands for."""
    path = Path(model)
    if not path.exists():
        raise GanfuseError(f"{path} does not exist. Give a run folder or a model file.")
    if path.is_dir() and not (path / MODEL).is_file():
        raise GanfuseError(f"{path} holds no {MODEL}. A run writes it with each checkpoint.")
    return path / MODEL if path.is_dir() else path


def read_card(model: str | os.PathLike[str]) -> dict[str, Any]:
    """A model's description, without importing torch."""
    path = model_path(model)
    if path.suffix.lower() in (".onnx", *ENGINE_SUFFIXES):
        raise GanfuseError(f"{path} is already exported. Give the run folder or its .safetensors.")
    if path.suffix.lower() in (".pth", ".pt"):
        raise GanfuseError(f"{path} is not a ganfuse model. Convert it with `ganfuse import`.")
    card = tensorfile.read_header(path).get("card")
    if not isinstance(card, dict) or card.get("kind") not in kinds.KINDS:
        raise GanfuseError(f"{path} is not a model. Give the run folder, or its {MODEL}.")
    return card


def load_model(model: str | os.PathLike[str], device: str | torch.device = "cpu") -> StoredModel:
    """Open a run folder or a .safetensors model."""
    from ganfuse.engine.blank import without_initialisation
    from ganfuse.engine.devices import pick_device

    path, device = model_path(model), pick_device(device)
    card = read_card(path)
    tensors = tensorfile.read_tensors(path)
    build = kinds.part(card["kind"], "task").build_generator
    try:
        with without_initialisation():
            generator = build(card)
        generator.load_state_dict(_under(_GENERATOR, tensors))
    except GanfuseError as error:
        raise GanfuseError(f"{path}: {error}") from error
    except (LookupError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        raise tensorfile.DamagedFileError(
            f"{path} is damaged: its description does not fit its weights."
        ) from error
    generator = generator.to(device).eval().requires_grad_(False)
    return StoredModel(card, generator, _under(_ATTACHMENT, tensors))


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {
        name.removeprefix(prefix): tensor
        for name, tensor in tensors.items()
        if name.startswith(prefix)
    }
