"""Read which tags each photo has, from a tag table or from MIR Flickr's tag files."""

import csv
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePath

from ganfuse.engine.images import SUFFIXES
from ganfuse.errors import GanfuseError

MAX_TABLE_BYTES = 2**30
MAX_TAGS_A_PHOTO = 1000

# Each photo's name, relative to the table, and its tags in alphabetical order.
Table = dict[str, tuple[str, ...]]

_LIST_MARKS = re.compile(r"[,;|\t]")
# Control codes other than white space, and marks of no width that a paste brings along.
_UNSEEN = re.compile(r"[\x00-\x08\x0e-\x1b\x7f-\x9f\xad\u200b\u200e\u200f\ufeff]")
_FILE = re.compile(r"\w\.(jpe?g|png|gif|heic|avif|webp|tiff?|bmp)\b", re.IGNORECASE)
# A list, a number, a date or an address.
_NOT_ONE_TAG = re.compile(r"[\s,;|/@]|^[\d.:+-]+$")
_TAG_HEADING = re.compile(r"(tag|label|word|annotation)s?(?![a-z])")


def tidy(tags: Iterable[str]) -> tuple[str, ...]:
    """Distinct tags in lower case, in one Unicode form and in alphabetical order."""
    forms = {
        " ".join(unicodedata.normalize("NFC", _UNSEEN.sub("", t)).lower().split()) for t in tags
    }
    return tuple(sorted(forms - {""}))


def split_lists(texts: Sequence[str]) -> Iterator[list[str]]:
    """Each text's tags. Where most mark them off with more than spaces, a tag may be a phrase."""
    marked = sum(bool(_LIST_MARKS.search(text)) for text in texts)
    spaced = sum(" " in text.strip() and not _LIST_MARKS.search(text) for text in texts)
    for text in texts:
        tags = _LIST_MARKS.split(text) if marked > spaced else _LIST_MARKS.sub(" ", text).split()
        yield [tag.strip(" []'\"") for tag in tags]


def read_table(path: Path) -> Table:
    """Lines of `photo<TAB>tags`, with or without a header. A photo's lines add up."""
    rows = _rows(path)
    start = next((at for at, (_, cells) in enumerate(rows) if any(map(_is_photo, cells))), None)
    if start is None or all(len(cells) == 1 for _, cells in rows):
        raise GanfuseError(
            f"{path} has no line of a photo's path, a tab and its tags, as in "
            "images/1.jpg<TAB>sky sea. Save it as tab-separated text, with file extensions."
        )
    column = next(at for at, cell in enumerate(rows[start][1]) if _is_photo(cell))
    # A title or a header may come first, but a line that names a file is a photo's, gone wrong.
    start = next((at for at in range(start) if _FILE.search("\t".join(rows[at][1]))), start)
    heading = next((cells for _, cells in reversed(rows[:start]) if sum(map(bool, cells)) > 1), [])
    wanted = _tag_columns(path, heading, column)
    names, lists = [], []
    for number, cells in rows[start:]:
        if cells == heading:
            continue
        name = cells[column] if column < len(cells) else ""
        if not _is_photo(name):
            raise GanfuseError(
                f"{path}, line {number}: {name[:80]!r} is not a photo's path. A line is a path, "
                f"a tab and the tags, and a path ends in one of {' '.join(sorted(SUFFIXES))}."
            )
        if wanted:
            cells = [c for at, c in enumerate(cells) if at in wanted or at >= len(heading)]
        else:
            cells = cells[column + 1 :] or cells[:column]
        names.append(PurePath(name.replace("\\", "/")).as_posix())
        lists.append(cells)
    if not wanted and not _one_tag_a_cell(lists):
        raise GanfuseError(
            f"{path} has several columns beside the photos' paths, and they do not all look like "
            "tags. Add a header line, and name the one that holds tags `tags`."
        )

    table: Table = {}
    texts = ["\t".join(cells).strip() for cells in lists]
    for name, tags in zip(names, split_lists(texts), strict=True):
        table[name] = tidy([*table.get(name, ()), *tags])
        if len(table[name]) > MAX_TAGS_A_PHOTO:
            raise GanfuseError(f"{path}: {name} has more than {MAX_TAGS_A_PHOTO:,} tags.")
    return table


def find_mirflickr(folder: Path) -> Path | None:
    """The folder that holds im1.jpg and meta/tags/tags1.txt: this one, or one in it."""
    places = (folder, folder / "mirflickr", folder / "mirflickr25k" / "mirflickr")
    return next((place for place in places if (place / "meta" / "tags").is_dir()), None)


def read_mirflickr(folder: Path) -> Table:
    """The tags as Flickr normalised them, which stand one to a line."""
    files = (folder / "meta" / "tags").glob("tags*.txt")
    numbers = {file: file.stem.removeprefix("tags") for file in files}
    return {
        f"im{number}.jpg": tidy(_text(file).split("\n"))
        for file, number in numbers.items()
        if number.isdecimal()
    }


def _rows(path: Path) -> list[tuple[int, list[str]]]:
    """Numbered lines of cells. Each line is parsed alone, so a stray quote swallows no other."""
    rows = []
    for number, line in enumerate(_text(path).split("\n"), 1):
        if line.strip() and not (line.startswith("#") and not _is_photo(line.split("\t")[0])):
            try:
                cells = next(csv.reader([line], delimiter="\t", strict=True))
            except csv.Error as error:
                raise GanfuseError(f"{path}, line {number}: bad quoting ({error}).") from None
            if any(cells := [cell.strip() for cell in cells]):
                rows.append((number, cells))
    return rows


def _tag_columns(path: Path, heading: list[str], photo_column: int) -> list[int]:
    # Numbered columns, such as tag1 and tag2, share a name.
    columns = defaultdict(list)
    for at, name in enumerate(heading):
        if name and at != photo_column:
            stem = name.lower().rstrip("0123456789 _-")
            columns[stem if _TAG_HEADING.search(stem) else name.lower()].append(at)
    names = [name for name in ("tags", "tag") if name in columns][:1]
    names = names or [name for name in columns if _TAG_HEADING.search(name)] or list(columns)
    if len(names) > 1:
        raise GanfuseError(
            f"{path} has the columns {', '.join(heading)}. Name the one that holds tags `tags`."
        )
    # Unnamed columns after the tags hold more of them, as a spreadsheet leaves a ragged table.
    wanted = columns[names[0]] if names else []
    return wanted + [at for at, name in enumerate(heading) if not name and at > wanted[0]]


def _one_tag_a_cell(lists: list[list[str]]) -> bool:
    """Whether the lines of several cells can be tags: no column is mostly lists or numbers."""
    several = [cells for cells in lists if sum(map(bool, cells)) > 1]
    odd = Counter(
        at for cells in several for at, cell in enumerate(cells) if _NOT_ONE_TAG.search(cell)
    )
    return 2 * max(odd.values(), default=0) <= len(lists)


def _is_photo(cell: str) -> bool:
    return f".{cell.rpartition('.')[2].lower()}" in SUFFIXES and "." in cell


def _text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise GanfuseError(f"{path} is larger than {MAX_TABLE_BYTES:,} bytes.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise GanfuseError(f"cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise GanfuseError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
