import base64
import json

import cv2
import numpy as np
import pytest

from ganfuse.engine.report.embed import extract
from ganfuse.engine.study.make import write_study
from ganfuse.engine.study.score import bootstrap_interval, score_study
from ganfuse.errors import GanfuseError

FAKE, REAL = 200, 50
RED = "picture.getContext('2d').getImageData(0, 0, 1, 1).data[0]"


def make(out, count=100, **options):
    """Red tells fake from real, and green numbers the scene."""
    examples = (
        (
            f"scene{i}.png",
            *(np.full((8 + i % 3, 12, 3), (red, i, 0), np.uint8) for red in (FAKE, REAL)),
        )
        for i in range(count)
    )
    return write_study(examples, out, np.random.default_rng(1), **options)


def halves(uri):
    encoded = np.frombuffer(base64.b64decode(uri.partition(",")[2]), np.uint8)
    return cv2.imdecode(encoded, cv2.IMREAD_COLOR)[0, [0, -1], ::-1]


def answer(study, path, /, wrong, **changes):
    key = json.loads(study.key.read_text())
    picked = [trial["fake"] ^ (place < wrong) for place, trial in enumerate(key["trials"])]
    saved = {"format": 1, "study": key["study"], "participant": path.stem, "picked": picked}
    path.write_text(json.dumps(saved | changes))
    return path


@pytest.mark.parametrize("count", [50, 51, 68, 100])
@pytest.mark.parametrize("same_input", [False, True])
def test_the_page_follows_the_protocol_and_gives_nothing_away(tmp_path, count, same_input):
    study = make(tmp_path / "study.html", count, same_input=same_input)
    text = study.page.read_text(encoding="utf-8")
    data, key = extract(text), json.loads(study.key.read_text())
    assert (len(data["practice"]), len(data["trials"]), data["milliseconds"]) == (10, 40, 1000)
    assert "scene" not in text
    scored = np.array([halves(uri) for uri in data["trials"]])
    sides = np.array([trial["fake"] for trial in key["trials"]])
    assert (scored[range(40), sides, 0] == FAKE).all() and (
        scored[range(40), 1 - sides, 0] == REAL
    ).all()
    assert 10 < sides.sum() < 30
    assert ((scored[:, 0, 1] == scored[:, 1, 1]) == same_input).all()
    assert len(np.unique(scored.reshape(-1, 3), axis=0)) == 80
    practised = np.array([halves(trial["picture"]) for trial in data["practice"]])
    assert not set(practised[..., 1].flat) & set(scored[..., 1].flat)
    if count == 100 and not same_input:
        assert len(set(scored[..., 1].flat)) == 80


def test_a_participant_in_a_browser(tmp_path, page):
    study = make(tmp_path / "study.html", practice=2, trials=5)
    page.clock.install(time=0)
    page.goto(study.page.as_uri())
    page.clock.pause_at(1000)

    def trial(right):
        seen = []
        for _ in range(2):
            while page.is_hidden("#picture"):
                page.clock.run_for(50)
            seen.append(page.evaluate(RED))
            page.clock.run_for(900)
            assert page.is_visible("#picture") and page.is_hidden("#question")
            page.clock.run_for(100)
            assert page.is_hidden("#picture")
        assert sorted(seen) == [REAL, FAKE]
        page.clock.run_for(60_000)
        assert page.is_visible("#question")
        page.keyboard.press(str(1 + seen.index(FAKE if right else REAL)))

    page.click("#next")
    for right, feedback in [(True, "Right"), (False, "Wrong")]:
        trial(right)
        assert page.inner_text("#message").startswith(feedback)
        page.click("#next")
    page.click("#next")
    for right in (True, False, True, False, True):
        trial(right)
        assert page.is_hidden("#message")
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(tmp_path / download.value.suggested_filename)
    result = score_study(study.key, tmp_path)
    assert (result["fooling_rate"], result["participants"], result["trials"]) == (0.4, 1, 5)


def test_the_rate_counts_each_participant_once_however_the_file_was_saved(tmp_path):
    study = make(tmp_path / "study.html")
    first = answer(study, tmp_path / "a.json", wrong=4)
    answer(study, tmp_path / "b.json", wrong=12)
    (tmp_path / "a (1).JSON").write_text(first.read_text() + "\r\n", encoding="utf-16")
    (tmp_path / "._a.json").write_bytes(b"\0")
    result = score_study(study.key, [tmp_path])
    assert (result["fooling_rate"], result["participants"]) == (0.2, 2)
    assert result["interval_95"][0] < 0.2 < result["interval_95"][1]
    assert "counts once" in result["notes"][0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"study": "other"}, "another study"),
        ({"picked": [0]}, "each of 40 trials"),
        ({"picked": [None] * 40}, "each of 40 trials"),
        ({"picked": 3}, "not a participant's"),
        ({"format": 2}, "newer ganfuse"),
    ],
)
def test_wrong_answer_files_are_named(tmp_path, changes, message):
    study = make(tmp_path / "study.html")
    with pytest.raises(GanfuseError, match=f"odd.json .*{message}"):
        score_study(study.key, answer(study, tmp_path / "odd.json", 0, **changes))


def test_a_key_is_never_overwritten_and_too_few_pairs_are_refused(tmp_path):
    key = make(tmp_path / "study.html").key
    before = key.read_bytes()
    with pytest.raises(GanfuseError, match="cannot be scored without it"):
        make(tmp_path / "study.html")
    assert key.read_bytes() == before
    with pytest.raises(GanfuseError, match=r"needs 50 pairs .* there are 49"):
        make(tmp_path / "small.html", 49)


def test_the_interval_reflects_whichever_of_people_and_images_varies():
    table = np.tile(np.arange(400) < 100, (30, 1))
    margin = 1.96 * np.sqrt(0.25 * 0.75 / 400)
    for fooled in (table, table.T):
        assert bootstrap_interval(fooled) == pytest.approx(
            (0.25 - margin, 0.25 + margin), abs=0.004
        )
