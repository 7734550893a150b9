"""A CSV of path, label and an optional split, as a spreadsheet saves it."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from pipeline.data.listing import (
    IMAGE_SUFFIXES,
    SPLIT_WORDS,
    TRAIN,
    Entry,
    Listing,
    check_image_count,
    split_named,
)
from profiling.errors import InputError

SEPARATORS = ",;\t|"
MAX_TITLE_ROWS = 50
# In order of preference, for a table that has several.
PATH_HEADINGS = ("path", "filepath", "imagepath", "filename", "file", "imagename", "image")
LABEL_HEADINGS = ("label", "class", "classname", "category")
SPLIT_HEADINGS = ("split", "subset", "set", "partition")


@dataclass(frozen=True)
class Layout:
    separator: str
    first_line: int
    header: list[str] | None
    path: int
    label: int
    split: int | None


def list_manifest(file: Path) -> Listing:
    try:
        return Listing(file.parent, _entries(file, _find_layout(file)))
    except UnicodeDecodeError as error:
        raise InputError(f"{file} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except csv.Error as error:
        raise InputError(f"Cannot read {file}: {error}. Look for an unclosed quote.") from error
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from error


def _rows(file: Path, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the line on which each row that is not empty starts, and its cells."""
    with file.open(encoding="utf-8-sig", newline="") as text:
        reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
        line = 1
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield line, cells
            line = reader.line_num + 1


def _find_layout(file: Path) -> Layout:
    tops = {sep: list(islice(_rows(file, sep), MAX_TITLE_ROWS)) for sep in SEPARATORS}
    for separator, rows in tops.items():
        for index, (line, cells) in enumerate(rows):
            path, label = _column(cells, PATH_HEADINGS), _column(cells, LABEL_HEADINGS)
            if path is not None and label is not None:
                split = _column(cells, SPLIT_HEADINGS)
                if split is None and index + 1 < len(rows):
                    split = _column_of_split_names(rows[index + 1][1], taken=(path, label))
                return Layout(separator, line, cells, path, label, split)
    for separator, rows in tops.items():
        for line, cells in rows[:1]:
            if len(cells) in (2, 3) and cells[0].lower().endswith(IMAGE_SUFFIXES):
                return Layout(separator, line, None, 0, 1, 2)
    raise InputError(
        f"{file} has no header that names a path column and a label column. "
        "Start it with `path,label` or `path,label,split`."
    )


def _column(cells: list[str], headings: tuple[str, ...]) -> int | None:
    names = [re.sub(r"[\W_]", "", cell.lower()).removesuffix("s") for cell in cells]
    wanted = (heading.removesuffix("s") for heading in headings)
    return next((names.index(heading) for heading in wanted if heading in names), None)


def _column_of_split_names(cells: list[str], taken: tuple[int, int]) -> int | None:
    """Splits under some other heading would otherwise be drawn again without a word."""
    found = (column for column, cell in enumerate(cells) if cell.lower() in SPLIT_WORDS)
    return next((column for column in found if column not in taken), None)


def _entries(file: Path, layout: Layout) -> list[Entry]:
    # A dictionary, so that a row pasted twice counts once.
    entries: dict[Entry, None] = {}
    label_of: dict[str, str] = {}
    without_split: int | None = None
    any_split = False
    for line, cells in _rows(file, layout.separator):
        if line < layout.first_line or cells == layout.header:
            continue
        where = f"{file}, line {line}"
        path, label, split_name = _fields(cells, layout, where)
        if label_of.setdefault(path, label) != label:
            raise InputError(
                f"{where}: {path} is labelled both '{label_of[path]}' and '{label}'. Keep one."
            )
        split = split_named(split_name) if split_name else TRAIN
        if split is None:
            raise InputError(f"{where}: '{split_name}' is not a split. Use train, val or test.")
        any_split = any_split or bool(split_name)
        if not split_name:
            without_split = without_split or line
        entries[Entry(path, label, split)] = None
        check_image_count(len(entries), file)

    if any_split and without_split:
        raise InputError(
            f"{file}, line {without_split}: the split is empty. Give it on every row or on none."
        )
    if not entries:
        raise InputError(f"{file} lists no images. Add a row for each under the header.")
    return sorted(entries, key=lambda entry: (entry.path, entry.split))


def _fields(cells: list[str], layout: Layout, where: str) -> tuple[str, str, str]:
    path, label, split = (
        cells[column] if column is not None and column < len(cells) else ""
        for column in (layout.path, layout.label, layout.split)
    )
    if any(cells[len(layout.header) if layout.header else 3 :]):
        raise InputError(
            f"{where}: there are more cells than columns. "
            f"Put quotes round a value that contains {layout.separator!r}."
        )
    if re.search("[\0\r\n]", path + label):
        raise InputError(f"{where}: a cell holds a line break or a NUL. Is a quote left unclosed?")
    if not path or not label:
        missing = "label" if path else "path"
        raise InputError(f"{where}: the {missing} is empty. Fill it in, or remove the row.")
    return path.replace("\\", "/"), label, split
