"""The paper's three scores for label maps, from a confusion matrix summed over images."""

import numpy as np


def confusion(predicted: np.ndarray, true: np.ndarray, classes: int) -> np.ndarray:
    """Counts of pixels: a row for each true class, a column for each predicted one."""
    cells = true.ravel().astype(np.int64) * classes + predicted.ravel()
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def label_scores(counts: np.ndarray) -> dict[str, float]:
    """Class accuracy averages over the true classes; IoU also over those only predicted."""
    right, true = counts.diagonal(), counts.sum(1)
    union = true + counts.sum(0) - right
    return {
        "pixel_accuracy": float(right.sum() / true.sum()),
        "class_accuracy": float(np.mean(right[true > 0] / true[true > 0])),
        "mean_iou": float(np.mean(right[union > 0] / union[union > 0])),
    }
