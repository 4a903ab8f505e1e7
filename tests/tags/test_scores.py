from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from ganfuse.engine.tags.nets import Generator, discriminator
from ganfuse.engine.tags.scores import neighbours, score
from ganfuse.engine.tags.vote import best_words, votes


def test_the_protocol_averages_over_words_before_it_takes_f1():
    given, true = [["a", "b"], ["a", "x"], ["a", "b"]], [["a"], ["c", "x"], ["a", "b"]]
    precision, recall = 100 * (2 / 3 + 1 / 2 + 0) / 3, 100 * (1 + 1 + 0) / 3
    f1 = 2 * precision * recall / (precision + recall)
    assert score(given, true, "abc") == pytest.approx(
        {"precision": precision, "recall": recall, "f1": f1, "recalled": 2}
    )


def test_neighbours_give_the_tags_of_like_photos():
    known = np.eye(8, dtype=np.float32)
    best = neighbours(known[[6, 2]] + 0.01, known, [[at] for at in range(8)], 8)
    assert best[:, 0].tolist() == [6, 2]


def test_the_papers_vote_counts_each_samples_20_nearest_words():
    words = [f"w{at}" for at in range(60)]
    card = SimpleNamespace(words=words, counts=range(60, 0, -1), draws=100, nearest=20, rarity=0)
    cosines = np.random.default_rng(0).uniform(-1, 1, (2, 100, 60))
    for photo, tags in zip(cosines, best_words(lambda x: x, card, cosines, 10), strict=True):
        counts = np.bincount(np.argsort(-photo)[:, :20].ravel(), minlength=60)
        assert [counts[words.index(tag)] for tag in tags] == sorted(counts, reverse=True)[:10]


def test_the_shared_vote_gives_each_sample_one_and_favours_rare_words():
    card = SimpleNamespace(counts=[16, 1], nearest=0, rarity=0.5)
    np.testing.assert_allclose(votes(np.zeros((1, 8, 2)), card), [[1, 4]])


@pytest.mark.parametrize("nets", ["joint", "paper"])
def test_similarity_is_the_trained_net_on_every_pairing(nets):
    card = SimpleNamespace(nets=nets, features=6, width=16, word_size=5, words="abc")
    generator = Generator(card).double()
    for tensor in (*generator.parameters(), *generator.buffers()):
        tensor.detach().uniform_(-1, 1)
    noise, features = torch.randn(4, 100).double(), torch.randn(2, 6).double()
    plain = generator((noise.repeat(2, 1), generator.standardise(features).repeat_interleave(4, 0)))
    expected = F.normalize(plain) @ generator.words.T
    torch.testing.assert_close(generator.similarity(noise, features), expected.view(2, 4, 3))


def test_the_papers_nets_have_the_papers_layers():
    card = SimpleNamespace(nets="paper", features=4096, width=512, word_size=200, words="ab")
    with torch.device("meta"):
        nets = Generator(card), discriminator(card, 0.5, 0)
    assert [[tuple(p.shape) for p in net.parameters() if p.ndim == 2] for net in nets] == [
        [(500, 100), (2000, 4096), (200, 2500)],
        [(500, 200), (1200, 4096), (3 * 1000, 1700), (1, 1000)],
    ]
