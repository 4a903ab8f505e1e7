"""The L1 and L2 kernels, against float64."""

import pytest
import torch

from ganfuse.kernels.distance import distance
from tests.kernels.harness import DEVICE, runtime_for


@pytest.mark.parametrize("force", ["triton", "torch"])
@pytest.mark.parametrize("power", [1, 2])
@pytest.mark.parametrize("passed_on", [False, True])
def test_loss_and_gradient(power, passed_on, force):
    torch.manual_seed(0)
    start, real, pull = torch.randn(3, 2, 3, 41, 37)
    start[0, 0, 0] = real[0, 0, 0]
    exact = start.double().requires_grad_()
    expected = (exact - real).abs().pow(power).mean()
    (9000 * expected + passed_on * (exact * pull).sum()).backward()

    fake, runtime = start.to(DEVICE).requires_grad_(), runtime_for(torch.float16, force)
    with runtime.active():
        again, loss = distance(fake, real.to(DEVICE), power)
        runtime.join()
        total = 9000 * loss
        (total + (again * pull.to(DEVICE)).sum() if passed_on else total).backward()
    assert runtime.chooser.used[f"distance l{power}"]["choice"] == force
    torch.testing.assert_close(loss.cpu(), expected.float())
    torch.testing.assert_close(fake.grad.cpu(), exact.grad.float())
