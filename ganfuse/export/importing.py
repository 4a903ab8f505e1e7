"""Read a generator saved by junyanz/pytorch-CycleGAN-and-pix2pix (`*_net_G.pth`)."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ganfuse.engine.blank import without_initialisation
from ganfuse.engine.data.sides import Side
from ganfuse.engine.modelfile import save_model
from ganfuse.engine.pix2pix.card import make_card
from ganfuse.engine.pix2pix.task import build_generator
from ganfuse.engine.run.config import resolve
from ganfuse.errors import GanfuseError
from ganfuse.kernels.block import Block

Weights = dict[str, Tensor]
# For each of our blocks, the prefixes of its convolution and of its norm in the file.
Layout = list[tuple[str, str]]
_RUNNING = ("running_mean", "running_var")


@dataclass(frozen=True)
class Imported:
    """The model file, its card, and a line that says what was found."""

    path: Path
    card: dict[str, Any]
    summary: str


def import_weights(
    weights: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    norm: str | None = None,
    task: str | None = None,
    size: int | str | tuple[int, int] | None = None,
    dropout: bool = True,
    input_side: str = "left",
) -> Imported:
    """Convert the weights to a model file. The architecture is worked out from the tensors.

    Args:
        weights: The .pth file. Nothing in it is executed.
        out: The .safetensors file to write.
        norm: "batch" uses BatchNorm's running statistics. By default each image has its own.
        task: "colorize" for a model that maps Lab's L to its a and b.
        size: Resize every input to this for the net. By default images keep their scale.
        dropout: False for a U-Net that was trained without it.
        input_side: The input's half of the side-by-side images that `eval` will be given.
    """
    path, out = Path(weights), Path(out)
    for option, value, choices in (
        ("--norm", norm, ("image", "batch")),
        ("--task", task, ("colorize",)),
        ("--input-side", input_side, ("left", "right")),
    ):
        if value is not None and value not in choices:
            raise GanfuseError(f"{option} is {' or '.join(choices)}, not {value!r}.")
    if out.suffix != ".safetensors" or out.is_dir() or out.resolve() == path.resolve():
        raise GanfuseError(f"--out names a new file that ends in .safetensors, which {out} is not.")
    state = _read(path)
    try:
        shape, layout = _unet(state, dropout) if "model.model.0.weight" in state else _resnet(state)
        first, last = (state[f"{layout[at][0]}.weight"] for at in (0, -1))
        shape |= {
            "inputs": first.shape[1],
            "outputs": last.shape[shape["type"] == "unet"],
            "width": first.shape[0],
            "bias": f"{layout[0][0]}.bias" in state,
        }
        # Only InstanceNorm, which has no tensors, gives the inner convolutions a bias.
        found = (
            "batch" if f"{layout[1][1]}.weight" in state else "instance" if shape["bias"] else "no"
        )
        if norm and found != "batch" and (norm, found) != ("image", "instance"):
            raise GanfuseError(f"{path} was trained with {found} norm, so it has no --norm {norm}.")
        shape["norm"] = "none" if found == "no" else norm or "image"
        card = _card(path, shape, task, size, input_side)
        with without_initialisation():
            generator = build_generator(card)
        _fill(generator, state, layout)
    except (LookupError, ValueError, RuntimeError) as error:
        raise GanfuseError(
            f"{path} is not a U-Net or ResNet generator of the pix2pix authors' code. Its "
            "generators' files end in _net_G.pth, or _net_G_A.pth and _net_G_B.pth for CycleGAN."
        ) from error
    save_model(out, card, generator)
    return Imported(out, card, _summary(shape, found))


def _read(path: Path) -> Weights:
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise GanfuseError(f"cannot read {path}: {error.strerror or error}.") from error
    except Exception as error:  # A damaged pickle raises nearly any type.
        raise GanfuseError(
            f"{path} is damaged, or holds objects other than tensors, which are unsafe to load. "
            "Give a file that holds only the generator's state_dict()."
        ) from error
    if not isinstance(state, dict) or not all(isinstance(x, Tensor) for x in state.values()):
        raise GanfuseError(
            f"{path} holds more than tensors. Give the generator's state_dict() alone."
        )
    if not all(tensor.isfinite().all() for tensor in state.values()):
        raise GanfuseError(f"{path} holds NaN or infinite weights. Give an earlier checkpoint.")
    # DataParallel and torch.compile each wrap the net, and prefix its names.
    return {re.sub(r"^(module\.|_orig_mod\.)+", "", str(name)): x for name, x in state.items()}


def _unet(state: Weights, dropout: bool) -> tuple[dict[str, Any], Layout]:
    """Each level is a sequence that holds the next one."""
    down, up = [("model.model.0", "")], [("model.model.3", "")]
    level = "model.model.1.model"
    while f"{level}.3.model.1.weight" in state:
        down.append((f"{level}.1", f"{level}.2"))
        up.append((f"{level}.5", f"{level}.6"))
        level += ".3.model"
    down.append((f"{level}.1", ""))
    up.append((f"{level}.3", f"{level}.4"))
    dropping = list(range(2, len(down) - 3)) if dropout else []
    shape = {"type": "unet", "depth": len(down), "skips": True, "dropout_layers": dropping}
    return shape, down + up[::-1]


def _resnet(state: Weights) -> tuple[dict[str, Any], Layout]:
    """One flat sequence. Dropout has no tensors, but it moves the layers after it along."""
    residuals = sum(name.endswith(".conv_block.1.weight") for name in state)
    dropout = "model.10.conv_block.5.weight" not in state
    places = [("model", 1), ("model", 4), ("model", 7)]
    for index in range(10, 10 + residuals):
        places += [(f"model.{index}.conv_block", at) for at in (1, 6 if dropout else 5)]
    places += [("model", residuals + at) for at in (10, 13, 17)]
    layout = [(f"{prefix}.{at}", f"{prefix}.{at + 1}") for prefix, at in places]
    return {"type": "resnet", "residuals": residuals, "dropout": dropout}, layout


def _card(
    path: Path, shape: dict[str, Any], task: str | None, size: Any, input_side: str
) -> dict[str, Any]:
    channels = shape["inputs"], shape["outputs"]
    if task and channels != (1, 2):
        raise GanfuseError(
            f"--task colorize maps 1 channel to 2, but {path} maps {channels[0]} to {channels[1]}."
        )
    source, target = (
        Side(channels=count, alpha=count == 4, suffix=".png" if count in (1, 3, 4) else ".tif")
        for count in ((3, 3) if task else channels)
    )
    crop: Any = (2 ** shape.get("depth", 8),) * 2
    if size is not None:
        crop = vars(resolve("pix2pix", options={"size": size})[1])["size"]
    card = make_card(shape, source, target, crop, size is not None, task)
    card["pairing"]["input_side"] = input_side
    return card


def _fill(generator: nn.Module, state: Weights, layout: Layout) -> None:
    """Every tensor must find a place, and every place a tensor."""
    left = dict(state)
    blocks = [module for module in generator.modules() if isinstance(module, Block)]
    for block, (convolution, norm) in zip(blocks, layout, strict=True):
        own = {"weight": left.pop(f"{convolution}.weight")}
        if block.spec.transposed and own["weight"].shape[2:] == (3, 3):
            own["weight"] = F.pad(own["weight"], (0, 1, 0, 1))
        if block.bias is not None:
            own["bias"] = left.pop(f"{convolution}.bias")
        if block.norm is not None:
            own["norm.weight"] = left.pop(f"{norm}.weight", torch.ones(block.spec.outputs))
            own["norm.bias"] = left.pop(f"{norm}.bias", torch.zeros(block.spec.outputs))
            left.pop(f"{norm}.num_batches_tracked", None)
            running = {f"norm.{name}": left.pop(f"{norm}.{name}", None) for name in _RUNNING}
            own |= {
                name: x
                for name, x in running.items()
                if x is not None and block.spec.norm == "batch"
            }
        block.load_state_dict(own)
    if left:
        raise ValueError(f"no place for {next(iter(left))}")


def _summary(shape: dict[str, Any], found: str) -> str:
    net = (
        f"ResNet of {shape['residuals']} blocks"
        if "residuals" in shape
        else f"U-Net of depth {shape['depth']}"
    )
    use = {"image": ", with each image's own statistics", "batch": ", with its running statistics"}
    return (
        f"{net}, width {shape['width']}, {shape['inputs']} → {shape['outputs']} channels, "
        f"{found} norm{use.get(shape['norm'], '')}"
    )
