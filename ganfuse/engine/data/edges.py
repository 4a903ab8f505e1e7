"""Line drawings, dark on white: traced from photos, or taken as people drew them."""

import cv2
import numpy as np


def trace(grey: np.ndarray, size: tuple[int, int] | None) -> np.ndarray:
    """Canny's edges of an H×W×1 uint8 photo, found at `size` and returned at the photo's own."""
    height, width = grey.shape[:2]
    small = cv2.resize(grey, size[::-1], interpolation=cv2.INTER_AREA) if size else grey
    smooth = cv2.GaussianBlur(small, (0, 0), 1.2)
    across, down = cv2.spatialGradient(smooth)
    # Thresholds follow the photo's contrast, so that dull and busy photos get as many lines.
    strong = max(24.0, float(np.percentile(np.hypot(across[::2, ::2], down[::2, ::2]), 88)))
    lines = 255 - cv2.Canny(across, down, strong / 2, strong, L2gradient=True)
    return cv2.resize(lines, (width, height), interpolation=cv2.INTER_LINEAR)[:, :, None]


def as_drawing(grey: np.ndarray, size: tuple[int, int] | None) -> np.ndarray:
    """A drawing as it is, light lines on black inverted, and anything else traced as a photo."""
    # The widest stroke: a few of the model's pixels, or a broad pen on a large sheet.
    height, width = grey.shape[:2]
    zoom = max(1, height / size[0], width / size[1]) if size else 1
    stroke = max(round(5 * zoom), min(height, width) // 24)
    for candidate in (grey, 255 - grey):
        paper = int(np.percentile(candidate[::2, ::2], 75))
        # Closing wipes out strokes. What is left of a drawing is bare paper.
        bare = cv2.morphologyEx(candidate, cv2.MORPH_CLOSE, np.ones((stroke, stroke), np.uint8))
        if paper >= 200 and np.mean(bare < paper - 24) < 0.03 and np.mean(bare > paper + 24) < 0.03:
            return candidate
    return trace(grey, size)
