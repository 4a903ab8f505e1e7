import json
import os

import numpy as np
import pytest

from ganfuse.engine.report.embed import extract
from ganfuse.engine.report.page import MOST_FRAMES, MOST_POINTS, Report, read_curves
from ganfuse.engine.report.sheet import sheet
from ganfuse.engine.task import Validation

MARKUP = '</script><img src=x onerror="throw 1"> <!-- façade & co'
CENTRE = """async image => {
  const context = new OffscreenCanvas(8, 8).getContext("2d");
  await image.decode();
  context.drawImage(image, 0, 0);
  return [...context.getImageData(4, 4, 1, 1).data];
}"""


def flat(*colour):
    return np.full((8, 8, 3), colour, np.uint8)


def validation(shade):
    return Validation(
        {"mae": float(shade), "broken": float("nan")},
        pictures=[[flat(0, 0, 255), flat(shade, 0, 0), flat(0, 255, 0)]],
        columns=["input", "output", "target"],
        captions=[MARKUP],
        warnings=[f"warning {shade}"],
    )


def log(folder, records, tail=""):
    (folder / "metrics.jsonl").write_text("".join(json.dumps(r) + "\n" for r in records) + tail)


def test_the_page_in_a_browser(tmp_path, page):
    speeds = [{"step": step, "l1": 1 / step, "images_per_second": 900} for step in (10, 20, 30)]
    log(tmp_path, [*speeds, {"step": 30, "val_mae": 3.5, "best": True}])
    report = Report(tmp_path)
    for step in (10, 20, 30):
        report.add(step, validation(step))
    report.write(
        title=MARKUP,
        total_steps=40,
        best_step=20,
        settings={"lr": 2e-4, "target": MARKUP},
        notes=["bf16 on the fused path"],
        layers=[{"layer": "G.0", "choice": "triton", "ms": 0.25}],
    )
    page.goto((tmp_path / "report.html").as_uri())

    assert page.inner_text("h1") == page.inner_text("#pictures figcaption") == MARKUP
    assert "step 30 of 40 · 900 images/s" in page.inner_text("#summary")
    curves = page.eval_on_selector_all("[data-curve]", "all => all.map(x => x.dataset.curve)")
    assert curves == ["l1", "images_per_second", "val_mae"]
    assert "NaN" not in page.inner_html("#curves")
    assert page.locator("#layers td").all_inner_texts() == ["G.0", "triton", "0.25"]
    assert page.inner_text("#notes") == "bf16 on the fused path"
    assert page.locator("#settings div").all_inner_texts() == ["lr 0.0002", f"target {MARKUP}"]

    output = page.locator("#pictures img").nth(1)
    assert output.evaluate(CENTRE) == [30, 0, 0, 255]
    page.locator("#slider").fill("0")
    assert output.evaluate(CENTRE) == [10, 0, 0, 255]
    assert page.inner_text("#warnings") == "warning 10"
    page.click("#best")
    assert output.evaluate(CENTRE) == [20, 0, 0, 255]
    assert page.inner_text("#shown") == "step 20 (chosen)"


def test_the_page_before_any_step(tmp_path, page):
    Report(tmp_path).write(title="new", total_steps=1)
    page.goto((tmp_path / "report.html").as_uri())
    assert page.inner_text("#summary") == "step 0 of 1"
    assert page.is_hidden("#validation")


def test_a_resumed_report_equals_an_unbroken_one(tmp_path):
    def run(folder, start, steps):
        report = Report(tmp_path / folder, start)
        for step in steps:
            report.add(step, validation(step))
            report.write(title="run", total_steps=4)
        return report.path.read_text(encoding="utf-8")

    run("broken", 0, [1, 2, 3, 9])
    assert run("broken", 2, [3, 4]) == run("whole", 0, [1, 2, 3, 4])


def test_a_damaged_page_is_replaced(tmp_path):
    (tmp_path / "report.html").write_bytes(b"\xff half a page")
    report = Report(tmp_path, 5)
    report.add(6, validation(6))
    report.write(title="run", total_steps=6)
    assert [frame["step"] for frame in extract(report.path.read_text("utf-8"))["frames"]] == [6]


def test_a_long_run_keeps_few_frames_and_always_the_chosen_one(tmp_path):
    report = Report(tmp_path)
    for step in range(1, 121):
        report.add(step, validation(step))
        report.write(title="run", total_steps=120, best_step=min(step, 38))
    data = extract(report.path.read_text(encoding="utf-8"))
    steps = [frame["step"] for frame in data["frames"]]
    assert len(steps) == MOST_FRAMES and {1, 38, 120} <= set(steps)
    assert max(np.diff(steps)) <= 10
    assert len(data["pictures"]) == MOST_FRAMES + 2


def test_curves_are_averaged_and_an_unfinished_line_is_ignored(tmp_path):
    log(tmp_path, [{"step": s, "l1": 2 * s} for s in range(3 * MOST_POINTS - 1)], '{"step": 12')
    curves, step = read_curves(tmp_path)
    assert step == 3 * MOST_POINTS - 2 and len(curves["l1"]) == MOST_POINTS
    assert curves["l1"][0] == [1, 2] and curves["l1"][-1] == [step - 0.5, 2 * step - 1]


def test_a_sheet_holds_every_picture_whole_and_in_order():
    red, blue = (
        np.full((60, 70, 3), (255, 0, 0), np.uint8),
        np.full((30, 90, 3), (0, 0, 255), np.uint8),
    )
    grid = sheet(
        [[red, blue], [blue]], ["input", "a long heading, wider than its picture"], ["é", "b"]
    )
    reds, blues = (np.argwhere((grid == picture[0, 0]).all(2)) for picture in (red, blue))
    assert (len(reds), len(blues)) == (60 * 70, 2 * 30 * 90)
    assert blues[0, 1] > reds[:, 1].max() and blues[-1, 0] > reds[:, 0].max()
    assert grid[: reds[0, 0]].min() < 100


def test_a_sheet_keeps_every_line_of_a_caption():
    def ink(caption):
        return int((255 - sheet([[flat(255, 255, 255)]], captions=[caption])).sum())

    assert ink("true: sky\ngenerated: sea") == ink("true: sky") + ink("generated: sea")
    assert ink("w" * 30 + " " + "w" * 30) == 2 * ink("w" * 30)


@pytest.mark.parametrize("fonts", [True, False])
def test_a_sheet_tells_names_of_any_script_or_encoding_apart(fonts, monkeypatch):
    if not fonts:
        monkeypatch.setenv("PATH", "")
    names = ["?", "猫", "犬", "γ", "δ", os.fsdecode(b"\xe9"), os.fsdecode(b"\xe8")]
    sheets = {sheet([[flat(0, 0, 0)]], captions=[name]).tobytes() for name in names}
    assert len(sheets) == len(names)
