"""Cut, mirror and scale a batch of windows out of images that lie end to end on the device.

pixels   P×C, contiguous; uint8, int16, uint16, int32 or float32
windows  N×3 int64, any row stride: the first pixel's index, the step to the next row, and the
         step to the next column (-1 mirrors)
result   N×C×H×W float32, channels-last: pixel × scale + shift, each of C values
"""

from functools import partial

import torch
from torch import Tensor

from ganfuse.kernels.choice import REFERENCE, Candidate, Trial
from ganfuse.kernels.runtime import Runtime


def crop(
    pixels: Tensor, windows: Tensor, size: tuple[int, int], scale: Tensor, shift: Tensor
) -> Tensor:
    """Gather the windows, through the active runtime's choice if there is one."""
    runtime, chosen = Runtime.current(), _reference
    if runtime is not None and runtime.triton and pixels.device.type == runtime.device.type:
        chosen = runtime.chooser.pick("crop", _candidates, partial(_trial, runtime))
    return chosen(pixels, windows, size, scale, shift)


def _reference(
    pixels: Tensor, windows: Tensor, size: tuple[int, int], scale: Tensor, shift: Tensor
) -> Tensor:
    first, down, across = windows[:, :, None, None].unbind(1)
    rows, columns = (torch.arange(side, device=pixels.device) for side in size)
    index = first + down * rows[:, None] + across * columns
    # torch cannot index uint16 on every device, but can move the same bits as int16.
    bits = pixels.view(torch.int16) if pixels.dtype == torch.uint16 else pixels
    return torch.addcmul(shift, bits[index].view(pixels.dtype).float(), scale).permute(0, 3, 1, 2)


def _candidates() -> dict[str, Candidate]:
    from ganfuse.kernels import copy_triton

    return {REFERENCE: _reference, "triton": copy_triton.crop}


def _trial(runtime: Runtime) -> Trial:
    pixels = (runtime.random(100 * 100, 3, dtype=torch.float32).abs() * 40).to(torch.uint8)
    windows = torch.tensor([[203, 100, 1], [199, 100, -1]], device=runtime.device)
    scale, shift = (runtime.random(3, dtype=torch.float32) for _ in range(2))
    return lambda candidate, _turn: [candidate(pixels, windows, (96, 80), scale, shift)]
