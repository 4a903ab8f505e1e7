import contextlib
import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ganfuse import GanfuseError
from ganfuse.engine import kinds
from ganfuse.engine.run.config import as_toml, resolve

quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)
CLEAN = (
    'recipe = "tiny"\nlr = 0.001\nbatch_size = 4\nsize = [32, 64]\nnorm = "batch"\nflip = false\n'
)


def from_text(folder, text, **options):
    path = folder / "config.toml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return resolve("pix2pix", config=path, options=options)[1]


def test_options_override_the_file_which_overrides_the_recipe(tmp_path):
    chosen = from_text(tmp_path, CLEAN, lr="2e-3", seed=np.int64(3), width=None)
    assert (chosen.lr, chosen.batch_size, chosen.width, chosen.seed) == (2e-3, 4, 8, 3)
    assert (chosen.size, chosen.norm, chosen.flip) == ((32, 64), "batch", False)


def test_epochs_take_the_place_of_earlier_steps(tmp_path):
    assert from_text(tmp_path, "steps = 50", epochs=3).total_steps(10**4) > 50
    assert from_text(tmp_path, "epochs = 3", steps=50).total_steps(10**4) == 50


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("batch_size", "batch-size").replace("lr", "LR"),
        CLEAN.replace("[32, 64]", '"32x64"').replace("0.001", "1e-3"),
        CLEAN.replace('"batch"', '"Batch"').replace("= 4", '= "4"').replace("false", '"False"'),
    ],
)
def test_a_file_as_people_type_it(tmp_path, text):
    assert from_text(tmp_path, text) == from_text(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epoch = 3", "no setting 'epoch'. Did you mean epochs"),
        ("epochs = 2.5", "epochs must be a whole number, not 2.5"),
        ("epochs = true", "epochs must be a whole number"),
        ("epochs = 0", "epochs must be from 1"),
        ("lr = nan", "lr must be a number"),
        ("lr = -1", "lr must be above 0"),
        ("lr = 0,001", "not valid TOML.*line 1"),
        ("ema = 1", "below 1"),
        ("size = [1, 2, 3]", "N or HxW"),
        ("norm = 'layer'", "one of image, batch, none"),
        ("kind = 'cgan'", "settings for cgan"),
        ("recipe = 'best'", "no recipe 'best'. Choose from"),
        ("batch_size = 1\nbatch-size = 2", "given twice"),
        ("lr = 1".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    with pytest.raises(GanfuseError, match=message):
        from_text(tmp_path, text)


def test_a_recipes_batch_grows_with_the_ranks_and_a_given_one_does_not():
    def batch_and_rate(**options):
        chosen = resolve("pix2pix", "paper", options=options, ranks=4)[1]
        return chosen.batch_size, chosen.lr

    assert batch_and_rate() == (4, 4e-4)
    assert batch_and_rate(lr=1e-3) == (4, 1e-3)
    assert batch_and_rate(batch_size=8) == (8, 2e-4)


@pytest.mark.parametrize("kind", kinds.KINDS)
def test_every_recipe_comes_back_from_its_config(tmp_path, kind):
    for name, recipe in kinds.part(kind, "recipes").RECIPES.items():
        (tmp_path / "config.toml").write_text(as_toml(kind, name, recipe()))
        assert resolve(kind, config=tmp_path / "config.toml") == (name, recipe())


@quick
@given(folder=st.text(min_size=1), seed=st.integers(0, 2**63 - 1), lr=st.floats(1e-30, 1))
def test_any_name_and_number_come_back_from_a_config(tmp_path_factory, folder, seed, lr):
    options = {"target": folder, "extra_input": [folder, "b"], "seed": seed, "lr": lr}
    name, chosen = resolve("pix2pix", options=options)
    assert from_text(tmp_path_factory.getbasetemp(), as_toml("pix2pix", name, chosen)) == chosen


def test_a_folder_name_is_not_split():
    assert resolve("pix2pix", options={"extra_input": "[a],b x"})[1].extra_input == ("[a],b x",)


@quick
@given(st.data())
def test_no_value_gives_a_traceback(data):
    kind = data.draw(st.sampled_from(kinds.KINDS))
    field = data.draw(st.sampled_from(dataclasses.fields(resolve(kind)[1]))).name
    scalars = st.booleans() | st.integers() | st.floats() | st.text(max_size=5)
    value = data.draw(scalars | st.lists(scalars, max_size=3))
    with contextlib.suppress(GanfuseError):
        name, chosen = resolve(kind, options={field: value})
        assert f"\n{field} = " in as_toml(kind, name, chosen) or getattr(chosen, field) is None
