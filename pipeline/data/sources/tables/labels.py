"""Turning a table's rows into images with labels and splits."""

import posixpath
import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from statistics import median_low
from typing import NamedTuple

from pipeline.config.schema import DataSource
from pipeline.data.sources.listing import (
    TRAIN,
    Entry,
    check_image_count,
    is_split,
    is_untagged,
    some,
    split_in,
    split_named,
)
from pipeline.data.sources.tables.columns import TRUTH, UNDECIDED, Columns, Finder, find_header
from pipeline.data.sources.tables.files import Files, has_suffix, split_of_place
from pipeline.data.sources.tables.formats import (
    SEVERAL,
    TOP_ROWS,
    NoLabelsError,
    Row,
    Sheet,
    sheets_of,
)
from profiling.errors import InputError

SAMPLE_ROWS = 1000
_ONE_EACH = "This classifies images with one label each"
_NO_VALUE = re.compile(r"(?P<error>#[^\d\s].*[!?]|#N/?[A-Z]|Err:\d+)|nan|NaN|<NA>")
"""This matches a spreadsheet's error values in any language, and pandas's missing values."""
MOST_UNLABELLED, MOST_ERRORS = 0.5, 0.05


class Labels(NamedTuple):
    entries: list[Entry]
    columns: Columns
    heading: str
    """This is the name by which --label-column would choose the column of labels."""
    unlabelled: dict[str, str]
    """This has each image with no label, and the text by which a message names it."""

    def warnings(self, name: str) -> list[str]:
        said = f"{name} gives {len(self.unlabelled):,} images no class, so they are not used: "
        return [f"{said}{some(self.unlabelled.values(), 3)}."] if self.unlabelled else []


def split_by_folders(entries: list[Entry]) -> list[Entry]:
    """Take the splits from folders, if the table gives none and every image is in a split
    folder.
    """

    def split_of(entry: Entry) -> int | None:
        folders = (name for name in entry.path.split("/")[-2::-1] if name != entry.label)
        return next((split for split in map(named, folders) if split is not None), None)

    named = cache(lambda name: split_in(name) if is_split(name) else None)
    splits = [split_of(entry) if entry.split == TRAIN else None for entry in entries]
    if None in splits or TRAIN not in splits:
        return entries
    return [replace(e, split=split or TRAIN) for e, split in zip(entries, splits, strict=True)]


def read_table(file: Path, files: Files, source: DataSource, split: int | None) -> Labels:
    """Read a table's labels. Rows that name no split are put in `split`, or else in training."""
    table = _Table(file, files, source)
    try:
        sheets = [(sheet, list(sheet.rows)) for sheet in sheets_of(file, table.worth)]
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from error
    sheets = [(sheet, rows) for sheet, rows in sheets if table.worth(rows[:TOP_ROWS])]
    if not sheets:
        raise NoLabelsError(
            f"{file} has no header that names a path column and a label column, and no column that "
            "names images here. Start it with `path,label` or `path,label,split`."
        )
    splits = [split_named(sheet.name) for sheet, _ in sheets] if len(sheets) > 1 else [split]
    if len(sheets) > 1 and None in splits:
        raise InputError(
            f"In {file}, {some(sheet.name for sheet, _ in sheets)} each list images. Keep one, or "
            "name them train, val and test."
        )
    parts = [table.read(*sheet, own) for sheet, own in zip(sheets, splits, strict=True)]
    entries = sorted({e for part in parts for e in part.entries}, key=lambda e: (e.path, e.split))
    unlabelled = {path: text for part in parts for path, text in part.unlabelled.items()}
    return parts[0]._replace(entries=entries, unlabelled=unlabelled)


