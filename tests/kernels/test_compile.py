"""The kernels compile for each GPU generation, and keep everything in registers."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.kernels.ahead_of_time import SHARED_KIB


@pytest.mark.parametrize("sm", SHARED_KIB)
def test_no_spills(sm):
    env = {key: value for key, value in os.environ.items() if key != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.kernels.ahead_of_time", str(sm)]
    root = Path(__file__).parents[2]
    done = subprocess.run(command, env=env, cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    kernels = [json.loads(line) for line in done.stdout.splitlines()]
    names = {"convolve", "_correlate", "_finish", "_backward", "_update", "_crop", "_pack"}
    names |= {"_thin_down", "_thin_up", "_thin_weight", "_distance"}
    assert names <= {kernel["kernel"] for kernel in kernels}
    assert [kernel for kernel in kernels if kernel["spilled"]] == []
    assert max(kernel["shared"] for kernel in kernels) <= SHARED_KIB[sm] * 1024
    products = [kernel for kernel in kernels if kernel["kernel"] in ("convolve", "_correlate")]
    assert [kernel for kernel in products if not kernel["wide copies"]] == []
    assert any(kernel["wgmma"] for kernel in products) == (sm == 90)
