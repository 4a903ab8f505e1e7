import logging

import pytest

from ganfuse.engine.step import Stepper
from tests.run.helpers import STARTED, make_pairs


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return make_pairs(tmp_path_factory.mktemp("pairs"))


@pytest.fixture(autouse=True)
def _contained(tmp_path_factory, monkeypatch):
    """Kernels that one test tunes must not change another's rounding, nor its processes live on."""
    monkeypatch.setenv("GANFUSE_CACHE", str(tmp_path_factory.mktemp("cache")))
    yield
    while STARTED:
        with STARTED.pop() as process:
            process.kill()


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def said(caplog):
    caplog.set_level(logging.INFO, "ganfuse")
    return caplog


@pytest.fixture
def at_step(monkeypatch):
    """Call `action(stepper)` once, just after the chunk that completes `step` steps is queued."""

    def arrange(step, action):
        plain = Stepper.run

        def run(self, first, count):
            losses = plain(self, first, count)
            if first + count >= step:
                monkeypatch.setattr(Stepper, "run", plain)
                action(self)
            return losses

        monkeypatch.setattr(Stepper, "run", run)

    return arrange
