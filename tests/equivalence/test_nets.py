"""The engine's networks are the paper's."""

import numpy as np
import pytest
import torch

from bench import plain
from bench.cases import copy_weights, share_dropout
from ganfuse.engine.pix2pix import nets

NORMS = ["image", "batch", "none"]


def count(net):
    return sum(parameter.numel() for parameter in net.parameters())


@pytest.mark.parametrize("norm", ["image", "batch"])
@pytest.mark.parametrize(
    ("generator", "discriminator"),
    [(nets.Generator, nets.discriminator), (plain.Generator, plain.discriminator)],
)
def test_parameter_counts(generator, discriminator, norm):
    with torch.device("meta"):
        assert count(generator(3, 3, norm=norm)) == 54_413_955
        assert count(discriminator(6, norm=norm)) == 2_768_705


def test_the_paper_discriminator_gives_30_by_30_logits():
    assert nets.discriminator(6, width=2)(torch.zeros(1, 6, 256, 256)).shape == (1, 1, 30, 30)


@pytest.mark.parametrize("field", [1, 16, 70, 286])
def test_receptive_fields(field):
    # A norm would tie every pixel to every logit.
    net = nets.discriminator(1, field, width=2, norm="none").double()
    image = torch.randn(1, 1, 400, 400, dtype=torch.float64, requires_grad=True)
    logits = net(image)[0, 0]
    logits[len(logits) // 2, len(logits) // 2].backward()
    rows, columns = image.grad[0, 0].nonzero().T
    assert (rows.max() - rows.min() + 1, columns.max() - columns.min() + 1) == (field, field)
    assert len(rows) == field**2


def test_first_weights():
    torch.manual_seed(0)
    for name, value in nets.Generator(3, 3, depth=5, width=32).named_parameters():
        if name.endswith("bias"):
            assert not value.any()
        else:
            assert value.mean().item() == pytest.approx(float("norm" in name), abs=0.012)
            assert value.std().item() == pytest.approx(0.02, rel=0.4)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("skips", [True, False])
@pytest.mark.parametrize("size", [(32, 64), (37, 21)])
def test_generators_match_the_plain_ones(norm, skips, size):
    options = {"inputs": 2, "outputs": 5, "depth": 5, "width": 3, "norm": norm, "skips": skips}
    ours, theirs = nets.Generator(**options).double(), plain.Generator(**options).double()
    copy_weights(ours, theirs)
    image, keys = torch.randn(2, 2, *size, dtype=torch.float64), torch.tensor([5, 6])
    share_dropout(theirs, keys)
    padded = np.pad(image, [(0, 0), (0, 0), *((0, -side % 32) for side in size)], "symmetric")
    expected = theirs(torch.from_numpy(padded))[:, :, : size[0], : size[1]]
    torch.testing.assert_close(ours(image, keys), expected, rtol=1e-9, atol=1e-12)


def test_dropout_falls_on_the_first_three_decoder_layers():
    with torch.device("meta"):
        rates = [block.spec.dropout for block in nets.Generator(3, 3).stack]
    assert rates == [0.0] * 8 + [0.5] * 3 + [0.0] * 5


@pytest.mark.parametrize("norm", NORMS)
def test_the_nets_compile_with_no_graph_break(norm):
    generator = nets.Generator(3, 3, depth=4, width=2, norm=norm)
    discriminator = nets.discriminator(6, 16, width=2, norm=norm)

    def judge(source, real, keys):
        return discriminator((source, generator(source, keys)), (source, real))

    given = *torch.randn(2, 2, 3, 16, 19), torch.tensor([1, 2])
    compiled = torch.compile(judge, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(*given), judge(*given))
