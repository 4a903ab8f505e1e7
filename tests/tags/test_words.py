import gzip

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from ganfuse.engine.tags.vectorfile import read_vectors
from ganfuse.engine.tags.words import skip_gram, whitened
from ganfuse.errors import GanfuseError

ROWS = {"Sky": (9, 9, 9), "sky": (1, -2.5, 3), "New_York": (4, 5, 6), "tree": (7, 8, 1e-3)}
GLOVE = "".join(f"{word} {' '.join(map(str, row))}\n" for word, row in ROWS.items()).encode()
BINARY = b"4 3\n" + b"".join(
    f"{word} ".encode() + np.array(row, "<f4").tobytes() + b"\n" for word, row in ROWS.items()
)
FILES = {
    "glove.txt": GLOVE + b"sky name@example.com 0 0 1\n",
    "word2vec.vec": b"4 3\n" + GLOVE.replace(b"\n", b" \n"),
    "windows.txt": b"\xef\xbb\xbf4 3\r\n\r\n" + GLOVE.replace(b"\n", b"\r\n"),
    "tabs.txt": GLOVE.replace(b" ", b"\t"),
    "word2vec.bin": BINARY,
    "word2vec.bin.gz": gzip.compress(BINARY),
}


@pytest.mark.parametrize("name", FILES)
def test_each_vector_format_gives_the_same_words(tmp_path, name):
    (tmp_path / name).write_bytes(FILES[name])
    found = read_vectors(tmp_path / name, ["sky", "new york", "absent"])
    assert {w: v.tolist() for w, v in found.items()} == {"sky": [1, -2.5, 3], "new york": [4, 5, 6]}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("short.bin", BINARY[:-9]),
        ("huge.bin", b"1 99999999999\n"),
        ("ragged.txt", b"sky 1 2 3\ntree 1 2\n"),
        ("nan.txt", b"sky 1 nan 3\n"),
        ("binary.txt", BINARY),
        ("false.gz", GLOVE),
    ],
)
def test_a_bad_vector_file_is_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(GanfuseError, match=name):
        read_vectors(tmp_path / name, ["sky", "tree"])


def test_skip_gram_groups_tags_by_their_company_and_whitening_parts_them():
    random = np.random.default_rng(0)
    photos = [(5 * (at % 4) + random.permutation(5)[:3]).tolist() for at in range(400)]
    vectors = skip_gram(photos, 20, 32, seed=0)
    assert torch.equal(vectors, skip_gram(photos, 20, 32, seed=0))
    cosines = F.normalize(vectors) @ F.normalize(vectors).T
    topic = torch.arange(20) // 5
    same = topic[:, None] == topic
    assert cosines[same].min() > cosines[~same].max()
    apart = whitened(vectors)
    torch.testing.assert_close(apart @ apart.T, torch.eye(20), atol=1e-5, rtol=0)
