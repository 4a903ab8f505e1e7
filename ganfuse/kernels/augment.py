"""Differentiable augmentation (Zhao et al., 2020), which keeps D from memorising a small set.

D sees real and fake images through it alike, so G does not learn to draw the changes. Each image
changes in tone, moves by up to an eighth, and loses a patch. With Triton each pass is one kernel.

images   N×C×H×W in any layout; the kernels take float32
changes  N×7 values within ±0.5: brightness, saturation and contrast; the move, down and across;
         the patch's centre, down and across
"""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ganfuse.kernels.choice import REFERENCE, Candidate, Trial
from ganfuse.kernels.launch import MAX_ELEMENTS
from ganfuse.kernels.noise import noise
from ganfuse.kernels.runtime import Runtime

# As shares of the image's side: the range of the moves, and half the patch's side.
MOVE, PATCH = 0.25, 0.2


def draw_changes(keys: Tensor, stream: int) -> Tensor:
    """The changes for each key."""
    return noise(keys, stream, 7, "uniform") / math.sqrt(12)


def augment(images: Tensor, changes: Tensor, tone: bool = True) -> Tensor:
    """Without `tone` the values stay as they are, as those of a condition must."""
    runtime = Runtime.current()
    suits = images.dtype == torch.float32 and images.numel() < MAX_ELEMENTS
    if runtime is None or not runtime.triton or not suits:
        return _reference(images, changes, tone)
    return runtime.chooser.pick("augment", _candidates, partial(_trial, runtime))(
        images, changes, tone
    )


def _reference(images: Tensor, changes: Tensor, tone: bool) -> Tensor:
    count, _, height, width = images.shape
    brightness, saturation, contrast = changes[:, :3, None, None, None].to(images.dtype).unbind(1)
    down, across, patch_row, patch_column = changes[:, 3:, None, None].unbind(1)
    if tone:
        grey = images.mean(1, keepdim=True)
        images = (images + (images - grey) * saturation) * (1 + contrast) + brightness

    rows = torch.arange(height, device=images.device)[:, None]
    columns = torch.arange(width, device=images.device)
    from_row = rows + (down * (height * MOVE) + 0.5).floor().long()
    from_column = columns + (across * (width * MOVE) + 0.5).floor().long()
    inside = (from_row >= 0) & (from_row < height) & (from_column >= 0) & (from_column < width)
    patch = ((rows - (patch_row + 0.5) * height).abs() < PATCH * height) & (
        (columns - (patch_column + 0.5) * width).abs() < PATCH * width
    )
    # Wrapping makes the move a permutation, so its gradient never adds two values in one place.
    place = (from_row % height * width + from_column % width).reshape(count, -1, 1)
    pixels = images.permute(0, 2, 3, 1).flatten(1, 2)
    moved = pixels.gather(1, place.expand_as(pixels)).unflatten(1, (height, width))
    return (moved * (inside & ~patch)[..., None]).permute(0, 3, 1, 2)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, changes: Tensor, tone: bool) -> Tensor:
        from ganfuse.kernels import augment_triton

        ctx.run = partial(augment_triton.augment, changes=changes, tone=tone)
        return ctx.run(images, backward=False)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return ctx.run(grad, backward=True), None, None


def _candidates() -> dict[str, Candidate]:
    return {REFERENCE: _reference, "triton": _Fused.apply}


def _trial(runtime: Runtime) -> Trial:
    images, grad = (runtime.random(4, 3, 96, 80, dtype=torch.float32) for _ in range(2))
    changes = runtime.random(4, 7, dtype=torch.float32).sin() / 2

    @torch.enable_grad()
    def run(candidate: Candidate, _turn: int) -> list[Tensor]:
        given = images.detach().requires_grad_()
        shown = candidate(given, changes, True)
        return [shown.detach(), *torch.autograd.grad(shown, given, grad)]

    return run
