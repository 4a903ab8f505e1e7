"""Each class-conditional recipe's step at batch 100, batch building included.

On a GPU a round is 200 steps; `ms_each` in the JSON is the time for one. That the eager baseline
is the engine's computation, parameter for parameter, is shown in tests/cgan/test_step.py.
"""

import pytest
import torch

from bench.cgan_cases import RECIPE_NAMES, Setup
from bench.compare import stepping

GPU = torch.cuda.is_available()


@pytest.fixture
def measure(recipe, benchmark, time_on_device):
    benchmark.group = f"cgan {recipe}"
    return lambda run: time_on_device(run, 200 if GPU else 5, 7, batch=100)


@pytest.mark.parametrize("recipe", RECIPE_NAMES)
class TestCgan:
    def test_engine(self, recipe, device, measure):
        setup = Setup(recipe, device)
        stepper = setup.engine()
        run = stepping(stepper)
        found = torch.stack([run(1) for _ in range(3)]).cpu()
        torch.testing.assert_close(found, setup.first_losses(3), rtol=0.03, atol=0.005)
        measure(run)
        stepper.close()

    def test_eager(self, recipe, device, measure):
        setup = Setup(recipe, device)
        eager = setup.eager()
        # Its noise and masks are torch's, so it agrees with the engine only on average.
        torch.testing.assert_close(
            eager.step().cpu(), setup.first_losses(1)[0], rtol=0.2, atol=0.05
        )
        measure(eager.run)

    @pytest.mark.gpu
    @pytest.mark.parametrize("update", ["fused", "compiled"])
    def test_tuned(self, recipe, update, device, measure):
        setup = Setup(recipe, device)
        tuned, eager = setup.tuned(update=update), setup.eager()
        start = [weight.clone() for weight in eager.weights]
        assert not any(map(torch.equal, start, tuned.weights))
        # At the tuned baseline's weights, and over enough draws to average the masks out.
        eager.generator.load_state_dict(tuned.generator.state_dict())
        eager.discriminator.load_state_dict(tuned.discriminator.state_dict())
        eager.cursor.copy_(tuned.cursor)
        with torch.no_grad():
            losses = [
                sum(net.loss_d(*net.draw()) for _ in range(20)) / 20 for net in (tuned, eager)
            ]
        torch.testing.assert_close(*losses, rtol=0.1, atol=0.02)
        measure(tuned.run)
