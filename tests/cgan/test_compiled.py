"""The maxout, loss and noise kernels compile for each GPU generation, with no spills."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.kernels.ahead_of_time import SHARED_KIB


@pytest.mark.parametrize("sm", SHARED_KIB)
def test_no_spills(sm):
    done = subprocess.run(
        [sys.executable, "-m", "tests.cgan.ahead_of_time", str(sm)],
        env={**os.environ, "TRITON_INTERPRET": "0"},
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    kernels = {row["kernel"]: row for row in map(json.loads, done.stdout.splitlines())}
    # The cosine reserves a stack for reducing huge angles, which the noise never has.
    assert kernels.pop("_noise")["spilled"] <= 32
    assert [name for name, row in kernels.items() if row["spilled"]] == []
    assert max(row["shared"] for row in kernels.values()) <= SHARED_KIB[sm] * 1024
    for name in ("_forward", "_data_gradient", "_weight_gradient"):
        assert kernels[name]["wide copies"] and kernels[name]["wgmma"] == (sm == 90)
