import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ganfuse.engine.tags.dataset import read_dataset
from ganfuse.engine.tags.tables import read_table, tidy
from ganfuse.errors import GanfuseError
from tests.tags.conftest import write_table

CLEAN = "a/1.jpg\tsky café\na/2 b.JPG\tsea\n"
TABLE = {"a/1.jpg": ("café", "sky"), "a/2 b.JPG": ("sea",)}
VARIANTS = {
    "clean": CLEAN,
    "header": "path\ttags\n" + CLEAN,
    "mark": "\ufeff" + CLEAN,
    "mark and header": "\ufeffImage\tKeywords\n" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n").replace("/", "\\"),
    "old mac": CLEAN.replace("\n", "\r"),
    "blank lines": "\n \n" + CLEAN.replace("\n", "\n\t\n\n"),
    "capitals": CLEAN.replace("sky café", "Sky CAFÉ sky"),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "no last line end": CLEAN.strip(),
    "padding": "./a/1.jpg \t sky \u00a0café\u200b \t\na/2 b.JPG\tsea \t\n",
    "title and comment": "My photos\t\n\npath\ttags\n# checked\n" + CLEAN,
    "quoted": '"a/1.jpg"\t"sky café"\n"a/2 b.JPG"\t"sea"\n',
    "commas": CLEAN.replace("sky café", "sky, café"),
    "python lists": "a/1.jpg\t['sky', 'café']\na/2 b.JPG\t['sea']\n",
    "as tag prints": CLEAN.replace("sky café", "sky\tcafé"),
    "ragged": "path\ttags\t\n" + CLEAN.replace("sky café", "sky\tcafé"),
    "a line for each tag": "a/1.jpg\tsky\na/2 b.JPG\tsea\na/1.jpg\tcafé\n",
    "more columns": "id\ttags\tfile\tnote\n1\tsky café\ta/1.jpg\tok\n2\tsea\ta/2 b.JPG\t\n",
    "other columns that sound like tags": "file\tTags\ttag_count\tstage\tlabel\n"
    + CLEAN.replace("\n", "\t2\tdone\t7\n"),
    "another name": "file\tHashtags\tvintage\n" + CLEAN.replace("\n", "\t1999\n"),
    "a column for each tag": "file\ttag 1\ttag_2\n" + CLEAN.replace("sky café", "sky\tcafé"),
    "header again": "path\ttags\n" + CLEAN.replace("\n", "\npath\ttags\n"),
}


def read(tmp_path, text):
    path = tmp_path / "train.tsv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_table(path)


@pytest.mark.parametrize("name", VARIANTS)
def test_a_table_as_people_save_it_reads_like_a_clean_one(tmp_path, name):
    assert read(tmp_path, VARIANTS[name]) == TABLE


def test_commas_allow_phrases_and_a_stray_one_does_not(tmp_path):
    assert read(tmp_path, "1.jpg\tNew York, taxi\n")["1.jpg"] == ("new york", "taxi")
    assert read(tmp_path, "1.jpg\ta b\n2.jpg\ta b, c\n3.jpg\tb c\n")["2.jpg"] == ("a", "b", "c")


def test_a_tag_in_a_cell_of_its_own_may_be_a_phrase_or_a_number(tmp_path):
    table = read(tmp_path, "1.jpg\tnew york\ttaxi\n2.jpg\tsea\t1999\n3.jpg\tsky\tsun\n")
    assert [*table.values()] == [("new york", "taxi"), ("1999", "sea"), ("sky", "sun")]


def test_strings_of_tags_in_python_are_read_as_a_tables_cells_are():
    found = read_dataset((["1.jpg", "2.jpg", "3.jpg"], ["New York, taxi", ["a, b"], "sea"]))
    assert [example.tags for example in found.train] == [("new york", "taxi"), ("a, b",), ("sea",)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no line of a photo's path"),
        ("1.jpg,sky\n2.jpg,sea\n", "tab-separated"),
        ("1.jpg sky\n2.jpg\tsea\n", "line 1"),
        ("1.gif\tsky\n2.jpg\tsea\n", "line 1"),
        (CLEAN + "3.jpg sky\n", "line 3"),
        (CLEAN + '3.jpg\t"sky\n4.jpg\tsea"\n', "line 3: bad quoting"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("file\tplace\tmood\n1.jpg\trome\tcalm\n", "Name the one that holds tags"),
        ("file\tkeywords\tn_keywords\n1.jpg\tsky\t1\n", "Name the one that holds tags"),
        ("file\t1\t2\n1.jpg\t1\t0\n", "Name the one that holds tags"),
        ("file\tsky\tsea\n1.jpg\t1\t0\n", "Name the one that holds tags"),
        (CLEAN.replace("\n", "\t1999\n"), "Add a header line"),
        (CLEAN.replace("\n", "\t2021-03-04\n"), "Add a header line"),
        ("1.jpg\tsky sea\ttrain\n2.jpg\tsun, sand\ttest\n3.jpg\tsky\ttest\n", "Add a header"),
        ("1.jpg\tsky\tA grey day.\n2.jpg\tsea\tWaves at noon.\n", "Add a header line"),
        ("1.jpg\t" + " ".join(map(str, range(1001))), "more than 1,000 tags"),
    ],
)
def test_a_bad_table_names_its_fault(tmp_path, text, message):
    with pytest.raises(GanfuseError, match=message):
        read(tmp_path, text)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(["1.jpg", "tags", "É", *'\t\n\r ",#\0']) | st.text(max_size=3)))
def test_any_text_gives_tidy_tags_or_a_message(tmp_path_factory, pieces):
    try:
        table = read(tmp_path_factory.getbasetemp(), "".join(pieces))
    except GanfuseError as error:
        assert "train.tsv" in str(error)
    else:
        assert all(tidy(tags) == tags for tags in table.values())


def test_no_photo_is_in_two_splits_and_line_order_changes_nothing(tmp_path):
    write_table(tmp_path, "train", 31)
    lines = (tmp_path / "train.tsv").read_text().splitlines(keepends=True)
    (tmp_path / "test.tsv").write_text(lines[0])
    found = read_dataset(tmp_path)
    assert [len(split) for split in (found.train, found.val, found.test)] == [27, 3, 1]
    assert len({example.name for example in found.train + found.val + found.test}) == 31
    (tmp_path / "train.tsv").write_text("".join(reversed(lines)))
    assert read_dataset(tmp_path) == found


def test_a_missing_photo_is_named(tmp_path):
    write_table(tmp_path, "train", 3)
    (tmp_path / "images" / "train1.png").unlink()
    with pytest.raises(GanfuseError, match=r"1 of 3 photos do not exist.*train1\.png"):
        read_dataset(tmp_path)


def test_corel5k_has_its_published_shape(shared_data):
    found = read_dataset(shared_data / "corel5k", hold_out=0)
    train, test = ({tag for e in split for tag in e.tags} for split in (found.train, found.test))
    assert (len(found.test), len(train & test)) == (499, 260)
