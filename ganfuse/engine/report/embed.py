"""Putting data and pictures into a page that stands alone, and reading the data back."""

import base64
import json
from importlib.resources import files
from typing import Any

import cv2
import numpy as np

OPEN, CLOSE = '<script id="data" type="application/json">', "</script>"


def fill(package: str, template: str, data: Any) -> str:
    """A package's HTML template, with `data` as the JSON of its empty data element."""
    page = files(package).joinpath(template).read_text(encoding="utf-8")
    # With no "<" left in it, users' text cannot close the element.
    text = json.dumps(data, allow_nan=False, default=str).replace("<", "\\u003c")
    return page.replace(OPEN + CLOSE, OPEN + text + CLOSE)


def extract(page: str) -> Any:
    """The data of a filled page. Raises ValueError if it holds none."""
    return json.loads(page.partition(OPEN)[2].partition(CLOSE)[0])


def data_uri(picture: np.ndarray, lossless: bool) -> str:
    """An H×W×3 uint8 picture as the source of an <img>."""
    kind, options = ("png", []) if lossless else ("jpeg", [cv2.IMWRITE_JPEG_QUALITY, 90])
    _, encoded = cv2.imencode(f".{kind}", np.ascontiguousarray(picture[..., ::-1]), options)
    return f"data:image/{kind};base64,{base64.b64encode(encoded.tobytes()).decode()}"
