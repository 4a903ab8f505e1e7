"""Differentiable augmentation: what it does, and its kernel against float64."""

import pytest
import torch

from ganfuse.kernels.augment import augment, draw_changes
from tests.kernels.harness import DEVICE, runtime_for


def test_each_change_has_its_effect():
    images = torch.rand(1, 3, 40, 80, dtype=torch.float64)
    changes = torch.tensor([[0.25, -0.5, 0.5, 0.2, -0.25, 0.25, -0.25]])
    toned = (images + images.mean(1, keepdim=True)) / 2 * 1.5 + 0.25
    for tone, source in ((True, toned), (False, images)):
        expected = torch.zeros_like(images)
        expected[:, :, :-2, 5:] = source[:, :, 2:, :-5]
        expected[:, :, 23:38, 5:36] = 0
        torch.testing.assert_close(augment(images, changes, tone), expected)


def test_changes_depend_on_an_images_own_key():
    keys = torch.arange(2000)
    changes = draw_changes(keys, 110)
    assert torch.equal(changes[2:4], draw_changes(keys[2:4], 110))
    assert not torch.equal(changes, draw_changes(keys, 111))
    assert 0.49 < changes.abs().max() <= 0.5 and changes.mean(0).abs().max() < 0.03


@pytest.mark.parametrize("tone", [False, True])
@pytest.mark.parametrize("shape", [(5, 3, 37, 21), (3, 1, 4, 9), (2, 19, 16, 16)])
def test_the_kernel_and_its_gradient(shape, tone):
    torch.manual_seed(0)
    start, grad = torch.randn(2, *shape)
    changes = draw_changes(torch.arange(shape[0]), 110)
    exact = start.double().requires_grad_()
    expected = augment(exact, changes, tone)
    expected.backward(grad.double())

    images, runtime = start.to(DEVICE).requires_grad_(), runtime_for(torch.float16)
    with runtime.active():
        shown = augment(images, changes.to(DEVICE), tone)
        shown.backward(grad.to(DEVICE))
    assert runtime.chooser.used["augment"]["choice"] == "triton"
    torch.testing.assert_close(shown.cpu(), expected.float())
    torch.testing.assert_close(images.grad.cpu(), exact.grad.float())
