"""Read and write image files at their full depth, as H×W×C arrays. This file does not import torch.

Pillow reads headers, OpenCV decodes PNG and JPEG (Pillow would cut 16-bit colour to 8 bits), and
tifffile reads TIFF.
"""

import importlib.util
import io
import math
import os
import struct
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageFile

from ganfuse.errors import GanfuseError
from ganfuse.files import atomic

SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".jfif", ".webp", ".bmp", ".tif", ".tiff", ".npy"})
MAX_PIXELS = 2**29
MAX_VALUES = 2**32
MAX_CHANNELS = 64

_ORIENTATION_TAG = 274
_SIGNATURES = {
    "jpeg": (b"\xff\xd8\xff",),
    "png": (b"\x89PNG",),
    "webp": (b"RIFF",),
    "bmp": (b"BM",),
    "tiff": (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
    "npy": (b"\x93NUMPY",),
}


class Picture(NamedTuple):
    """Decoded pixels, and what the file says about them."""

    pixels: np.ndarray
    # Whether the last channel is opacity and not a measurement.
    alpha: bool = False
    format: str = "array"
    # An 8-bit grey or RGB file, which any decoder reads alike.
    plain: bool = False


def read_image(path: str | os.PathLike[str]) -> np.ndarray:
    """A file's pixels, upright, as H×W×C in the file's own dtype. Colour is RGB or RGBA."""
    return read_picture(path).pixels


def read_picture(path: str | os.PathLike[str]) -> Picture:
    """Like `read_image`, with the file's own account of its channels."""
    try:
        with open(path, "rb") as file:
            start = file.read(8)
            kind = next((k for k, signs in _SIGNATURES.items() if start.startswith(signs)), None)
            if kind is None:
                what = "is not a PNG, JPEG, WebP, BMP, TIFF or .npy image" if start else "is empty"
                raise GanfuseError(what)
            file.seek(0)
            if kind == "npy":
                picture = _read_npy(path)
            else:
                picture = _read_tiff(file) if kind == "tiff" else _read_photo(file.read(), kind)
        return picture._replace(pixels=as_image(picture.pixels))
    except GanfuseError as error:
        raise GanfuseError(f"{path}: {error}") from None
    except MemoryError:
        raise GanfuseError(f"{path}: does not fit in memory. Cut it into smaller images.") from None
    except Exception as error:  # Decoders raise nearly any type on a damaged file.
        reason = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
        raise GanfuseError(f"{path}: cannot be read ({reason})") from None


def read_plain(path: str, channels: int) -> np.ndarray:
    """A file whose `Picture` was plain, as 1 or 3 channels, without parsing its header again.

    Parsing holds the GIL, which would cap a loader's threads.
    """
    flags = cv2.IMREAD_GRAYSCALE if channels == 1 else cv2.IMREAD_COLOR_RGB
    data = read_bytes(path)
    try:
        pixels = _decode(data, flags | cv2.IMREAD_IGNORE_ORIENTATION * (data[0] != 0xFF))
    except GanfuseError as error:
        raise GanfuseError(f"{path}: {error}") from None
    return pixels.reshape(*pixels.shape[:2], channels)


def read_bytes(path: str) -> bytes:
    """A file, still encoded."""
    try:
        with open(path, "rb", buffering=0) as file:
            content = file.readall()
    except OSError as error:
        raise GanfuseError(f"{path}: cannot be read ({error.strerror})") from None
    if not content:
        raise GanfuseError(f"{path}: is empty")
    return content


def as_image(array: Any) -> np.ndarray:
    """An H×W or H×W×C array of numbers as contiguous H×W×C. Booleans become 0 and 255."""
    pixels = np.asarray(array)
    if pixels.dtype.kind not in "buif":
        raise GanfuseError(f"holds {pixels.dtype} values, which are not real numbers")
    if pixels.ndim == 2:
        pixels = pixels[:, :, None]
    if pixels.ndim != 3 or pixels.size == 0 or pixels.shape[2] > MAX_CHANNELS:
        raise GanfuseError(
            f"has shape {pixels.shape}, but an image is H×W or H×W×C with C up to {MAX_CHANNELS}"
        )
    if pixels.dtype == bool:
        return pixels.astype(np.uint8) * np.uint8(255)
    return np.ascontiguousarray(pixels, pixels.dtype.newbyteorder("="))


def write_image(path: str | os.PathLike[str], array: np.ndarray) -> None:
    """Write atomically in the suffix's format. A format that cannot hold the array is refused."""
    path, pixels = Path(path), as_image(array)
    suffix, channels = path.suffix.lower(), pixels.shape[2]
    depths = ("uint8", "uint16") if suffix == ".png" else ("uint8",)
    layouts = (1, 3, 4) if suffix in (".png", ".webp") else (1, 3)
    fits = suffix in SUFFIXES and pixels.dtype.name in depths and channels in layouts
    if not fits and suffix not in (".npy", ".tif", ".tiff"):
        raise GanfuseError(
            f"{path}: a {suffix or 'nameless'} file cannot hold {channels} channels of "
            f"{pixels.dtype}. Use .tif or .npy."
        )
    squeezed = pixels[:, :, 0] if channels == 1 else pixels
    with atomic(path) as temporary, open(temporary, "wb") as file:
        if suffix == ".npy":
            np.save(file, squeezed)
        elif suffix in (".tif", ".tiff"):
            import tifffile

            tifffile.imwrite(
                file,
                squeezed,
                photometric="rgb" if channels == 3 else "minisblack",
                planarconfig="contig" if channels > 1 else None,
            )
        else:
            written, encoded = cv2.imencode(suffix.replace("jfif", "jpg"), _swap_red_blue(pixels))
            if not written:
                raise GanfuseError(f"{path}: the image is too large for {suffix}. Use .tif.")
            file.write(encoded.data)


def _read_photo(data: bytes, kind: str) -> Picture:
    header = _open_header(data, kind)
    _check_size(header.height, header.width, 1)
    if kind != "jpeg" and getattr(header, "n_frames", 1) > 1:
        raise GanfuseError("is an animation. Save each frame as its own image.")
    exif = Image.Exif()
    with suppress(SyntaxError, struct.error):  # Viewers, too, pass over damaged EXIF.
        exif.load(header.info.get("exif", b""))
    orientation = exif.get(_ORIENTATION_TAG, 1)
    if kind in ("webp", "bmp") or header.mode == "CMYK":
        mode = "RGBA" if header.has_transparency_data else "RGB"
        pixels = np.array(header.convert("L" if header.mode in ("1", "L") else mode))
    elif kind == "jpeg" and header.mode == "RGB":
        pixels = _decode(data, cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)
    else:
        pixels = _swap_red_blue(_decode(data, cv2.IMREAD_UNCHANGED))
        if kind == "png" and data[25] == 4:  # Grey with alpha, which OpenCV widens to four.
            pixels = pixels[:, :, 2:]
    alpha = pixels.ndim == 3 and pixels.shape[2] in (2, 4)
    plain = header.mode in ("L", "RGB") and pixels.dtype == np.uint8 and not alpha
    # Decoders differ on where PNG and WebP keep their orientation.
    plain = plain and (kind == "jpeg" or orientation == 1)
    return Picture(_upright(pixels, orientation), alpha, kind, plain)


def _open_header(data: bytes, kind: str) -> ImageFile.ImageFile:
    """Pillow's reader for one format. `Image.open` would apply a pixel limit far below ours."""
    name = {"jpeg": "Jpeg", "png": "Png", "webp": "WebP", "bmp": "Bmp"}[kind]
    plugin = importlib.import_module(f"PIL.{name}ImagePlugin")
    return getattr(plugin, f"{name}ImageFile")(io.BytesIO(data))


def _decode(data: bytes, flags: int) -> np.ndarray:
    # libpng prints a warning each time it meets a common kind of colour profile, which is unused.
    if data.startswith(b"\x89PNG"):
        start = 8
        while (chunk := data[start + 4 : start + 8]) not in (b"IDAT", b""):
            end = start + 12 + int.from_bytes(data[start : start + 4])
            if chunk == b"iCCP":
                data = data[:start] + data[end:]
                break
            start = end
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if pixels is None:
        raise GanfuseError("cannot be read (the file is damaged or cut short)")
    return pixels


def _read_tiff(file: io.BufferedReader) -> Picture:
    import tifffile

    with tifffile.TiffFile(file) as tiff:
        series = tiff.series[0]
        page = series.keyframe
        if any(other.shape == series.shape for other in tiff.series[1:]):
            raise GanfuseError(f"holds {len(tiff.series)} images. Save each in its own file.")
        kept = [
            (a, n) for a, n in zip(series.axes, series.shape, strict=True) if n > 1 or a in "YX"
        ]
        axes, shape = "".join(a for a, _ in kept), tuple(n for _, n in kept)
        channel_axis = _channel_axis(shape, axes)
        kind = tifffile.PHOTOMETRIC(page.photometric).name
        try:
            pixels = series.asarray().reshape(shape)
        except (ValueError, ImportError):
            if importlib.util.find_spec("imagecodecs") or kind not in ("RGB", "MINISBLACK"):
                raise
            if axes not in ("YX", "YXS") or page.samplesperpixel not in (1, 3):
                raise
            # Without imagecodecs, OpenCV still reads the common compressions, and turns them.
            file.seek(0)
            return Picture(
                _swap_red_blue(_decode(file.read(), cv2.IMREAD_UNCHANGED)), False, "tiff"
            )
        if channel_axis is not None:
            pixels = np.moveaxis(pixels, channel_axis, -1)
        alpha = page.samplesperpixel in (2, 4) and tuple(page.extrasamples) in ((1,), (2,))
        # Writers call any fourth band alpha. In a scan, it is one only if something is opaque.
        alpha = alpha and (pixels.dtype == np.uint8 or pixels[:, :, -1].max() == 65535)
        alpha = bool(alpha and pixels.dtype.kind == "u")
        if kind == "PALETTE" and page.colormap is not None and pixels.ndim == 2:
            colours: np.ndarray = page.colormap.T
            colours = colours >> 8 if colours.max() > 255 else colours
            pixels = colours.astype(np.uint8)[pixels.astype(np.uint16)]
        elif kind == "MINISWHITE" and pixels.dtype.kind in "bu":
            pixels = ~pixels if pixels.dtype == bool else (2**page.bitspersample - 1) - pixels
        elif kind == "SEPARATED" and pixels.shape[2:] == (4,) and pixels.dtype.kind == "u":
            top = np.iinfo(pixels.dtype).max
            light = (top - pixels).astype(np.float32)
            pixels = np.rint(light[:, :, :3] * light[:, :, 3:] / top).astype(pixels.dtype)
        elif kind not in ("MINISBLACK", "MINISWHITE", "RGB", "CFA", "LINEAR_RAW") and not (
            kind == "YCBCR" and page.compression in (6, 7)  # JPEG's decoder gives RGB.
        ):
            raise GanfuseError(f"is a TIFF in the {kind} colour space. Save it as RGB.")
        orientation = page.tags.valueof(_ORIENTATION_TAG, 1)
    return Picture(_upright(pixels, orientation), alpha, "tiff")


def _read_npy(path: str | os.PathLike[str]) -> Picture:
    stored = np.load(path, mmap_mode="r", allow_pickle=False)
    while stored.ndim > 3 and stored.shape[0] == 1:
        stored = stored[0]
    axis = _channel_axis(stored.shape, "Q" * stored.ndim)
    pixels = stored if axis is None else np.moveaxis(stored, axis, -1)
    return Picture(np.array(pixels, order="C"), format="npy")


def _channel_axis(shape: tuple[int, ...], axes: str) -> int | None:
    """Where the channels are, given tifffile's axis letters. Q and I stand for unnamed axes."""
    if len(shape) == 2:
        _check_size(shape[0], shape[1], 1)
        return None
    axis = None
    if len(shape) == 3 and (named := [i for i, letter in enumerate(axes) if letter in "CS"]):
        axis = named[0] if len(named) == 1 else None
    elif len(shape) == 3 and axes[0] in "QI":
        # Channels come first or last, and are plainly fewer than rows and columns.
        ends = [end for end in (0, 2) if _few(shape[end], shape[1], shape[2 - end])]
        if not ends and shape[0] == shape[1] != shape[2] <= MAX_CHANNELS:
            ends = [2]  # A small square tile of many bands.
        axis = ends[0] if len(ends) == 1 else None
    if axis is None:
        names = "" if set(axes) & set("QI") else f" ({axes})"
        raise GanfuseError(
            f"is a volume of shape {shape}{names}, and its axes are ambiguous. Save each plane in "
            "its own file, or save a TIFF whose axes are named CYX."
        )
    height, width = (n for i, n in enumerate(shape) if i != axis)
    _check_size(height, width, shape[axis])
    return axis


def _few(channels: int, middle: int, far: int) -> bool:
    margin = 2 * channels if far <= MAX_CHANNELS else channels + 1
    return channels <= MAX_CHANNELS and margin <= min(middle, far)


def _check_size(height: int, width: int, channels: int) -> None:
    if height * width > MAX_PIXELS or math.prod((height, width, channels)) > MAX_VALUES:
        raise GanfuseError(
            f"is {height}×{width}, past the limit of {MAX_PIXELS:,} pixels and {MAX_VALUES:,} "
            "values. Cut it into smaller images."
        )


def _swap_red_blue(pixels: np.ndarray) -> np.ndarray:
    if pixels.ndim == 2 or pixels.shape[2] < 3:
        return pixels
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB if pixels.shape[2] == 3 else cv2.COLOR_BGRA2RGBA)


def _upright(pixels: np.ndarray, orientation: Any) -> np.ndarray:
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    return pixels[::-1] if orientation in (3, 4, 7, 8) else pixels
