"""Reading a table's file as rows of text. To add a format, add a function to TABLE_READERS."""

import csv
import io
import json
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, cast

import webencodings

from pipeline.data.sources.archives import DAMAGE
from pipeline.data.sources.listing import IMAGE_SUFFIXES
from profiling.errors import InputError

MAX_TABLE_BYTES = 10**9
TOP_ROWS = 200
"""Only this many of a table's first rows are used to recognise its layout."""
SEPARATORS = ",;\t| "
SEVERAL = "\x1f"
"""This character joins the values of a cell that holds a list."""
_COCO_KEYS = {"images", "annotations", "categories"}
_UP_TO_A_SUFFIX = re.compile(
    rf"(\S.*?(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))})) +(.*)", re.IGNORECASE
)

Row = tuple[int, list[str]]
"""A row is the number of the line on which it starts, and its cells. No row is empty."""
Worth = Callable[[Sequence[Row]], float]
"""Such a function scores how much some rows look like a list of images."""


class NoLabelsError(InputError):
    """The file is not a table of images and their labels."""


class Sheet(NamedTuple):
    name: str
    rows: Iterable[Row]
    unit: str = "line"


def sheets_of(file: Path, worth: Worth) -> list[Sheet]:
    if file.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"{file} is over the limit of {MAX_TABLE_BYTES:,} bytes. Give a sample.")
    return TABLE_READERS[file.suffix.lower()](file, worth)


def _text_of(file: Path) -> str:
    try:
        return str(webencodings.decode(file.read_bytes(), "utf-8", "strict")[0])
    except UnicodeDecodeError as error:
        raise InputError(f"{file} is not UTF-8 or UTF-16 text. Save it as 'CSV UTF-8'.") from error


def _separated(file: Path, worth: Worth) -> list[Sheet]:
    text = _text_of(file)

    def rows(separator: str) -> Iterator[Row]:
        lines = io.StringIO(text, newline="")
        reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True), 1
        try:
            for row in reader:
                if separator == " " and (match := _UP_TO_A_SUFFIX.fullmatch(" ".join(row))):
                    row = [match[1], *match[2].split()]  # The path may have spaces of its own.
                if any(cells := [cell.strip() for cell in row]):
                    yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(f"Cannot read {file}: {error}. Look for an unclosed quote.") from error

    worths = {separator: worth(list(islice(rows(separator), TOP_ROWS))) for separator in SEPARATORS}
    worths[" "] /= 2  # Any other separator is more likely to be meant than a space.
    return [Sheet("", rows(max(worths, key=worths.__getitem__)))]


def _json(file: Path, worth: Worth) -> list[Sheet]:
    """Read a file that holds either one JSON value, or one value on each line."""
    text, values, end = _text_of(file), [], 0
    space, decoder = re.compile(r"\s*"), json.JSONDecoder()
    try:
        while (start := space.match(text, end).end()) < len(text):  # type: ignore[union-attr]
            value, end = decoder.raw_decode(text, start)
            values.append(value)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{file} is not JSON, nor one JSON object on each line: {error}."
        ) from error
    lists = {"": values[0] if len(values) == 1 else values}
    if isinstance(whole := lists[""], dict) and whole.keys() >= _COCO_KEYS:
        lists = {"": _coco_records(file, whole)}
    elif isinstance(whole, dict):
        lists = {key: value for key, value in whole.items() if isinstance(value, list)}
        if not any(isinstance(item, dict | list) for items in lists.values() for item in items[:1]):
            own = (
                {"path": k} | (v if isinstance(v, dict) else {"label": v}) for k, v in whole.items()
            )
            keys = [(0, [key, ""]) for key in islice(whole, TOP_ROWS)]
            lists = {"": list(own) if worth(keys) else []}  # Other keys are just settings.
    return [
        Sheet(name, _records(items), "record")
        for name, items in lists.items()
        if isinstance(items, list)
    ]


def _coco_records(file: Path, whole: dict[str, Any]) -> list[dict[str, Any]]:
    try:
        paths = {image["id"]: image["file_name"] for image in whole["images"]}
        names = {category["id"]: category["name"] for category in whole["categories"]}
        pairs = ((each["image_id"], each["category_id"]) for each in whole["annotations"])
        return [{"path": paths[image], "label": names[category]} for image, category in pairs]
    except (KeyError, TypeError) as error:
        raise InputError(f"{file} is not in COCO's form: {error!r}.") from error


def _records(items: list[Any]) -> list[Row]:
    if all(isinstance(item, list) for item in items):
        return [(number, [_cell(v) for v in item]) for number, item in enumerate(items, 1) if item]
    headings: dict[str, str] = {}
    records = []
    for item in items:
        values: dict[str, dict[str, None]] = defaultdict(dict)
        for key, value in _leaves(item, ""):
            values[headings.setdefault(key.casefold(), key)][value] = None
        records.append({key: SEVERAL.join(own) for key, own in values.items()})
    header = list(headings.values())
    rows = ([record.get(key, "") for key in header] for record in records)
    return [(number, row) for number, row in enumerate([header, *rows]) if any(row)]


def _leaves(value: Any, key: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _leaves(inner, f"{key}.{name}" if key else name)
    elif isinstance(value, list):
        for inner in value:
            yield from _leaves(inner, key)
    else:
        yield key, _cell(value)


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return SEVERAL.join(map(_cell, value))
    is_whole = isinstance(value, float) and value.is_integer()
    return "" if value is None else str(int(value) if is_whole else value).strip()


def _workbook(file: Path, worth: Worth) -> list[Sheet]:
    import openpyxl  # This import is slow.

    try:
        with zipfile.ZipFile(file) as packed:
            if sum(part.file_size for part in packed.infolist()) > MAX_TABLE_BYTES:
                raise InputError(f"{file} unpacks to over the limit of {MAX_TABLE_BYTES:,} bytes.")
            if part := packed.testzip():
                raise ValueError(f"{part} fails its checksum")
        with (
            warnings.catch_warnings(action="ignore"),
            closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book,
        ):
            sheets = []
            for sheet in book.worksheets:
                cast(Any, sheet).reset_dimensions()  # Some programs store the wrong dimensions.
                rows = enumerate((list(map(_cell, row)) for row in sheet.values), 1)
                sheets.append(Sheet(sheet.title, [row for row in rows if any(row[1])], "row"))
            return sheets
    except (*DAMAGE, SyntaxError, TypeError) as error:
        raise InputError(f"{file} is a damaged workbook ({error}). Save it again.") from error


TABLE_READERS: dict[str, Callable[[Path, Worth], list[Sheet]]] = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), _separated),
    **dict.fromkeys((".json", ".jsonl", ".ndjson", ".labels"), _json),
    **dict.fromkeys((".xlsx", ".xlsm"), _workbook),
}
