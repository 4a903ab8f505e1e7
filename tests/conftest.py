import os
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch

from tests.kernels.memcheck import checking_memory

if not torch.cuda.is_available():
    # Triton reads this when a kernel is defined, so it must precede every import of one.
    os.environ["TRITON_INTERPRET"] = "1"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ["GANFUSE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def _checked_memory():
    with nullcontext() if torch.cuda.is_available() else checking_memory():
        yield


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(os.environ.get("GANFUSE_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the real data sets are absent: set GANFUSE_DATA to their folder")
    return folder
