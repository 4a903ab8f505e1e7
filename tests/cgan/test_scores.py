"""The scores against independent calculations."""

import numpy as np
import pytest
import torch
from scipy.special import logsumexp
from scipy.stats import norm

from ganfuse.engine.cgan import scores


def images(count, seed):
    return torch.from_numpy(np.random.default_rng(seed).integers(256, size=(count, 5, 4, 3))).byte()


@pytest.mark.parametrize("block", [2**24, 100])
def test_parzen(block, monkeypatch):
    monkeypatch.setattr(scores, "_BLOCK", block)
    samples, validation, test = images(30, 0), images(7, 1), images(9, 2)

    def likelihoods(points, sigma):
        windows = norm.logpdf(points[:, None].numpy() / 255, samples.numpy() / 255, sigma)
        return logsumexp(windows.sum((2, 3, 4)), 1) - np.log(30)

    sigma = max(np.logspace(-1, 0, 10), key=lambda sigma: likelihoods(validation, sigma).mean())
    each, found = likelihoods(test, sigma), scores.parzen(samples, validation, test)
    expected = each.mean(), each.std() / 3, sigma
    assert (found.score, found.error, found.sigma) == pytest.approx(expected, rel=1e-4)


def test_diversity_tells_varied_from_collapsed():
    real = images(40, 0)
    assert scores.diversity(images(60, 1), real) == pytest.approx(1, abs=0.05)
    assert scores.diversity(real // 2, real) == pytest.approx(0.5, abs=0.01)
    assert scores.diversity(images(4, 1).repeat(10, 1, 1, 1), real) == 0
    assert scores.diversity(real, real[:1]) is None
    assert scores.diversity(real, real[:1].repeat(5, 1, 1, 1)) is None
