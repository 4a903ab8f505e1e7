"""A candidate is used only if it agrees with the reference and is the fastest that does."""

import json
from functools import partial

import pytest
import torch

from ganfuse.kernels import choice
from ganfuse.kernels.choice import Chooser

X = torch.arange(1.0, 9.0)
CANDIDATES = {
    "torch": lambda: X * 2,
    "quick": lambda: X + X,
    "wrong": lambda: X * 2.1,
    "unwritten": lambda: X * torch.nan,
    "broken": lambda: X @ X[:3],
}
COSTS = {"torch": 9.0, "quick": 5.0, "wrong": 1.0, "unwritten": 1.0, "broken": 1.0}


@pytest.fixture(autouse=True)
def _folders(tmp_path, monkeypatch):
    monkeypatch.setenv("GANFUSE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(choice, "SHIPPED", tmp_path)


def pick(costs=COSTS, adopt=None, **options):
    """The name chosen under these costs, the names that ran, and the chooser."""
    chooser, ran = Chooser(torch.device("cpu"), torch.float32, True, **options), []

    def run(name):
        ran.append(name)
        return CANDIDATES[name]()

    def cost(work):
        work(0)
        return costs[ran[-1]]

    chooser._timer = cost
    chooser.adopt(adopt)
    offered = {name: partial(run, name) for name in CANDIDATES}
    chosen = chooser.pick("double", lambda: offered, lambda: lambda candidate, _: [candidate()])
    return chosen.args[0], set(ran), chooser


def test_wrong_and_failing_candidates_are_named_and_never_win(caplog):
    assert pick()[0] == "quick"
    said = [record.getMessage() for record in caplog.records]
    assert [line.split()[1] for line in said] == ["DISAGREES", "DISAGREES", "FAILED"]
    assert all(name in line for name, line in zip(list(CANDIDATES)[2:], said, strict=True))


def test_a_slower_candidate_loses_to_the_reference():
    assert pick(COSTS | {"quick": 10.0})[0] == "torch"


def test_the_choice_is_cached_and_a_damaged_cache_is_made_again(tmp_path):
    pick()
    assert pick(COSTS | {"quick": 10.0})[:2] == ("quick", set())
    next((tmp_path / "cache").rglob("*.json")).write_text('{"dou')
    assert pick(COSTS | {"quick": 10.0})[0] == "torch"


def test_a_cache_that_cannot_be_made_costs_only_time(tmp_path):
    (tmp_path / "cache").write_text("a file, where a folder should be")
    assert pick()[0] == "quick"


def test_a_short_run_tunes_nothing():
    assert pick(tune=False)[:2] == ("torch", set())


def test_a_resumed_run_keeps_its_choices_on_the_same_device_only(tmp_path):
    earlier = pick(COSTS | {"quick": 10.0})[2].export()
    next((tmp_path / "cache").rglob("*.json")).unlink()
    assert pick(adopt=earlier)[:2] == ("torch", set())
    assert pick(adopt=earlier | {"identity": "another device"})[0] == "quick"


@pytest.mark.parametrize(
    ("shipped", "tried"), [("quick", {"torch", "quick"}), ("wrong", set(CANDIDATES))]
)
def test_a_shipped_choice_is_checked_before_it_is_trusted(tmp_path, shipped, tried):
    name = pick(tune=False)[2].name
    table = {"double": {"choice": shipped, "times": {shipped: 1.0}}}
    (tmp_path / f"{name}.json").write_text(json.dumps(table))
    assert pick()[:2] == ("quick", tried)
