"""The loss of `verdict.py` and its gradient, by one program, so that the sum has a fixed order."""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from ganfuse.kernels.common_triton import wait_for_inputs
from ganfuse.kernels.launch import launch, power_of_two
from ganfuse.kernels.verdict import Verdict


@triton.jit
def _loss(
    scores: tl.tensor, pitch: tl.tensor, fake_labels: tl.tensor, fake_pitch: tl.tensor,
    real_labels: tl.tensor, real_pitch: tl.tensor, loss: tl.tensor, gradient: tl.tensor,
    ROWS: tl.constexpr, FAKES: tl.constexpr, CLASSES: tl.constexpr, KIND: tl.constexpr,
    WEIGHT: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    wait_for_inputs(OVERLAP)
    total = tl.zeros((BM,), tl.float32)
    for start in range(0, ROWS, BM):
        row = start + tl.arange(0, BM)
        inside, fake = row < ROWS, row < FAKES
        verdict = tl.load(scores + row * pitch, inside, 0.0)
        if CLASSES:
            label = tl.load(fake_labels + row * fake_pitch, fake, 0)
            label += tl.load(real_labels + (row - FAKES) * real_pitch, inside & ~fake, 0)
            verdict += tl.load(scores + row * pitch + 1 + label, inside, 0.0)

        sign = tl.where(fake, 1.0, -1.0)
        if KIND == "least-squares":
            gap = tl.where(fake, verdict, verdict - 1)
            cost, slope = gap * gap, 2 * gap
        elif KIND == "cross-entropy":
            cost = tl.where(sign * verdict < 0, 0.0, sign * verdict)
            cost += tl.log(1 + tl.exp(-tl.abs(verdict)))
            slope = sign * tl.sigmoid(sign * verdict)
        elif FAKES:
            cost = tl.where(sign * verdict <= -1, 0.0, 1 + sign * verdict)
            slope = tl.where(sign * verdict <= -1, 0.0, sign)
        else:
            cost, slope = -verdict, sign
        total += tl.where(inside, cost / ROWS, 0.0)
        out = gradient + row * (1 + 2 * CLASSES)
        tl.store(out, slope / ROWS, inside)

        if CLASSES:
            column = tl.arange(0, BN)[None, :]
            both, chosen = inside[:, None] & (column < CLASSES), column == label[:, None]
            tl.store(out[:, None] + 1 + column, tl.where(chosen, slope[:, None] / ROWS, 0.0), both)
            logits = tl.load(scores + row[:, None] * pitch + 1 + CLASSES + column, both, -1e30)
            logits -= tl.max(logits, 1)[:, None]
            logits -= tl.log(tl.sum(tl.exp(logits), 1))[:, None]
            share = tl.where(inside & ~fake, WEIGHT / (ROWS - FAKES), 0.0)
            total -= share * tl.sum(tl.where(chosen, logits, 0.0), 1)
            surprise = share[:, None] * (tl.exp(logits) - chosen.to(tl.float32))
            tl.store(out[:, None] + 1 + CLASSES + column, surprise, both)
    tl.store(loss, tl.sum(total, 0))


def loss(rule: Verdict, scores: Tensor, labels: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The loss, and its gradient by the scores."""
    rows, classes = len(scores), scores.shape[1] // 2
    scores = scores if scores.stride(1) == 1 else scores.contiguous()
    fake, real = (labels[0], labels[-1]) if classes else (scores, scores)
    total = scores.new_empty(())
    gradient = torch.empty_like(scores, memory_format=torch.contiguous_format)
    columns = power_of_two(max(1, classes))
    launch(
        _loss,
        (1,),
        *(item for tensor in (scores, fake, real) for item in (tensor, tensor.stride(0))),
        total,
        gradient,
        ROWS=rows,
        FAKES=rule.fakes(rows),
        CLASSES=classes,
        KIND=rule.kind,
        WEIGHT=float(rule.classifier_weight),
        BM=min(max(256, power_of_two(rows)), max(1, 4096 // columns)),
        BN=columns,
        num_warps=8 if classes or rows <= 512 else 16,
    )
    return total, gradient
