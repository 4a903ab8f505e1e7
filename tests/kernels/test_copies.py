"""The hash, the crop and the optimiser step."""

import numpy as np
import pytest
import torch

from ganfuse.kernels import copy_triton, random, update_torch, update_triton
from ganfuse.kernels.crop import crop
from ganfuse.kernels.hashing import PRIME, fold
from ganfuse.kernels.update import Hyper, flats, scratch_state
from tests.kernels.harness import DEVICE, runtime_for


def test_the_hash_is_the_same_for_ints_numpy_and_torch():
    keys, values = np.random.default_rng(0).integers(0, 2**32, (2, 200))
    keys[0] = values[0] = 2**32 - 1
    expected = [fold(int(key), int(value)) for key, value in zip(keys, values, strict=True)]
    assert fold(keys, values).tolist() == expected
    assert fold(torch.from_numpy(keys), torch.from_numpy(values)).tolist() == expected
    assert 0 <= min(expected) <= max(expected) < PRIME


def test_noise_is_normal_and_uncorrelated():
    noise = random.normal(torch.arange(2000), 7, 50)
    assert noise.mean().abs() < 0.01
    for view in (noise.T, noise.view(1000, 100).T):
        assert (view.cov() - torch.eye(len(view))).abs().max() < 0.16


@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16, torch.int16, torch.float32])
@pytest.mark.parametrize("operator", [crop, copy_triton.crop])
def test_crop_cuts_mirrors_and_scales(operator, dtype):
    image = torch.randint(0, 60000 if dtype == torch.uint16 else 255, (9, 11, 3)).float()
    windows = torch.tensor([[2 * 11 + 1, 11, 1], [10, 11, -1]], device=DEVICE)
    scale, shift = torch.tensor([1.0, 2, 3]), torch.tensor([0.0, -1, 5])
    pixels = image.view(-1, 3).to(dtype).to(DEVICE)
    found = operator(pixels, windows, (5, 7), scale.to(DEVICE), shift.to(DEVICE))
    expected = torch.stack([image[2:7, 1:8], image[:5, 4:].flip(1)]) * scale + shift
    assert torch.equal(found.cpu(), expected.permute(0, 3, 1, 2))


@pytest.mark.parametrize("operator", [update_torch.update, update_triton.update])
@pytest.mark.parametrize(("rule", "count"), [("adam+ema", 1), ("adam", 70), ("sgd", 3)])
def test_update_follows_torchs_optimisers(operator, rule, count):
    runtime = runtime_for(torch.float16)
    state = scratch_state(runtime, rule, 101)
    weight = torch.zeros(101, dtype=torch.float64, device=DEVICE)
    average = weight.clone()
    if state.second is None:
        optimizer = torch.optim.SGD([weight], 1.0, momentum=0.5)
    else:
        optimizer = torch.optim.Adam([weight], 1.0, state.betas)
        state.second.zero_()
    for step in (1, 2, 3):
        parts = runtime.random(count, 101, dtype=torch.float32)
        fixes = [step, 1 / (1 - 0.5**step), (1 - 0.75**step) ** -0.5]
        state.hyper[Hyper.COUNT : Hyper.AVERAGE] = torch.tensor(fixes)
        operator(parts, state)
        weight.grad = parts.double().sum(0)
        optimizer.step()
        average.lerp_(weight, 0.25)
    torch.testing.assert_close(state.master, weight.float(), atol=1e-4, rtol=1e-4)
    assert torch.equal(state.low, state.master.half())
    if state.average is not None:
        torch.testing.assert_close(state.average, average.float(), atol=1e-4, rtol=1e-4)

    before = [flat.clone() for flat in flats(state)]
    state.hyper[Hyper.SKIP] = 1
    operator(torch.full_like(parts, torch.nan), state)
    assert all(map(torch.equal, flats(state), before))
