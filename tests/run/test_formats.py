"""format1/ is a run as release 0.1.0 wrote it. Never make it again: later releases must open it."""

import shutil
import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np

import ganfuse
from ganfuse.engine.pix2pix.recipes import RECIPES

RUN = Path(__file__).with_name("format1")
INPUTS = (np.arange(4 * 16 * 16 * 3) * 7 % 251).astype(np.uint8).reshape(4, 16, 16, 3)


def test_a_released_model_predicts_the_same():
    outputs = ganfuse.predict(RUN, INPUTS, device="cpu")
    np.testing.assert_allclose(outputs.astype(int), np.load(RUN / "outputs.npy"), rtol=0, atol=1)


def test_a_released_run_can_be_extended(run, said):
    shutil.copytree(RUN, run)
    data = (INPUTS, 255 - INPUTS)
    result = ganfuse.train("pix2pix", data, run, config=run / "config.toml", steps=22, device="cpu")
    assert "resuming at step 20" in said.messages and result.step == 22


def test_a_released_run_does_not_take_up_what_its_recipe_has_gained(run, monkeypatch):
    shutil.copytree(RUN, run)
    name = tomllib.loads((run / "config.toml").read_text())["recipe"]
    gained = replace(RECIPES[name](), smooth_layers=2)
    monkeypatch.setitem(RECIPES, name, lambda: gained)
    data = (INPUTS, 255 - INPUTS)
    ganfuse.train("pix2pix", data, run, config=run / "config.toml", steps=22, device="cpu")
    assert tomllib.loads((run / "config.toml").read_text())["smooth_layers"] == 0
