"""The check that guards every interpreted launch finds planted faults."""

import pytest
import torch
import triton
import triton.language as tl

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="needs Triton's interpreter")


@triton.jit
def copy(source, out, source_step, out_step, first):
    at = tl.arange(0, 4)
    values = tl.load(source + first + tl.program_id(0) * source_step + at)
    tl.store(out + tl.program_id(0) * out_step + at, values)


def test_a_sound_kernel_runs():
    source, out = torch.arange(4.0), torch.zeros(2, 6)
    copy[(2,)](source, out[:, :4], 0, 6, 0)
    assert out.tolist() == [[0, 1, 2, 3, 0, 0]] * 2


@pytest.mark.parametrize(
    ("steps", "fault"),
    [
        ((5, 6, 0), r"load of \(1, 0, 0\) is out of bounds"),
        ((4, 6, -1), r"load of \(0, 0, 0\) is out of bounds"),
        ((4, 5, 0), r"store of \(1, 0, 0\) is out of bounds"),
        ((4, 0, 0), r"store of \(1, 0, 0\) is in a race"),
    ],
)
def test_faults(steps, fault):
    with pytest.raises(triton.TritonError, match=fault):
        copy[(2,)](torch.zeros(8), torch.zeros(2, 6)[:, :4], *steps)


@pytest.mark.parametrize(("steps", "access"), [((0, 4, 0), "load"), ((4, 4, 4), "store")])
def test_reading_what_another_program_writes(steps, access):
    both = torch.zeros(12)
    with pytest.raises(triton.TritonError, match=f"{access} of .* is in a race"):
        copy[(2,)](both, both, *steps)
