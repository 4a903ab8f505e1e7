"""Cut, mirror and scale a batch of windows out of images that lie end to end on the device.

pixels   P×C, contiguous; uint8, int16, uint16, int32 or float32
windows  N×3 int64, any row stride: the first pixel's index, the step to the next row, and the
         step to the next column (-1 mirrors)
result   N×C×H×W float32, channels-last: pixel × scale + shift, each of C values
"""

import torch
from torch import Tensor


def crop(
    pixels: Tensor, windows: Tensor, size: tuple[int, int], scale: Tensor, shift: Tensor
) -> Tensor:
    """Gather the windows in one pass."""
    first, down, across = windows[:, :, None, None].unbind(1)
    rows, columns = (torch.arange(side, device=pixels.device) for side in size)
    index = first + down * rows[:, None] + across * columns
    # torch cannot index uint16 on every device, but can move the same bits as int16.
    bits = pixels.view(torch.int16) if pixels.dtype == torch.uint16 else pixels
    return torch.addcmul(shift, bits[index].view(pixels.dtype).float(), scale).permute(0, 3, 1, 2)
