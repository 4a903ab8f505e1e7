"""Translate one image with an open pix2pix model, whole or in tiles."""

import logging
from collections import Counter
from collections.abc import Callable
from itertools import product
from typing import TYPE_CHECKING, cast

import numpy as np

from ganfuse.engine.data.sides import sides
from ganfuse.errors import GanfuseError
from ganfuse.export.models import OpenModel

if TYPE_CHECKING:
    from ganfuse.export.torch_model import TorchModel

log = logging.getLogger("ganfuse")

TILE = 1024
SMALLEST_TILE = 16
# On the CPU, an image whose activations would take more bytes than this is tiled.
WHOLE_BYTES = 2**31
# The fused kernels take seconds to start, which this many images of one size earn back.
FUSED_JOB = 2000


class Translation:
    """Called with a conformed H×W×C image, it returns the finished output. `count` will come."""

    def __init__(
        self, model: OpenModel, tile: int | None, noise: int | None, resize: bool, count: int
    ) -> None:
        if model.card["kind"] != "pix2pix":
            command = "sample" if model.card["kind"] == "cgan" else "tag"
            raise GanfuseError(
                f"{model.path} is a {model.card['kind']} model. Use `ganfuse {command}`."
            )
        if tile is not None and tile < SMALLEST_TILE:
            raise GanfuseError(f"--tile is at least {SMALLEST_TILE} pixels, not {tile}.")
        if noise is not None and not 0 <= noise < 2**63:
            raise GanfuseError(f"--noise takes a seed from 0 to 2**63 - 1, not {noise}.")
        self.model, self.tile, self.noise, self.resize, self.count = (
            model,
            tile,
            noise,
            resize,
            count,
        )
        self.source, self.target = sides(model.card)
        self.seed = {} if noise is None else {"seed": np.array([noise], np.int64)}
        self.sizes: Counter[tuple[int, ...]] = Counter()
        # Told the share of a tiled image that is done.
        self.progress: Callable[[float], None] = lambda share: None
        if model.exported:
            model.check_names(["image", *self.seed])
            if not resize and model.card["resize"]:
                raise GanfuseError(
                    f"{model.path} resizes inside its graph. Export it again with --no-resize."
                )
            if tile and (reason := self._why_whole()):
                raise GanfuseError(f"{model.path} cannot be tiled: {reason}")

    def __call__(self, image: np.ndarray) -> np.ndarray:
        height, width = image.shape[:2]
        if self.tile and max(height, width) > self.tile:
            return self._tiled(image, self.tile)
        if self._fits(height, width):
            return self._whole(image)
        if self.model.exported and (reason := self._why_whole()):
            raise GanfuseError(
                f"{height}×{width} does not fit in memory, and {self.model.path} "
                f"cannot be tiled: {reason}"
            )
        log.info("a %d×%d image is too large to run whole, so it runs in parts", height, width)
        return self._tiled(image, TILE)

    def _whole(self, image: np.ndarray) -> np.ndarray:
        batch = np.ascontiguousarray(image.transpose(2, 0, 1)[None], np.float32)
        if self.model.exported:
            output = self.model.run(image=batch, **self.seed)
        else:
            fused = self._fusing_pays(self._net_size(*image.shape[:2]))
            output = cast("TorchModel", self.model).translate(batch, self.noise, self.resize, fused)
        return self.target.finish(output[0].transpose(1, 2, 0))

    def _tiled(self, image: np.ndarray, tile: int) -> np.ndarray:
        if not self.model.exported:
            from ganfuse.export.large import translate_large

            return translate_large(
                cast("TorchModel", self.model), image, tile, self.resize, self.noise, self.progress
            )
        # Without statistics to share, a tile is exact if its margin covers all that it can see.
        net = self.model.card["generator"]
        multiple = 4 if net["type"] == "resnet" else 2 ** net["depth"]
        margin = 8 * net["residuals"] + 16 if net["type"] == "resnet" else 2 * multiple
        step = -(-tile // multiple) * multiple
        result = np.empty((*image.shape[:2], self.target.channels), self.target.dtype)
        for top, left in product(*(range(0, side, step) for side in image.shape[:2])):
            above, before = min(top, margin), min(left, margin)
            part = image[top - above : top + step + margin, left - before : left + step + margin]
            output = self._whole(part)[above : above + step, before : before + step]
            result[top : top + step, left : left + step] = output
            self.progress(top / len(image))
        return result

    def _why_whole(self) -> str | None:
        """Why tiles of an exported graph would not add up to the whole image."""
        card = self.model.card
        reasons = {
            "its norms take their statistics from each input, so every tile would get its own "
            "tone": card["generator"].get("norm", "image") == "image",
            "it resizes each input to the model's size": card["resize"],
            "it fills the centre of each input": card["task"] == "inpaint",
            "its noise depends on each input's size": self.seed,
        }
        reason = next((reason for reason, holds in reasons.items() if holds), None)
        return reason and f"{reason}. Use the run folder or the .safetensors model, which can."

    def _net_size(self, height: int, width: int) -> tuple[int, ...]:
        return tuple((self.resize and self.model.card["resize"]) or (height, width))

    def _fits(self, height: int, width: int) -> bool:
        net = self.model.card["generator"]
        multiple = 2 ** net.get("depth", 2)
        rows, columns = (side + -side % multiple for side in self._net_size(height, width))
        planes = sum(
            side.channels + len(side.palette) for side in (*self.source.pieces, self.target)
        )
        activations = net.get("width", 64) * (20 if net["type"] == "resnet" else 10)
        needed = rows * columns * activations + height * width * 16 * planes
        if needed <= WHOLE_BYTES:
            return True
        if self.model.exported:
            import psutil

            # A graph's tiles overlap widely, so they are the last resort.
            return needed <= psutil.virtual_memory().available
        return needed <= cast("TorchModel", self.model).free_gpu_bytes() // 2

    def _fusing_pays(self, size: tuple[int, ...]) -> bool:
        """fp16 is too coarse for deep outputs and for labels, and each size starts on its own."""
        self.sizes[size] += 1
        coarse = self.target.dtype == "uint8" and self.target.kind != "labels"
        expected = self.count * self.sizes[size] / max(self.sizes.total(), 32)
        return coarse and self.sizes[size] >= 16 and expected >= FUSED_JOB
