"""What one side of a pair holds, and how any image is brought into that form.

This file does not import torch.
"""

import logging
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

import cv2
import numpy as np

from ganfuse.engine.data import labels
from ganfuse.engine.data.edges import as_drawing
from ganfuse.engine.images import MAX_CHANNELS, Picture, as_image, read_picture
from ganfuse.errors import GanfuseError

ImageLike = str | os.PathLike[str] | np.ndarray | Picture
log = logging.getLogger("ganfuse")


@dataclass(frozen=True, kw_only=True)
class Side:
    """A model's input or target. The default is 8-bit RGB.

    `low` and `high`, one for each channel, are the values that the net sees as -1 and 1.
    """

    kind: Literal["image", "labels", "edges"] = "image"
    channels: int = 3
    dtype: str = "uint8"
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    # The last channel is opacity, so an image without it is opaque.
    alpha: bool = False
    # For labels: each class's id or colour, and whether the net has a channel for each class.
    palette: tuple[tuple[int, ...], ...] = ()
    one_hot: bool = False
    # For edges: the size at which a photo is traced, or None for its own.
    traced_at: tuple[int, int] | None = None
    # The file type that outputs are written in.
    suffix: str = ".png"
    # With extra inputs: the sides that are stacked to make this one.
    parts: tuple["Side", ...] = ()

    def __post_init__(self) -> None:
        if not 1 <= self.channels <= MAX_CHANNELS:
            raise GanfuseError(f"A side has 1 to {MAX_CHANNELS} channels, not {self.channels}.")
        for name, default in (("low", 0.0), ("high", 255.0)):
            values = getattr(self, name) or (default,) * self.channels
            object.__setattr__(self, name, tuple(float(value) for value in values))

    @classmethod
    def stack(cls, parts: Sequence["Side"]) -> "Side":
        """The side whose channels are those of `parts`, in order."""
        if len(parts) == 1:
            return parts[0]
        return cls(
            channels=sum(part.channels for part in parts),
            dtype=np.result_type(*(part.dtype for part in parts)).name,
            low=sum((part.low for part in parts), ()),
            high=sum((part.high for part in parts), ()),
            suffix=".tif",
            parts=tuple(parts),
        )

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Side":
        """The inverse of `to_json`. Missing keys take their defaults."""
        try:
            fields = dict(stored)
            fields["palette"] = tuple(map(tuple, stored.get("palette", ())))
            fields["traced_at"] = tuple(stored.get("traced_at") or ()) or None
            fields["parts"] = tuple(map(cls.from_json, stored.get("parts", ())))
            side = cls(**fields)
            sound = (
                np.dtype(side.dtype).kind in "uif"
                and side.suffix in (".png", ".tif", ".npy")
                and len(side.low) == len(side.high) == side.channels
                and bool(np.all(np.less(side.low, side.high)))
                and (side.kind == "labels") == (0 < len(side.palette) <= labels.MAX_LABELS)
                and all(len(entry) == side.channels for entry in side.palette)
                and all(0 < n <= 2**14 for n in side.traced_at or ())
            )
        except (TypeError, ValueError):
            sound = False
        if not sound:
            raise GanfuseError("The model's description of its images is damaged.")
        return side

    def to_json(self) -> dict[str, Any]:
        """Plain lists and numbers, for the model's card."""
        return _listed(asdict(self))

    @property
    def pieces(self) -> tuple["Side", ...]:
        """The stacked parts, or this side alone."""
        return self.parts or (self,)

    @property
    def net_channels(self) -> int:
        """How many channels the net has for this side."""
        return sum(len(part.palette) if part.one_hot else part.channels for part in self.pieces)

    @property
    def span(self) -> float:
        """The width of the value range over all channels: the peak for PSNR and SSIM."""
        return max(self.high) - min(self.low)

    def affine(self) -> tuple[np.ndarray, np.ndarray]:
        """Scale and shift, for each channel, from the data's units to -1..1."""
        scale = 2 / np.subtract(self.high, self.low)
        return scale, -1 - scale * self.low

    def codes(self) -> np.ndarray:
        """For labels: what the net sees for each class, K×`net_channels`."""
        if self.one_hot:
            return 2 * np.eye(len(self.palette)) - 1
        scale, shift = self.affine()
        return np.array(self.palette) * scale + shift

    def describe(self) -> str:
        """A phrase for people."""
        if self.parts:
            return " + ".join(part.describe() for part in self.parts)
        if self.kind == "labels":
            form = "ids" if self.channels == 1 else "colours"
            return f"label map, {len(self.palette)} classes as {form}"
        if self.kind == "edges":
            return "line drawing, dark on white"
        colours = self.channels - self.alpha
        layout = {1: "grey", 3: "RGB"}.get(colours, f"{colours} channels")
        layout += " with alpha" * self.alpha
        return f"{layout}, {self.dtype}, {min(self.low):.6g} to {max(self.high):.6g}"

    def read(self, image: ImageLike, *extra: ImageLike) -> np.ndarray:
        """Decode a file (or take an array) and conform it. Errors name the file.

        A stacked side takes one image for each part, or one that holds all the channels.
        """
        if extra:
            if len(extra) + 1 != len(self.pieces):
                raise GanfuseError(
                    f"The model takes {len(self.pieces) - 1} extra inputs, not {len(extra)}."
                )
            layers = [p.read(i) for p, i in zip(self.parts, (image, *extra), strict=True)]
            if len({layer.shape[:2] for layer in layers}) > 1:
                raise GanfuseError(f"{_name(image)}: its extra inputs have other sizes")
            return np.concatenate(layers, axis=2, dtype=self.dtype)
        picture = read_picture(image) if isinstance(image, str | os.PathLike) else image
        try:
            if isinstance(picture, Picture):
                return self.conform(picture.pixels, picture.alpha)
            return self.conform(picture)
        except GanfuseError as error:
            raise GanfuseError(f"{_name(image)}: {error}") from None

    def conform(self, array: np.ndarray, alpha: bool | None = None) -> np.ndarray:
        """An image as H×W×`channels` of `dtype`. Values outside the range are kept.

        `alpha` says whether the last channel is opacity; by default a fourth unsigned one is.
        """
        pixels = as_image(array)
        if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
            raise GanfuseError("holds NaN or infinite values. Replace them with real ones.")
        if self.parts:
            return self._conform_stacked(pixels)
        if alpha is None:
            count = pixels.shape[2]
            alpha = (count == 4 and pixels.dtype.kind == "u") or (
                count == 2 and pixels.dtype == np.uint8
            )
        pixels = self._match_channels(pixels, alpha)
        if self.kind == "labels":
            return self._snap(pixels)
        pixels = self._match_dtype(pixels)
        return as_drawing(pixels, self.traced_at) if self.kind == "edges" else pixels

    def finish(self, output: np.ndarray) -> np.ndarray:
        """A model's H×W×C float output in the targets' dtype; labels are snapped to the palette."""
        if self.kind == "labels":
            return np.array(self.palette, self.dtype)[self.classes(output)]
        return cast(output, self.dtype)

    def classes(self, array: np.ndarray) -> np.ndarray:
        """For labels: the index of each pixel's nearest palette entry, H×W uint8."""
        return labels.nearest(array, np.array(self.palette))

    def show(self, array: np.ndarray) -> np.ndarray:
        """An H×W×C image of this side as H×W×3 uint8, for people to look at."""
        if self.parts:
            return self.parts[0].show(array[:, :, : self.parts[0].channels])
        if self.kind == "labels" and (self.channels == 1 or not labels.distinct(self.palette)):
            return labels.display_colours(len(self.palette))[self.classes(array)]
        if array.dtype != np.uint8 or set(self.low) != {0} or set(self.high) != {255}:
            scale, shift = (np.float32(127.5) * term.astype(np.float32) for term in self.affine())
            array = cast(array * scale + (shift + np.float32(127.5)), "uint8")
        if self.alpha:
            array = _flatten(array)
        count = array.shape[2]
        if count <= 3:
            # Two channels show as magenta and green, the usual pair in microscopy.
            return np.ascontiguousarray(array[:, :, [[0, 0, 0], [0, 1, 0], [0, 1, 2]][count - 1]])
        bands = np.array_split(array, 3, axis=2)
        return cast(np.stack([band.mean(2, dtype=np.float32) for band in bands], 2), "uint8")

    def _conform_stacked(self, pixels: np.ndarray) -> np.ndarray:
        if pixels.shape[2] != self.channels:
            raise GanfuseError(
                f"has {pixels.shape[2]} channels, but the model stacks {self.channels} from "
                f"{len(self.parts)} inputs. Give the others with --extra-input."
            )
        return cast(pixels, self.dtype)

    def _match_channels(self, pixels: np.ndarray, alpha: bool) -> np.ndarray:
        count = pixels.shape[2]
        if count == self.channels:
            return pixels
        have, want = count - alpha, self.channels - self.alpha
        if not {have, want} <= {1, 3} or (self.alpha and pixels.dtype.kind != "u"):
            raise GanfuseError(f"has {count} channels, where {self.channels} are needed")
        if alpha and not self.alpha and self.kind != "labels":
            pixels = _flatten(pixels)
        colour, opacity = pixels[:, :, :have], pixels[:, :, have:]
        if have < want:
            colour = np.repeat(colour, 3, axis=2)
        elif have > want:
            if self.kind == "labels" and np.ptp(colour, axis=2).any():
                raise GanfuseError("is in colour, but the model's labels are ids")
            grey = cv2.cvtColor(colour.astype(np.float32), cv2.COLOR_RGB2GRAY)
            colour = cast(grey[:, :, None], pixels.dtype.name)
        if not self.alpha:
            return np.ascontiguousarray(colour)
        if not alpha:
            opacity = np.full_like(pixels[:, :, :1], np.iinfo(pixels.dtype).max)
        return np.concatenate([colour, opacity], axis=2)

    def _match_dtype(self, pixels: np.ndarray) -> np.ndarray:
        if pixels.dtype == self.dtype:
            return pixels
        if self.dtype == "uint8":
            if pixels.dtype == np.uint16:
                return cast(pixels / np.float32(257), "uint8")
            least, most = pixels.min(), pixels.max()
            if least < 0 or most > 255 or (pixels.dtype.kind == "f" and 0 < most <= 1):
                raise GanfuseError(
                    f"holds {pixels.dtype} values from {least:.6g} to {most:.6g}, where 8-bit "
                    "values are needed. Scale it to span 0 to 255."
                )
        elif pixels.dtype == np.uint8 and not (min(self.low) >= 0 and 200 <= max(self.high) <= 255):
            raise GanfuseError(
                f"is 8-bit, where {self.dtype} values from {min(self.low):.6g} to "
                f"{max(self.high):.6g} are needed. Save it in those units."
            )
        return cast(pixels, self.dtype)

    def _snap(self, pixels: np.ndarray) -> np.ndarray:
        widened = self.dtype == "uint8" and pixels.dtype == np.uint16 and not (pixels % 257).any()
        if self.channels > 1 or widened:
            pixels = self._match_dtype(pixels)
        snapped = self.finish(pixels)
        if np.array_equal(snapped, pixels):
            return snapped
        if not labels.distinct(self.palette):
            unknown = pixels[(snapped != pixels).any(2)][0].tolist()
            raise GanfuseError(
                f"holds the label {unknown[0] if len(unknown) == 1 else unknown}, which is not "
                f"among the model's {len(self.palette)} classes"
            )
        gap = cv2.absdiff(snapped.astype(np.float32), pixels.astype(np.float32))
        unsure = cv2.inRange(gap, (0,) * self.channels, (1.5 * labels.APART,) * self.channels) == 0
        if (share := unsure.mean()) <= 0.5:
            return labels.fill_borders(snapped, unsure)
        log.warning("%.0f%% of a label map is far from every class's colour.", 100 * share)
        return snapped


