"""The `fast` recipe's discriminator, augmentation and smooth layers."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import ganfuse
from ganfuse import GanfuseError
from ganfuse.engine.pix2pix.objective import AUGMENT
from ganfuse.engine.pix2pix.recipes import fast
from ganfuse.engine.pix2pix.task import build_task
from ganfuse.engine.task import Learners
from ganfuse.kernels.augment import augment, draw_changes
from tests.run.helpers import state, train

FAST = {"recipe": "fast", "field": 16, "batch_size": 2, "decay": 0}
PHOTOS = np.random.default_rng(0).integers(256, size=(4, 16, 16, 3), dtype=np.uint8)


@pytest.mark.parametrize(
    ("data", "changes", "tone"),
    [
        ((PHOTOS, PHOTOS), {}, True),
        ((PHOTOS, PHOTOS), {"loss": "l1+cgan"}, True),
        (PHOTOS, {"task": "colorize"}, False),
        ((PHOTOS, PHOTOS.astype(np.uint16) * 9), {}, False),
        ((PHOTOS, PHOTOS // 128 * 255), {"target_kind": "labels"}, False),
    ],
    ids=["photos", "conditional", "chroma", "16 bits", "labels"],
)
def test_only_the_discriminator_sees_the_changes(data, changes, tone):
    settings = replace(fast(), size=(16, 16), width=4, field=16, **changes)
    task, seen = build_task(data, settings, torch.device("cpu")), []
    task.discriminator.register_forward_pre_hook(lambda _, batches: seen.extend(batches))
    idle = Learners(lambda *_: None, lambda *_: None, lambda function: function)
    shape, keys = task.card["generator"], torch.arange(3)
    source, real = (torch.randn(3, shape[side], 16, 16) for side in ("inputs", "outputs"))
    *_, l1 = task.objective(idle)((source, real), keys)

    fake, drawn = task.generator(source, keys), draw_changes(keys, AUGMENT)
    given = [augment(source, drawn, tone=False)] * ("loss" in changes)
    expected = [(*given, augment(image, drawn, tone)) for image in (fake, real, fake)]
    torch.testing.assert_close(seen, expected)
    torch.testing.assert_close(l1, (fake - real).abs().mean())


def test_it_resumes_exactly_and_exports(data, tmp_path):
    for name, steps in (("whole", 4), ("resumed", 2), ("resumed", 4)):
        train(data, tmp_path / name, steps=steps, **FAST)
    whole, resumed = (state(tmp_path / name) for name in ("whole", "resumed"))
    torch.testing.assert_close(whole, resumed, rtol=0, atol=0)

    ganfuse.export_onnx(tmp_path / "whole", tmp_path / "fast.onnx")
    images = np.random.default_rng(0).integers(256, size=(2, 16, 16, 3), dtype=np.uint8)
    outputs = [ganfuse.predict(tmp_path / name, images) for name in ("whole", "fast.onnx")]
    np.testing.assert_allclose(*(output.astype(int) for output in outputs), rtol=0, atol=1)


def test_fine_tuning_leaves_a_plain_decoder_as_it_is(data, tmp_path):
    plain = train(data, tmp_path / "plain", steps=1).folder
    tuned = train(data, tmp_path / "tuned", init=plain, steps=1, lr=1e-9, **FAST).folder
    weights = (ganfuse.load_model(run).generator.state_dict() for run in (plain, tuned))
    torch.testing.assert_close(*weights, rtol=0, atol=1e-7)
    with pytest.raises(GanfuseError, match="has smooth_layers 0, not 2"):
        train(data, tmp_path / "smooth", init=plain, steps=1, smooth_layers=2)
