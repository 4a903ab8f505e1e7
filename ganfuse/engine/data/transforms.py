"""Operations on N×C×H×W tensors that training and prediction share. All of them can be exported."""

import torch
import torch.nn.functional as F
from torch import Tensor

# sRGB's primaries in XYZ, each row divided by the D65 white point.
_TO_XYZ = (
    (0.412453 / 0.95047, 0.357580 / 0.95047, 0.180423 / 0.95047),
    (0.212671, 0.715160, 0.072169),
    (0.019334 / 1.08883, 0.119193 / 1.08883, 0.950227 / 1.08883),
)
_TO_RGB = (
    (3.240481 * 0.95047, -1.537152, -0.498536 * 1.08883),
    (-0.969255 * 0.95047, 1.875990, 0.041556 * 1.08883),
    (0.055647 * 0.95047, -0.204041, 1.057311 * 1.08883),
)


def to_lab(rgb: Tensor) -> tuple[Tensor, Tensor]:
    """From sRGB in -1..1 to the paper's L / 50 - 1 and ab / 110."""
    unit = (rgb + 1) / 2
    linear = torch.where(unit > 0.04045, ((unit.clamp(min=0) + 0.055) / 1.055) ** 2.4, unit / 12.92)
    xyz = _mix(linear, _TO_XYZ)
    bent = torch.where(xyz > 0.008856, xyz.clamp(min=0) ** (1 / 3), 7.787 * xyz + 16 / 116)
    x, y, z = bent.split(1, dim=1)
    return (116 * y - 66) / 50, torch.cat([(x - y) * (500 / 110), (y - z) * (200 / 110)], 1)


def from_lab(lightness: Tensor, ab: Tensor) -> Tensor:
    """The inverse of `to_lab`, clipped to sRGB."""
    y = (50 * lightness + 66) / 116
    bent = torch.cat([y + ab[:, :1] * (110 / 500), y, y - ab[:, 1:] * (110 / 200)], 1).clamp(min=0)
    xyz = torch.where(bent > 0.2068966, bent**3, (bent - 16 / 116) / 7.787)
    linear = _mix(xyz, _TO_RGB).clamp(0, 1)
    return (
        2 * torch.where(linear > 0.0031308, 1.055 * linear ** (1 / 2.4) - 0.055, 12.92 * linear) - 1
    )


def hole(image: Tensor) -> Tensor:
    """H×W booleans that mark the central square of half the side, which inpainting fills."""
    marks = []
    for side in image.shape[2:]:
        place = torch.arange(side, device=image.device)
        marks.append((place >= side // 4) & (place < side - side // 4))
    return marks[0][:, None] & marks[1]


def resize(image: Tensor, height: int, width: int) -> Tensor:
    """Antialiased bicubic resizing, equal to Pillow's."""
    if torch.compiler.is_exporting():
        # TensorRT's Resize cannot antialias, so the graph applies the same weights as matrices.
        rows, columns = _weights(image, 2, height), _weights(image, 3, width)
        return rows @ image @ columns.T
    if image.shape[2:] == (height, width):
        return image
    return F.interpolate(image, (height, width), mode="bicubic", antialias=True)


def resize_nearest(image: Tensor, height: int, width: int) -> Tensor:
    """Take the pixel under each new pixel's centre, in exact integer arithmetic."""
    for dim, side in ((2, height), (3, width)):
        centres = (2 * torch.arange(side, device=image.device) + 1) * image.shape[dim]
        image = image.index_select(dim, centres // (2 * side))
    return image


def _mix(image: Tensor, matrix: tuple[tuple[float, float, float], ...]) -> Tensor:
    # Python numbers, unlike a tensor, need no copy to the device inside a CUDA graph.
    first, second, third = image.split(1, dim=1)
    return torch.cat([a * first + b * second + c * third for a, b, c in matrix], 1)


def _weights(image: Tensor, dim: int, side: int) -> Tensor:
    old, new = (
        torch.arange(n, device=image.device).float() + 0.5 for n in (image.shape[dim], side)
    )
    step = (old[-1] + 0.5) / (new[-1] + 0.5)
    x = (old - new[:, None] * step).abs() / step.clamp(min=1)
    near, far = (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2
    weights = torch.where(x < 1, near, far * (x < 2))
    return weights / weights.sum(1, keepdim=True)
