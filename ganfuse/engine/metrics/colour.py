"""The paper's measure of colourfulness: how far two sets' histograms of L, a and b overlap."""

import cv2
import numpy as np

AXES = ("l", "a", "b")


def lab_histograms(picture: np.ndarray) -> np.ndarray:
    """3×256 counts of an H×W×3 uint8 sRGB picture's L, a and b, rounded to whole units."""
    lab = cv2.cvtColor(picture.astype(np.float32) / 255, cv2.COLOR_RGB2Lab)
    bins = np.rint(lab).astype(np.int64).reshape(-1, 3) + 128
    return np.stack([np.bincount(axis, minlength=256) for axis in bins.T])


def intersections(first: np.ndarray, second: np.ndarray) -> dict[str, float]:
    """For each axis, the share that two sums of histograms have in common: 1 if they are alike."""
    shares = [counts / counts.sum(1, keepdims=True) for counts in (first, second)]
    return dict(zip(AXES, np.minimum(*shares).sum(1).tolist(), strict=True))
