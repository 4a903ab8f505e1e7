"""What decides a pix2pix run: its data, its nets and its loss. This file does not import torch."""

from dataclasses import dataclass
from typing import Literal

from ganfuse.engine.settings import Settings
from ganfuse.errors import GanfuseError

MAX_SIZE = 8192
MAX_WIDTH = 512
_LIMITS = {
    "width": (1, MAX_WIDTH),
    "jitter": (1, 4),
    "smooth_layers": (0, 8),
    "crops": (0, 2**20),
    "loss_weight": (0, 10**6),
}

Kind = Literal["auto", "image", "labels"]


@dataclass(frozen=True, kw_only=True)
class Pix2PixSettings(Settings):
    """The defaults are the paper's, apart from the rate's decay, which recipes set."""

    # How DATA gives pairs: side by side, with a `target` folder, or as photos with a `task`.
    input_side: Literal["left", "right"] = "left"
    target: str | None = None
    extra_input: tuple[str, ...] = ()
    task: Literal["colorize", "inpaint", "edges"] | None = None
    input_kind: Kind = "auto"
    target_kind: Kind = "auto"
    # Low and high, for all channels or for each in turn. Empty takes them from the training set.
    input_range: tuple[float, ...] = ()
    target_range: tuple[float, ...] = ()

    # The crop's height and width.
    size: tuple[int, int] = (256, 256)
    # Resize whole images to the crop, or cut crops from them at their own scale.
    scale: Literal["auto", "resize", "crop"] = "auto"
    # Resized images are this much larger than the crop that is cut from them.
    jitter: float = 286 / 256
    flip: bool = True
    # Crops from each pair in an epoch. 0 is one, or more where a few large images are cropped.
    crops: int = 0

    width: int = 64
    norm: Literal["image", "batch", "none"] = "image"
    skips: bool = True
    dropout_layers: tuple[int, ...] = (1, 2, 3)
    # This many of the decoder's last layers upsample and then convolve.
    smooth_layers: int = 0
    field: Literal[1, 16, 70, 286] = 70
    loss: str = "l1+cgan"
    loss_weight: float = 100.0
    # Show the discriminator its images moved and patched, and photos also changed in tone.
    augment: bool = False

    def __post_init__(self) -> None:
        if not all(4 <= side <= MAX_SIZE for side in self.size):
            raise GanfuseError(f"--size is from 4 to {MAX_SIZE} a side, not {self.size}.")
        for name, (least, most) in _LIMITS.items():
            if not least <= (value := getattr(self, name)) <= most:
                raise GanfuseError(f"{name} must be from {least} to {most:,}, not {value}.")
        for side, ends in (("input", self.input_range), ("target", self.target_range)):
            if len(ends) % 2 or any(ends[i] >= ends[i + 1] for i in range(0, len(ends), 2)):
                raise GanfuseError(f"--{side}-range is LOW,HIGH with LOW below HIGH, not {ends}.")
        if self.task and (self.target or self.extra_input):
            raise GanfuseError(
                "--task makes pairs from plain photos, so it takes no --target or --extra-input."
            )
        if self.task and "labels" in (self.input_kind, self.target_kind):
            raise GanfuseError(f"--task {self.task} takes photos, not label maps.")
        if self.task and (self.input_range or (self.target_range and self.task == "colorize")):
            raise GanfuseError(f"--task {self.task} fixes this range itself. Drop the option.")
        if self.task == "inpaint" and self.scale == "crop":
            raise GanfuseError("--task inpaint fills whole images' centres. Drop --scale crop.")
