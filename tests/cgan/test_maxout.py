"""The maxout kernels against float64, beside the error of torch's own operators."""

import copy

import pytest
import torch

from ganfuse.kernels.maxout import STREAMS, Fork, Maxout, MaxoutSpec
from ganfuse.kernels.maxout_layer import kept
from ganfuse.kernels.runtime import Runtime
from ganfuse.kernels.timing import Timer
from ganfuse.kernels.update import Hyper, flats, scratch_state, update
from ganfuse.kernels.weights import Weights
from tests.kernels.harness import DEVICE, assert_as_close_as_torch, each_dtype, runtime_for


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def quarters(*shape):
    """Values whose products add up exactly in any order, so that pieces often tie."""
    return torch.randint(-4, 5, shape) / 4


def results(net, batches, keys, grad):
    like = next(net.parameters())
    batches = [
        tuple(
            x.to(like, copy=True).requires_grad_() if x.is_floating_point() else x.to(like.device)
            for x in batch
        )
        for batch in batches
    ]
    out = net(*batches, keys=None if keys is None else keys.to(like.device), stream=300)
    out.backward(grad.to(like))
    inputs = [x for batch in batches for x in batch if x.requires_grad]
    found = {"output": out.detach()} | {f"input {i}": x.grad for i, x in enumerate(inputs)}
    return found | {name: p.grad for name, p in net.named_parameters()}


def check(fork, batches, dtype, force="^triton", dropped=True):
    with torch.no_grad():
        for parameter in fork.parameters():
            parameter.copy_(quarters(*parameter.shape) / 4)
    keys = torch.arange(len(batches[0][0])) * 58_000_003 % 2**31 if dropped else None
    grad = torch.randn_like(fork(*batches))
    exact = results(copy.deepcopy(fork).double(), batches, keys, grad)
    runtime, runs = runtime_for(dtype, force), []
    for used in (runtime, Runtime(DEVICE, dtype, force="^torch$")):
        net = copy.deepcopy(fork)
        Weights(net, used)
        runs.append(results(net, batches, keys, grad))
    for name, expected in exact.items():
        assert_as_close_as_torch(runs[0][name], runs[1][name], expected, dtype, name)
        torch.testing.assert_close(runs[1][name].cpu().double(), expected, rtol=0.05, atol=0.3)
    assert all(row["choice"].startswith("triton") for row in runtime.chooser.used.values())


def two_branches():
    branches = [MaxoutSpec(37, 11, 5, dropout=0.5), MaxoutSpec(7, 5, 3, dropout=0.25)]
    trunk = [MaxoutSpec(16, 9, activation="leaky", dropout=0.5), MaxoutSpec(9, 1)]
    batches = [(quarters(19, 37), torch.randint(7, (19, 5))[:, 3]) for _ in range(2)]
    return Fork(branches, trunk, [0.5, 0.0]), batches


@each_dtype
@pytest.mark.parametrize(("pieces", "units"), [(2, 19), (5, 13), (11, 5)])
def test_any_number_of_pieces(pieces, units, dtype):
    check(Fork([MaxoutSpec(23, units, pieces, dropout=0.5)], []), [(quarters(37, 23),)], dtype)


def test_more_pieces_than_a_byte_counts():
    check(Fork([MaxoutSpec(23, 2, 260)], []), [(quarters(9, 23),)], torch.float16)


@each_dtype
@pytest.mark.parametrize("activation", ["relu", "leaky", "tanh", "sigmoid", "none"])
def test_one_piece_with_an_activation(activation, dtype):
    rate = 0.0 if activation in ("tanh", "sigmoid") else 0.3
    check(Fork([MaxoutSpec(21, 18, 1, activation, rate)], []), [(quarters(17, 21),)], dtype)


@each_dtype
@pytest.mark.parametrize("dropped", [True, False])
def test_two_branches_and_two_batches(dropped, dtype):
    check(*two_branches(), dtype, dropped=dropped)


@each_dtype
def test_an_input_passed_on_as_it_is(dtype):
    fork = Fork([13, MaxoutSpec(4, 6)], [MaxoutSpec(19, 8, 2)], [0.5, 0.0])
    check(fork, [(quarters(10, 13), torch.randint(4, (10,)))], dtype)


@pytest.mark.parametrize("force", ["^triton$|triton (16|64)", "^triton$|triton (128|64x64x64 w8)"])
def test_products_longer_than_a_tile(force):
    fork = Fork([MaxoutSpec(270, 130, 2, dropout=0.5)], [])
    check(fork, [(quarters(260 if "128" in force else 70, 270),)], torch.float16, force)


@each_dtype
def test_values_with_a_large_mean(dtype):
    check(Fork([MaxoutSpec(40, 9, 4)], []), [(quarters(8, 40) * 4 + 100,)], dtype)


@pytest.mark.parametrize("force", ["^triton", "^torch$", None])
@pytest.mark.parametrize("pieces", [3, 10])
def test_the_first_of_equal_pieces_takes_the_whole_gradient(pieces, force):
    layer = Maxout(MaxoutSpec(4, 2, pieces))
    with torch.no_grad():
        layer.weight.fill_(1)
        layer.bias[:2] = -1
    if force:
        Weights(layer, runtime_for(torch.float16, force))
    layer(torch.ones(5, 4, device=layer.weight.device)).sum().backward()
    assert layer.bias.grad.tolist() == [0, 0, 5, 5] + [0] * (2 * pieces - 4)


