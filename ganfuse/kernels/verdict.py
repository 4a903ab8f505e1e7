"""A conditional GAN's loss. With Triton the loss and its gradient are one kernel.

scores   N×1 logits, or N×(1 + 2 × classes): a shared score, a score for each class, and a
         classifier's logits. The verdict is then the shared score plus the label's (Miyato and
         Koyama's projection), and the classifier's cross-entropy is added.
labels   for the wide form: int64, any stride; one tensor for each batch in `scores`
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from ganfuse.kernels.choice import REFERENCE, Candidate, Trial
from ganfuse.kernels.runtime import Runtime

LossKind = Literal["cross-entropy", "least-squares", "hinge"]


@dataclass(frozen=True)
class Verdict:
    """The mean loss of one player.

    The discriminator's scores are a batch of fakes and then one of reals, and its classifier
    learns from the reals alone. The generator's are fakes, which it wants to pass for real.
    """

    kind: LossKind
    player: Literal["discriminator", "generator"]
    classifier_weight: float = 0.0

    def __call__(self, scores: Tensor, labels: Sequence[Tensor] = ()) -> Tensor:
        runtime = None if torch.compiler.is_compiling() else Runtime.current()
        if runtime is None or not runtime.triton or scores.dtype != torch.float32:
            return self.reference(scores, labels)
        chosen = runtime.chooser.pick(
            f"loss {self.player} {self.kind} {'x'.join(map(str, scores.shape))}",
            _candidates,
            partial(_trial, runtime, self, scores.shape, len(labels)),
        )
        return _WithGradient.apply(scores, partial(chosen, self, labels=labels), runtime)

    def fakes(self, rows: int) -> int:
        """How many leading rows should be judged fake."""
        return rows // 2 if self.player == "discriminator" else 0

    def reference(self, scores: Tensor, labels: Sequence[Tensor]) -> Tensor:
        """The definition, in plain torch."""
        fakes, verdict, mistake = self.fakes(len(scores)), scores[:, 0], None
        if scores.shape[1] > 1:
            projections, logits = scores[:, 1:].chunk(2, 1)
            classes = torch.arange(logits.shape[1], device=scores.device)
            chosen = torch.cat(list(labels))[:, None] == classes
            verdict = verdict + (projections * chosen).sum(1)
            mistake = -(logits.log_softmax(1) * chosen)[fakes:].sum(1).mean()
        fake, real = verdict[:fakes], verdict[fakes:]
        if self.kind == "least-squares":
            costs = torch.cat([fake, real - 1]).square()
        elif self.kind == "cross-entropy":
            costs = F.softplus(torch.cat([fake, -real]))
        else:
            costs = F.relu(1 + torch.cat([fake, -real])) if fakes else -real
        return costs.mean() if mistake is None else costs.mean() + self.classifier_weight * mistake


class _WithGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, run: Candidate, runtime: Runtime) -> Tensor:
        ctx.one = runtime.constant(1.0)
        loss, ctx.gradient = run(scores)
        return loss

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        unweighted = grad.data_ptr() == ctx.one.data_ptr()
        return ctx.gradient if unweighted else ctx.gradient * grad, None, None


def _by_autograd(rule: Verdict, scores: Tensor, labels: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    with torch.enable_grad():
        scores = scores.detach().requires_grad_()
        loss = rule.reference(scores, labels)
        return loss.detach(), torch.autograd.grad(loss, scores)[0]


def _candidates() -> dict[str, Candidate]:
    from ganfuse.kernels import verdict_triton

    return {REFERENCE: _by_autograd, "triton": verdict_triton.loss}


def _trial(runtime: Runtime, rule: Verdict, shape: torch.Size, batches: int) -> Trial:
    scores = runtime.random(*shape, dtype=torch.float32, std=2) + 1
    labels = torch.arange(shape[0], device=runtime.device) * 7 % max(1, shape[1] // 2)
    return lambda candidate, _turn: candidate(rule, scores, labels.chunk(batches or 1))
