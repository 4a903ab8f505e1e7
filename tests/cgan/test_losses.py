"""The loss and noise kernels."""

import pytest
import torch
import torch.nn.functional as F

from ganfuse.kernels.noise import noise
from ganfuse.kernels.verdict import Verdict
from tests.kernels.harness import DEVICE, runtime_for


def by_the_book(kind, player, scores, labels):
    verdict, extra = scores[:, 0], 0
    first = len(scores) // 2 if player == "discriminator" else 0
    if classes := scores.shape[1] // 2:
        verdict = verdict + scores[torch.arange(len(scores)), 1 + labels]
        extra = 0.7 * F.cross_entropy(scores[first:, 1 + classes :], labels[first:])
    target = (torch.arange(len(scores)) >= first).to(scores)
    if kind == "hinge":
        return (F.relu(1 - (2 * target - 1) * verdict) if first else -verdict).mean() + extra
    measure = F.mse_loss if kind == "least-squares" else F.binary_cross_entropy_with_logits
    return measure(verdict, target) + extra


@pytest.mark.parametrize("force", ["triton", "torch"])
@pytest.mark.parametrize("classes", [0, 37])
@pytest.mark.parametrize("player", ["discriminator", "generator"])
@pytest.mark.parametrize("kind", ["cross-entropy", "least-squares", "hinge"])
def test_loss_and_gradient(kind, player, classes, force):
    torch.manual_seed(0)
    exact = 3 * torch.randn(70, 1 + 2 * classes, dtype=torch.float64)
    exact[:2, 0] = torch.tensor([60, -60])
    labels = torch.randint(classes or 1, (70, 2))
    scores = exact.float().to(DEVICE).requires_grad_()
    expected = by_the_book(kind, player, exact.requires_grad_(), labels[:, 1])
    batches = labels.to(DEVICE)[:, 1].chunk(2 if player == "discriminator" else 1)
    with runtime_for(torch.float16, force).active():
        loss = Verdict(kind, player, 0.7)(scores, batches)
        (3 * loss).backward()
    (3 * expected).backward()
    torch.testing.assert_close(loss.cpu(), expected.float())
    torch.testing.assert_close(scores.grad.cpu(), exact.grad.float())


@pytest.mark.parametrize("kind", ["normal", "uniform"])
def test_noise(kind):
    keys = torch.arange(1000) * 2_000_003
    expected = noise(keys, 100, 130, kind)
    assert abs(expected.mean()) < 0.01 and abs(expected.std() - 1) < 0.01
    with runtime_for(torch.float16).active():
        found = noise(keys[-9:].to(DEVICE), 100, 130, kind)
    torch.testing.assert_close(found.cpu(), expected[-9:], atol=1e-3, rtol=0)
