"""Writing pages and sheets in which a user's text stays text."""

import re
from collections.abc import Mapping
from pathlib import Path

import jinja2
import pandas as pd
from markupsafe import Markup, escape

from pipeline.console import printable
from profiling.files import write_bytes


def write_page(path: Path, content: Mapping[str, object]) -> None:
    """From the template of the file's name: HTML, or Markdown."""
    is_html = path.suffix == ".html"
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pipeline.report"),
        autoescape=is_html,
        finalize=None if is_html else _as_markdown_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["with_commands"] = _with_commands
    _write(path, environment.get_template(f"{path.name}.jinja").render(content))


def write_sheet(path: Path, table: pd.DataFrame, marked: bool = False) -> None:
    """If `marked`, text beyond ASCII gets the mark without which Excel misreads and mangles it."""
    text = table.map(_as_spreadsheet_text).to_csv(index=False, lineterminator="\n")
    _write(path, "\ufeff" * (marked and not text.isascii()) + text)


def _write(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="backslashreplace"))  # A file's name need not be UTF-8.


def _with_commands(line: str) -> Markup:
    """Set as code, so that nobody copies the backticks into a shell."""
    text = str(escape(line))
    return Markup(re.sub(r"`(pipeline .+?)`(?=[\s.,:;]|$)", r"<code>\1</code>", text))


def _as_spreadsheet_text(value: object) -> object:
    """A spreadsheet would run a cell that begins as a formula does."""
    return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@]", value) else value


def _as_markdown_text(value: object) -> str:
    if hasattr(value, "__html__"):  # Marked `safe` by the template: it is Markdown already.
        return str(value)
    text = printable(str(value)).replace("\n", " ")
    return re.sub(r"[\\`*\[\]<>|&#~$]|(?<!\w)_|_(?!\w)|:(?=//)", r"\\\g<0>", text)
