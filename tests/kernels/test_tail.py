"""Norm, activation and dropout under every tiling, against float64."""

import pytest
import torch

from ganfuse.kernels import norm_backward_triton, norm_cpu, norm_torch, norm_triton
from ganfuse.kernels.runtime import Runtime
from ganfuse.kernels.tail import Form, Saved, made_up
from tests.kernels.harness import assert_as_close_as_torch, each_dtype, runtime_for

FORMS = [
    Form((3, 3, 5, 13), 13, "relu", group=1, shifted=True, dropout=0.5),
    Form((4, 2, 3, 16), 16, "leaky", group=2, shifted=True, skips=True),
    Form((1, 19, 17, 40), 40, "leaky", group=1, shifted=True, skips=True, dropout=0.2),
    Form((1, 45, 47, 17), 17, "relu", group=1, shifted=True),
    Form((2, 9, 31, 3), 8, "tanh", shifted=True, exact=True),
    Form((2, 3, 3, 24), 24, "leaky", skips=True, dropout=0.5),
]
CPU_FORMS = [
    Form((3, 45, 47, 17), 17, "relu", group=1, shifted=True),
    Form((4, 19, 17, 40), 40, "leaky", group=2, shifted=True, skips=True),
    Form((2, 47, 45, 2), 2, "leaky", group=1, shifted=True),
    Form((3, 9, 31, 24), 24, "leaky", shifted=True),
    Form((2, 9, 31, 24), 24, "leaky", skips=True),
]
INPUTS = {
    "normal": lambda z: z,
    "constant": lambda z: torch.full_like(z, 0.7),
    "large mean": lambda z: z + (1000 if z.dtype == torch.float32 else 30),
}


def double(value):
    return value.double() if torch.is_tensor(value) and value.is_floating_point() else value


def run(forward, backward, parts, grads, skip_grads, tail, dtype, sides=None):
    """Rounding can tip a unit across zero, so backward may read its slopes from `sides`."""
    for written in (tail.out, tail.skip):
        if written is not None:
            written.fill_(torch.nan)
    saved = forward(parts, tail)
    kinked = sides is not None and tail.form.activation != "tanh"
    read = tail._replace(out=sides.to(tail.out.dtype)) if kinked else tail
    z, scale, shift = backward(grads, skip_grads, saved, read, dtype)
    found = {"out": tail.out, "skip": tail.skip, "statistics": saved.statistics, "z": z}
    found |= {"scale": scale is None or scale.sum(0), "shift": shift is None or shift.sum(0)}
    return {name: value.clone() for name, value in found.items() if torch.is_tensor(value)}


@each_dtype
@pytest.mark.parametrize("form", FORMS, ids=lambda form: f"{form.shape} {form}")
@pytest.mark.parametrize("values", INPUTS)
def test_forward_and_backward(form, values, dtype, monkeypatch):
    # On a GPU this small, programs take several tiles in turn, as on large maps.
    monkeypatch.setattr(norm_triton, "limits", lambda: (2, 0))
    runtime, backwards = runtime_for(dtype), norm_backward_triton.candidates(form)
    ways = {name: (way, backwards[name]) for name, way in norm_triton.candidates(form).items()}
    check(ways, runtime, form, values, runtime.random(3, *form.shape, dtype=torch.float32))


@pytest.mark.parametrize("form", CPU_FORMS, ids=lambda form: f"{form.shape} {form}")
@pytest.mark.parametrize("values", INPUTS)
def test_a_cpu_s_groups(form, values):
    runtime = Runtime(torch.device("cpu"), torch.bfloat16)
    assert norm_cpu.suits(form, runtime.dtype)
    # A block that shares its reader with a skip gets half of a wider gradient.
    grads = runtime.random(1, *form.shape[:3], 2 * form.padded)[..., form.padded :]
    check({"grouped": (norm_cpu.forward, norm_cpu.backward)}, runtime, form, values, grads)


def check(ways, runtime, form, values, grads):
    tail, dtype = made_up(runtime, form), runtime.dtype
    parts = INPUTS[values](runtime.random(1, *form.shape[:3], form.padded))
    skip_grads = runtime.random(1, *form.shape) if form.skips else None
    reference = (norm_torch.forward, norm_torch.backward)
    doubled = [double(parts), double(grads), double(skip_grads), tail._make(map(double, tail))]
    for name, (forward, backward) in ways.items():
        found = run(forward, backward, parts, grads, skip_grads, tail, dtype)
        exact = run(*reference, *doubled, torch.float64, found["out"])
        by_torch = run(*reference, parts, grads, skip_grads, tail, dtype, found["out"])
        assert found.keys() == exact.keys()
        for key, expected in exact.items():
            if values == "constant" and form.group:
                # Rounding in the mean is divided by √ε, and the scale's true gradient is zero.
                close = {"rtol": 2e-2, "atol": 2e-2 * max(1, expected.abs().max().item())}
                torch.testing.assert_close(found[key].double(), expected, **close)
            else:
                assert_as_close_as_torch(
                    found[key], by_torch[key], expected, dtype, f"{name} {key}"
                )


@pytest.mark.parametrize("size", [(1, 1), (3, 1), (1, 3)])
def test_a_side_of_one_pixel_may_have_any_stride(size):
    runtime, form = runtime_for(torch.float32), Form((2, *size, 16), 16, "leaky", shifted=True)
    tail, grads = made_up(runtime, form), runtime.random(1, *form.shape)
    strides = [
        1 if side == 1 else step for side, step in zip(grads.shape, grads.stride(), strict=True)
    ]
    loose = grads.as_strided(grads.shape, strides)
    assert loose.is_contiguous()
    backward = next(iter(norm_backward_triton.candidates(form).values()))
    found = backward(loose, None, Saved(), tail, torch.float32).z
    torch.testing.assert_close(found, torch.where(tail.out > 0, grads[0], 0.2 * grads[0]))
