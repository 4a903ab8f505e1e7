"""Training and prediction must show the net the same thing, and undo it the same way."""

import cv2
import numpy as np
import pytest
import torch
from skimage.color import rgb2lab
from torch import nn

from ganfuse.engine.data import transforms
from ganfuse.engine.pix2pix.card import make_card
from ganfuse.engine.pix2pix.translator import Translator
from ganfuse.engine.sampling import Sampler
from ganfuse.errors import GanfuseError
from tests.data.samples import COLOURS, batches, dataset, photo, regions, source, tensor


class Oracle(nn.Module):
    """A generator that returns the training target, and keeps what it was shown."""

    multiple = smallest = 1

    def __init__(self, answer):
        super().__init__()
        self.answer = nn.Parameter(answer)

    def forward(self, x, keys=None):
        self.shown = x
        return self.answer.detach()


def through_oracle(data, **settings):
    found = dataset(data, jitter=1, flip=False, scale="resize", **settings)
    train = found.train
    given, wanted = batches(source(found), Sampler(0, 1, 1), 1)
    card = make_card(
        {}, train.input, train.target, (32, 32), found.geometry.resized, train.pairing.task
    )
    oracle = Oracle(wanted)
    output = Translator(card, oracle)(tensor(train[0].input))
    assert (oracle.shown - given).abs().mean() < 0.01
    return train[0], train.target.finish(output[0].permute(1, 2, 0).numpy())


@pytest.mark.parametrize(
    "image",
    [
        photo(0, 32, 32),
        photo(0, 32, 32, 64) * np.uint16(16),
        photo(0, 32, 32, 2).astype(np.int16) - 1000,
        photo(0, 32, 32, 1) * np.float32(1e-9),
        COLOURS[regions(0, 32, 32)],
        regions(0, 32, 32)[:, :, None] * np.int32(70_000),
    ],
    ids=["rgb", "64 bands", "signed", "float", "colours", "ids"],
)
def test_values_come_back_in_their_own_units(image):
    _, output = through_oracle(([image], [image]))
    assert output.dtype == image.dtype
    np.testing.assert_allclose(output, image, rtol=1e-5)


def test_resized_labels_come_back_at_the_inputs_size():
    ids = regions(0, 8, 8).repeat(8, 0).repeat(12, 1)
    _, output = through_oracle(([ids], [ids]))
    assert np.array_equal(output[:, :, 0], ids)


def test_lab_is_scikit_images():
    rgb = np.random.default_rng(0).integers(0, 256, (40, 40, 3), np.uint8)
    rgb[0] //= 30
    lightness, ab = transforms.to_lab(tensor(rgb) / 127.5 - 1)
    lab = torch.cat([(lightness + 1) * 50, ab * 110], 1)
    torch.testing.assert_close(lab, tensor(rgb2lab(rgb)), atol=2e-3, rtol=0)
    back = (transforms.from_lab(lightness, ab) + 1) * 127.5
    torch.testing.assert_close(back, tensor(rgb), atol=0.02, rtol=0)


def test_colorize_restores_colour_from_grey():
    example, output = through_oracle([photo(0, 96, 80)], task="colorize")
    assert not np.ptp(example.input, axis=2).any()
    assert np.abs(output - example.target.astype(int)).mean() < 1
    with pytest.raises(GanfuseError, match="all grey"):
        dataset([photo(0, channels=1)], task="colorize")


def test_inpaint_hides_the_centre_and_changes_nothing_else():
    example, output = through_oracle([photo(0, 96, 80)], task="inpaint")
    centre = np.zeros((96, 80), bool)
    centre[24:72, 20:60] = True
    assert (example.input[centre] == 128).all()
    assert np.array_equal(output[~centre], example.target[~centre])
    assert np.abs(output - example.target.astype(int))[centre].mean() < 1


def test_edges_trace_photos_and_keep_drawings():
    scene = photo(0, 64, 64) // 8 + 60
    scene[16:48, 16:48] += 120
    example, _ = through_oracle([scene], task="edges")
    lines = example.input[:, :, 0] < 128
    assert lines[20:44, 13:19].any(1).all() and not lines[22:42, 22:42].any()
    side = dataset([scene], task="edges").train.input
    assert np.array_equal(side.conform(scene), example.input)
    assert np.array_equal(side.conform(example.input), example.input)
    sketch = cv2.circle(np.full((64, 64, 1), 255, np.uint8), (30, 30), 20, 0, 2)
    assert np.array_equal(side.conform(sketch.repeat(3, 2)), sketch)
    assert np.array_equal(side.conform(255 - sketch), sketch)
