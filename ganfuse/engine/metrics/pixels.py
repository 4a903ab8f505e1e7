"""Scores that compare an output with its own target, pixel by pixel, in the data's units.

Images are H×W×C. `span` is the width of their range, and `low` its start.
"""

import numpy as np

# What a perfect image scores, so that a mean over images stays finite.
HIGHEST_PSNR = 100.0
SSIM_WINDOW = 11


def mae(output: np.ndarray, target: np.ndarray) -> float:
    """The mean absolute error."""
    return float(np.abs(output.astype(np.float64) - target).mean())


def psnr(output: np.ndarray, target: np.ndarray, span: float) -> float:
    """The peak signal-to-noise ratio in dB."""
    from skimage.metrics import peak_signal_noise_ratio

    with np.errstate(divide="ignore"):
        decibels = peak_signal_noise_ratio(
            target.astype(float), output.astype(float), data_range=span
        )
    return min(float(decibels), HIGHEST_PSNR)


def ssim(output: np.ndarray, target: np.ndarray, span: float, low: float) -> float:
    """Structural similarity with Wang et al.'s Gaussian window, which must fit the image.

    Its luminance term needs values that are not negative, so a range below zero is lifted.
    """
    from skimage.metrics import structural_similarity

    output, target = ((image.astype(float) - min(low, 0)) / span for image in (output, target))
    return float(
        structural_similarity(
            output,
            target,
            data_range=1,
            channel_axis=2,
            gaussian_weights=True,
            use_sample_covariance=False,
        )
    )
