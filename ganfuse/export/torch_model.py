"""A stored model, run by torch."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from ganfuse.engine import kinds
from ganfuse.engine.deployable import Arrays, Deployable
from ganfuse.engine.devices import pick_device
from ganfuse.engine.modelfile import load_model
from ganfuse.engine.pix2pix.deployed import Seeded, image_shape
from ganfuse.engine.pix2pix.translator import Translator
from ganfuse.export.models import OpenModel, Shapes


class TorchModel(OpenModel):
    """Runs in float32. A pix2pix model takes an optional `seed`, which turns its dropout on."""

    exported = False

    def __init__(self, path: Path, device: str) -> None:
        self.path, self.device = path, str(pick_device(device))
        self.stored = load_model(path, self.device)
        self.card = self.stored.card
        self._translators: dict[tuple[bool, bool], nn.Module] = {}

    @cached_property
    def inputs(self) -> Shapes:
        if self.card["kind"] == "pix2pix":
            return {"image": image_shape(self.card)}
        return self._deployed.inputs

    def run(self, **inputs: np.ndarray) -> np.ndarray:
        if self.card["kind"] != "pix2pix":
            return run_module(self._deployed.module, self._checked(inputs), self.device)
        seed = np.asarray(inputs.pop("seed")).item() if "seed" in inputs else None
        return self.translate(self._checked(inputs)["image"], seed)

    def translate(
        self, image: np.ndarray, seed: int | None = None, resize: bool = True, fused: bool = False
    ) -> np.ndarray:
        """pix2pix on float32 N×C×H×W. `fused` allows the fp16 kernels, where they can run."""
        fused = fused and self.device != "cpu" and self.card["generator"]["type"] == "unet"
        if (resize, fused) not in self._translators:
            translator = Translator(self.card, self.stored.generator, resize)
            if fused:
                from ganfuse.engine.inference import accelerate

                translator.generator = accelerate(self.stored.generator)
            self._translators[resize, fused] = Seeded(translator)
        seeds = {} if seed is None else {"seed": np.array([seed], np.int64)}
        return run_module(self._translators[resize, fused], {"image": image, **seeds}, self.device)

    def deployable(self, **options: Any) -> Deployable:
        """The model as it is exported."""
        build = kinds.part(self.card["kind"], "deployed").deployable
        return build(self.card, self.stored.generator, **options)

    def free_gpu_bytes(self) -> int:
        """The memory that torch can still have, or 0 on the CPU."""
        if self.device == "cpu":
            return 0
        idle = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return torch.cuda.mem_get_info(self.device)[0] + idle

    @cached_property
    def _deployed(self) -> Deployable:
        deployable = self.deployable()
        deployable.module.to(self.device)
        return deployable


def run_module(module: nn.Module, inputs: Arrays, device: str = "cpu") -> np.ndarray:
    """Call a deployable's module on arrays, given in its order."""
    with full_precision(device):
        return module(*(torch.tensor(x, device=device) for x in inputs.values())).cpu().numpy()


@contextmanager
def full_precision(device: str) -> Iterator[None]:
    """No gradients, and no TF32 in convolutions, whose 10 bits would drift from the exports."""
    cudnn = torch.backends.cudnn
    current = nullcontext() if device == "cpu" else torch.cuda.device(device)
    with current, torch.no_grad(), cudnn.flags(enabled=cudnn.enabled, allow_tf32=False):
        yield