@dataclass
class _Table:
    file: Path
    files: Files
    source: DataSource

    def __post_init__(self) -> None:
        self.folder = posixpath.dirname(self.file.relative_to(self.files.root).as_posix())
        self.likely_split = split_of_place(self.file.relative_to(self.files.root).as_posix())

    def worth(self, rows: Sequence[Row]) -> float:
        for worth, is_image in enumerate(self._tests(), 1):
            if found := find_header(rows, is_image):
                listed = sum(len(c) > 1 and any(map(is_image, c)) for _, c in rows[found[0] :])
                return (1 + listed) / worth
        return 0

    def read(self, sheet: Sheet, rows: list[Row], split: int | None) -> Labels:
        remarks = [row for row in rows if row[1][0][:1] == "#" and not any(map(has_suffix, row[1]))]
        if remarks != rows[:1]:  # A single line with a # at the top may be the header.
            lines = {line for line, _ in remarks}
            rows = [row for row in rows if row[0] not in lines]
        found = (find_header(rows[:TOP_ROWS], test) for test in self._tests())
        start, header = next(filter(None, found), (len(rows), list[str]()))
        rows = [row for row in rows[start:] if row[1] != header]
        if not rows:
            raise NoLabelsError(f"{self.file} lists no images. Add a row for each image.")
        sample = [cells for _, cells in rows[:: 1 + len(rows) // SAMPLE_ROWS]]
        width = len(header) or median_low(map(len, sample))
        finder = Finder(
            str(self.file), header, [(row + [""] * width)[:width] for row in sample], self.source
        )
        columns = finder.columns([self._as_written, self._any_meant])
        written = sum(bool(self._as_written(row[columns.path])) for row in finder.rows)
        searches = written < 0.95 * len(finder.rows)

        entries: dict[Entry, None] = {}
        label_of: dict[str, str] = {}
        unlabelled, errors = list[tuple[str, str]](), 0
        has_splits = columns.split is not None and any(row[columns.split] for row in finder.rows)
        for line, cells in rows:
            try:
                if any(cells[width:]):
                    raise _RowError(
                        "there are more cells than columns. Put quotes round a value that "
                        "contains the separator."
                    )
                cells = cells + [""] * (width - len(cells))
                cell, label = _path_and_label(cells, columns, finder)
                if (gap := _NO_VALUE.fullmatch(label)) or not label:
                    unlabelled += [(cell, f"{cell} ({label})" if gap else cell)] if cell else []
                    errors += bool(gap and gap["error"])
                    continue
                own = _split(cells, columns, has_splits)
                path = self._path(cell, searches, self.likely_split if own is None else own, label)
                if label_of.setdefault(path, label) != label:
                    raise _RowError(
                        f"{path} is labelled both '{label_of[path]}' and '{label}'. "
                        f"{_ONE_EACH}: keep one."
                    )
            except _RowError as error:
                raise InputError(f"{self.file}, {sheet.unit} {line}: {error}") from None
            entries[Entry(path, label, (split or TRAIN) if own is None else own)] = None
            check_image_count(len(entries), self.file)
        heading = finder.name(columns.labels[0])
        is_sparse = len(unlabelled) > MOST_UNLABELLED * len(rows) and len(columns.labels) == 1
        if is_sparse or errors > MOST_ERRORS * len(rows):
            raise InputError(
                f"{len(unlabelled):,} of {len(rows):,} rows of {self.file} have no label under "
                f"{heading}: {some(dict(unlabelled).values(), 3)}. Mend them, or choose another "
                "--label-column."
            )
        if not self.source.label_column:
            self._refuse_lists(set(label_of.values()), heading)
        return Labels(list(entries), columns, heading, dict(unlabelled))

    def _tests(self) -> list[Callable[[str], object]]:
        """Return the ways to test whether a cell names an image, with the cheapest first."""
        return [has_suffix, self._as_written, self._any_meant]

    def _as_written(self, cell: str) -> str | None:
        return self.files.as_written(cell, self.folder)

    def _any_meant(self, cell: str) -> str | None:
        return next(iter(self.files.meant(cell, self.folder, self.likely_split)), None)

    def _path(self, cell: str, searches: bool, split: int | None, label: str) -> str:
        as_it_is = posixpath.join(self.folder, cell.replace("\\", "/"))
        if (written := self._as_written(cell)) or not searches:
            return written or as_it_is
        if len(found := self.files.meant(cell, self.folder, split, label)) > 1:
            raise _RowError(
                f"{cell} could be {' or '.join(found[:2])}. Give its whole path, or move one away."
            )
        return found[0] if found else as_it_is

    def _refuse_lists(self, labels: set[str], heading: str) -> None:
        """Refuse a table whose cells hold several labels, such as `cat;dog` beside `cat` and `dog`.

        A space must separate labels in two different values, because a lone `apple pie` may well be
        a class.
        """
        for separators, least in ((r"\s*[,;|]\s*", 1), (" ", 2)):
            parts = {label: re.split(separators, label) for label in sorted(labels)}
            lists = [
                label
                for label, own in parts.items()
                if len(own) > 1 and (labels.issuperset(own) or heading.lower() == "tags")
            ]
            if len(lists) >= least:
                raise InputError(
                    f"{self.file} gives some images several labels, such as '{lists[0]}'. "
                    f"{_ONE_EACH}. If that is one class, add --label-column {shlex.quote(heading)}."
                )


class _RowError(Exception):
    pass


def _path_and_label(cells: list[str], columns: Columns, finder: Finder) -> tuple[str, str]:
    """Return a row's path and label. Both are empty if the row is a note about the table."""
    path, label = cells[columns.path], cells[columns.labels[0]]
    if len(columns.labels) > 1:
        if strange := [c for c in columns.labels if cells[c] and cells[c].lower() not in TRUTH]:
            raise _RowError(f"{finder.name(strange[0])} is '{cells[strange[0]]}', and not 0 or 1.")
        names = list(map(finder.name, columns.labels))
        true = (finder.name(c) for c in columns.labels if TRUTH.get(cells[c].lower()))
        label = SEVERAL.join(name for name in true if not is_untagged(name, names))
    elif label.startswith(("[", "{")):
        # Label Studio and pandas write a whole list into one cell.
        label = SEVERAL.join(re.findall(r"""['"]([^'"]+)['"]\s*[,\]]""", label)) or label
    if SEVERAL in label:
        raise _RowError(
            f"{path} has several labels: {label.replace(SEVERAL, ', ')}. {_ONE_EACH}: keep one, or "
            "choose a column with --label-column."
        )
    if re.search("[\0\r\n]", path + label):
        raise _RowError("a cell holds a line break or a NUL. Is a quote left unclosed?")
    if label and not path:
        raise _RowError("the path is empty. Fill it in, or remove the row.")
    return path, label


def _split(cells: list[str], columns: Columns, has_splits: bool) -> int | None:
    if columns.marks:
        return max(splits[not TRUTH.get(cells[c].lower())] for c, splits in columns.marks.items())
    name = "" if columns.split is None else cells[columns.split]
    if not name and has_splits:
        raise _RowError("the split is empty. Give it on every row or on none.")
    if name and split_named(name) is None and name != UNDECIDED:
        raise _RowError(f"'{name}' is not a split. Use train, val or test.")
    return split_named(name)
