"""How runs of format 1 read their data. Their images must stay in the same classes and splits, so
nothing here follows today's rules.
"""

import csv
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pi_heif

from pipeline.config.schema import DataSource
from pipeline.data.sources.archives import SUFFIXES
from pipeline.data.sources.listing import (
    IMAGE_SUFFIXES,
    OLD_SPLIT_WORDS,
    TRAIN,
    Entry,
    Listing,
    some,
    split_named,
)
from profiling.errors import InputError

_HEADINGS = (
    ("path", "filepath", "imagepath", "filename", "file", "imagename", "image"),
    ("label", "clas", "classname", "category"),
    ("split", "subset", "set", "partition"),
)
"""In order of preference, and without a last s."""


def list_source(path: Path, source: DataSource, today: Callable[[DataSource], Listing]) -> Listing:
    """Every folder is a class, HEIC is not read, and near-copies may be split apart."""
    if not path.is_file() or path.name.lower().endswith(SUFFIXES):
        listing = today(source._replace(label_column="folder"))
    elif path.suffix.lower() in (".csv", ".tsv", ".txt") and not source.label_column:
        listing = _list_csv(path)
    else:
        listing = today(source)
    heic = {entry.path for entry in listing.entries if _is_heic(listing.root / entry.path)}
    warning = f"The run was made before HEIC was read, so it skips {some(sorted(heic), 3)}."
    return replace(
        listing,
        entries=[entry for entry in listing.entries if entry.path not in heic],
        warnings=(*listing.warnings, warning) if heic else listing.warnings,
        finds_near_copies=False,
    )


def _is_heic(path: Path) -> bool:
    with suppress(OSError, ValueError):  # Decoding says what is wrong.
        return path.is_file() and pi_heif.get_file_mimetype(path).startswith("image/hei")
    return False


def _list_csv(file: Path) -> Listing:
    try:
        entries = sorted(set(_entries(file)), key=lambda entry: (entry.path, entry.split))
    except (OSError, ValueError, csv.Error) as error:
        raise InputError(f"Cannot read {file} as the run first did: {error}.") from error
    return Listing(file.parent, entries)


def _entries(file: Path) -> Iterator[Entry]:
    rows, columns = _rows_and_columns(file)
    for cells in rows:
        path, label, name = (cells[c] if c is not None and c < len(cells) else "" for c in columns)
        if (split := split_named(name) if name else TRAIN) is None or not (path and label):
            raise ValueError(f"{', '.join(cells)} is not a path, a label and a split")
        yield Entry(path.replace("\\", "/"), label, split)


def _rows_and_columns(file: Path) -> tuple[list[list[str]], list[int | None]]:
    """Under the first header that any separator shows, or else by position."""
    tables = []
    for separator in ",;\t|":
        with file.open(encoding="utf-8-sig", newline="") as text:
            lines = csv.reader(text, delimiter=separator, skipinitialspace=True)
            rows = [cells for line in lines if any(cells := [cell.strip() for cell in line])]
        for index, header in enumerate(rows[:50]):
            names = [re.sub(r"[\W_]", "", cell.lower()).removesuffix("s") for cell in header]
            found = [next((names.index(h) for h in own if h in names), None) for own in _HEADINGS]
            if None not in found[:2] and (body := rows[index + 1 :]):
                splits = (c for c, cell in enumerate(body[0]) if cell.lower() in OLD_SPLIT_WORDS)
                if found[2] is None:
                    found[2] = next((column for column in splits if column not in found), None)
                return [row for row in body if row != header], found
        tables.append(rows)
    for rows in tables:
        if rows and len(rows[0]) in (2, 3) and rows[0][0].lower().endswith(IMAGE_SUFFIXES):
            return rows, [0, 1, 2]
    raise ValueError("it has no header that names a path column and a label column")
