"""A grid of pictures with a heading over each column and a caption beside each row."""

import math
import subprocess
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

GAP = 4
SMALLEST = 56
TEXT_SIZE = 15
CAPTION_LETTERS = 36


def sheet(
    rows: Sequence[Sequence[np.ndarray]], columns: Sequence[str] = (), captions: Sequence[str] = ()
) -> np.ndarray:
    """Lay out rows of H×W×3 uint8 pictures, of any sizes, on white. Tiny ones are enlarged."""
    zoom = math.ceil(SMALLEST / max(max(picture.shape[:2]) for row in rows for picture in row))
    rows = [[picture.repeat(zoom, 0).repeat(zoom, 1) for picture in row] for row in rows]
    if columns:
        rows = [[_text(heading) for heading in columns], *rows]
    if captions:
        labels = [_paragraph(caption) for caption in captions]
        corner = [_text("")] if columns else []
        rows = [[label, *row] for label, row in zip(corner + labels, rows, strict=True)]

    heights = [max(cell.shape[0] for cell in row) for row in rows]
    widths = [
        max(row[place].shape[1] for row in rows if place < len(row))
        for place in range(max(map(len, rows)))
    ]
    tops, lefts = (
        np.cumsum([0, *sides]) + GAP * np.arange(1, len(sides) + 2) for sides in (heights, widths)
    )
    page = np.full((tops[-1], lefts[-1], 3), 255, np.uint8)
    for row, top, height in zip(rows, tops, heights, strict=False):
        for cell, left, width in zip(row, lefts, widths, strict=False):
            y, x = top + (height - cell.shape[0]) // 2, left + (width - cell.shape[1]) // 2
            page[y : y + cell.shape[0], x : x + cell.shape[1]] = cell
    return page


def fit(picture: np.ndarray, longest: int) -> np.ndarray:
    """Shrink a picture, if need be, until its longer side is `longest`."""
    scale = longest / max(picture.shape[:2])
    if scale >= 1:
        return picture
    height, width = (max(1, round(side * scale)) for side in picture.shape[:2])
    return cv2.resize(picture, (width, height), interpolation=cv2.INTER_AREA)


def _paragraph(caption: str) -> np.ndarray:
    wrapped = [
        line
        for part in caption.splitlines()
        for line in textwrap.wrap(part, CAPTION_LETTERS, max_lines=3)
    ]
    lines = [_text(line) for line in wrapped or [""]]
    width = max(line.shape[1] for line in lines)
    margins = [((0, 0), (0, width - line.shape[1]), (0, 0)) for line in lines]
    return np.vstack(
        [np.pad(*each, constant_values=255) for each in zip(lines, margins, strict=True)]
    )


def _text(words: str) -> np.ndarray:
    """One line. A letter that no font has shows as its code, so that names stay distinct."""
    # A file's name need not be valid text, and OpenCV crashes on one that is not.
    words = words.encode(errors="backslashreplace").decode()
    lacking = {letter for letter in words if not _built_in(letter)}
    if lacking and (font := _system_font(frozenset(words))):
        label = Image.new("RGB", (math.ceil(font.getlength(words)) + 4, TEXT_SIZE + 6), "white")
        ImageDraw.Draw(label).text((2, TEXT_SIZE), words, "black", font, anchor="ls")
        return np.array(label)
    return _drawn(words.translate({ord(letter): ascii(letter)[1:-1] for letter in lacking}))


@cache
def _built_in(letter: str) -> bool:
    """OpenCV draws a question mark for a letter that it lacks, or one for each of its bytes."""
    marks = ("?", "?" * len(letter.encode()))
    return letter.isascii() or not any(np.array_equal(_drawn(letter), _drawn(m)) for m in marks)


def _system_font(letters: frozenset[str]) -> ImageFont.FreeTypeFont | None:
    """The plainest of fontconfig's fonts that has all the letters."""
    pattern = ":outline=true:charset=" + " ".join(f"{ord(letter):x}" for letter in letters)
    with suppress(OSError):
        listed = subprocess.run(["fc-list", "-f", "%{file}\n", pattern], capture_output=True)
        if files := listed.stdout.splitlines():
            plainest = min(files, key=lambda file: (b"Sans" not in file, len(file), file))
            return ImageFont.truetype(plainest, TEXT_SIZE)
    return None


def _drawn(words: str) -> np.ndarray:
    font, scale = cv2.FONT_HERSHEY_SIMPLEX, TEXT_SIZE / 30
    (width, _), _ = cv2.getTextSize(words, font, scale, 1)
    label = np.full((TEXT_SIZE + 6, width + 4, 3), 255, np.uint8)
    cv2.putText(label, words, (2, TEXT_SIZE), font, scale, (0, 0, 0), 1, cv2.LINE_AA)
    return label