def wide_label_branch():
    branches = [MaxoutSpec(5, 3, activation="relu"), MaxoutSpec(7, 256, activation="relu")]
    batches = [(quarters(19, 5), torch.randint(6, (19,))) for _ in range(2)]
    return Fork(branches, [MaxoutSpec(259, 4, 2, dropout=0.5), MaxoutSpec(4, 1)]), batches


def sigmoid_after_labels():
    fork = Fork([5, MaxoutSpec(7, 256, 2)], [MaxoutSpec(261, 1, activation="sigmoid")])
    return fork, wide_label_branch()[1]


def passed_on_without_a_gradient():
    trunk = [MaxoutSpec(13, 2, 260), MaxoutSpec(2, 1)]
    batches = [(torch.randint(7, (19,)), quarters(19, 4)) for _ in range(2)]
    return Fork([7, MaxoutSpec(4, 6, 1, "relu", 0.3)], trunk), batches


@pytest.mark.parametrize("force", ["torch", "sparse|numpy"])
@pytest.mark.parametrize(
    "case", [two_branches, wide_label_branch, sigmoid_after_labels, passed_on_without_a_gradient]
)
def test_the_cpus_passes_are_the_plain_ones_in_float64(case, force):
    plain, batches = case()
    fused = copy.deepcopy(plain.double())
    Weights(fused, Runtime(torch.device("cpu"), torch.float64, force=force))
    arguments = batches, torch.arange(19), torch.randn(38, 1)
    torch.testing.assert_close(results(fused, *arguments), results(plain, *arguments))


def test_the_cpus_passes_break_ties_and_drop_as_torchs_do():
    fork, batches = two_branches()
    for parameter in fork.parameters():
        parameter.data = quarters(*parameter.shape).round()
    arguments, runs = (batches, torch.arange(19) * 113_000_003, torch.randn(38, 1)), []
    for force in ("torch", "sparse|numpy"):
        net = copy.deepcopy(fork)
        Weights(net, Runtime(torch.device("cpu"), torch.float64, force=force))
        runs.append(results(net, *arguments))
    torch.testing.assert_close(*runs)


@pytest.mark.parametrize("momentum", [0.0, 0.5])
def test_the_cpus_sgd(momentum):
    runtime, parts = Runtime(torch.device("cpu"), torch.float32), torch.randn(2, 37)
    state = scratch_state(runtime, "sgd", 37)
    state.hyper[Hyper.BETA1] = momentum
    for _ in range(2):
        update(runtime, parts, state)
    torch.testing.assert_close(state.master, -(2 + momentum) * parts.sum(0))


@pytest.mark.parametrize("rule", ["adam+ema", "sgd"])
def test_the_update_in_the_kernel_is_the_optimisers(rule):
    from ganfuse.kernels import maxout_passes as passes

    spec, found = MaxoutSpec(70, 21, 3, dropout=0.5), []
    grad, x, saved = quarters(40, 21), quarters(40, 70), torch.randint(4, (40, 21)).byte()
    for force in ("^triton", "^torch$"):
        runtime = runtime_for(torch.float16, force)
        states = [scratch_state(runtime, rule, size) for size in (63 * 70, 63)]
        operands = grad.to(DEVICE).half(), saved.to(DEVICE), x.to(DEVICE).half()
        for _ in range(2):
            parts = passes.weight_gradient(runtime, spec, *operands, *states)
            assert (parts[0] is None) == (force == "^triton")
            for part, state in zip(parts, states, strict=True):
                if part is not None:
                    update(runtime, part.flatten(1), state)
        found.append([flat for state in states for flat in flats(state)])
    torch.testing.assert_close(*found)


def test_every_candidate_passes_the_choosers_check(caplog, monkeypatch):
    monkeypatch.setattr(Timer, "__call__", lambda self, work: 1.0)
    fork, batches = two_branches()
    runtime = Runtime(DEVICE, torch.float16, triton=True)
    Weights(fork, runtime)
    with runtime.active():
        results(fork, batches, torch.arange(19), torch.randn(38, 1))
    assert not caplog.records
    assert all(len(row["times"]) > 1 for row in runtime.chooser.used.values())


def test_masks_are_independent_across_keys_columns_and_streams():
    mask = kept(torch.arange(2000), 300, 2, 500, 0.3).view(2, 2000, 500).float()
    assert mask.mean().item() == pytest.approx(0.7, abs=0.002)
    assert torch.equal(mask[1], kept(torch.arange(2000), 300 + STREAMS, 1, 500, 0.3).float())
    centred = (mask - 0.7) / 0.21**0.5
    for dim in range(3):
        assert (centred * centred.roll(1, dim)).mean().abs() < 0.004
    assert (torch.corrcoef(mask[0].T) - torch.eye(500)).abs().max() < 0.13


def test_wrong_widths_are_refused():
    fork = Fork([MaxoutSpec(5, 3)], [])
    Weights(fork, Runtime(DEVICE, torch.float32, tune=False))
    with pytest.raises(ValueError, match="rows of 5"):
        fork((torch.zeros(2, 4, device=DEVICE),))