def sides(card: dict[str, Any]) -> tuple[Side, Side]:
    """A pix2pix model's input and target."""
    return Side.from_json(card["input"]), Side.from_json(card["target"])


def cast(array: np.ndarray, dtype: str) -> np.ndarray:
    """Convert, rounding and saturating where the dtype is an integer."""
    if array.dtype != dtype and np.dtype(dtype).kind != "f":
        limits = np.iinfo(dtype)
        wide = array.astype(np.float32 if limits.bits <= 16 else np.float64)
        array = np.rint(wide.clip(limits.min, limits.max, out=wide), out=wide)
    return np.ascontiguousarray(array, dtype)


def _flatten(pixels: np.ndarray) -> np.ndarray:
    """Lay an image with alpha over white, as a viewer does."""
    top = np.iinfo(pixels.dtype).max
    colour, opacity = pixels[:, :, :-1], pixels[:, :, -1:]
    if opacity.min() == top:
        return np.ascontiguousarray(colour)
    return cast(top - (top - colour) * (opacity / np.float32(top)), pixels.dtype.name)


def _name(image: ImageLike) -> str:
    return str(image) if isinstance(image, str | os.PathLike) else "An image"


def _listed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _listed(item) for key, item in value.items()}
    return [_listed(item) for item in value] if isinstance(value, tuple) else value
