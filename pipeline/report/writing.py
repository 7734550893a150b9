"""Writing a report's four files, and showing it in the terminal."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table as RichTable

from pipeline.console import printable
from pipeline.report import plots, tables
from pipeline.report.ranking import GROUP, RULE, TIE_RULE
from pipeline.report.results import COLUMNS, Source, Timings, results_table
from pipeline.report.tables import Table
from pipeline.report.verdict import notes, verdict
from pipeline.run_folder import SEARCHED, read_json
from pipeline.space.genotype import from_json
from pipeline.space.layout import MIN_CELLS
from profiling.files import write_bytes, write_json, write_text

FORMAT = 1
TERMINAL_COLUMNS = "Rank", "Model", "Type", "Params", "File", "Acc. %", "p50 ms", "Fits", "Pareto"

Picture = tuple[str, str]
"""A caption and a data URL."""


@dataclass(frozen=True)
class Report:
    rows: list[dict[str, object]]
    lines: list[str]
    summary: list[Table]
    rankings: list[Table]
    notes: list[str]


def write_report(sources: Sequence[Source], folder: Path, extra: Sequence[Timings] = ()) -> Report:
    table = results_table(sources, extra)
    many = len(sources) > 1
    report = Report(
        rows=json.loads(table[COLUMNS].to_json(orient="records", double_precision=15)),
        lines=[f"{source.label}: {' '.join(verdict(source, table))}" for source in sources]
        if many
        else verdict(sources[0], table),
        summary=[tables.over_seeds(sources, table)] if many else [],
        rankings=list(tables.rankings(table)),
        notes=notes(sources, extra),
    )
    page = {
        "title": f"{len(sources)} runs" if many else sources[0].label,
        "report": report,
        "rules": [RULE, TIE_RULE],
        "fronts": _fronts(sources, table),
        "conditions": tables.conditions(sources, extra),
        "runs": [
            {
                "label": source.label,
                "pictures": _pictures(source),
                "tables": [tables.stage_hours(source), *tables.by_class(source)],
            }
            for source in sources
        ],
    }
    write_json(folder / "results.json", {"format": FORMAT, "rows": report.rows})
    sheet = table[COLUMNS].map(_as_spreadsheet_text).to_csv(index=False, lineterminator="\n")
    write_bytes(folder / "results.csv", sheet.encode())
    for name, escape in (("report.html", True), ("report.md", False)):
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("pipeline.report"),
            autoescape=escape,
            finalize=None if escape else _as_markdown_text,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        write_text(folder / name, environment.get_template(f"{name}.jinja").render(page))
    return report


def _as_spreadsheet_text(value: object) -> object:
    """A spreadsheet would run a cell that begins as a formula does."""
    return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@]", value) else value


def _as_markdown_text(value: object) -> str:
    if hasattr(value, "__html__"):  # Marked `safe` by the template: it is Markdown already.
        return str(value)
    text = printable(str(value)).replace("\n", " ")
    return re.sub(r"[\\`*\[\]<>|&#~$]|(?<!\w)_|_(?!\w)|:(?=//)", r"\\\g<0>", text)


def _fronts(sources: Sequence[Source], table: pd.DataFrame) -> list[Picture]:
    settings = sources[0].run.settings if len(sources) == 1 else None
    pictures: list[Picture] = []
    for (target, runtime), rows in table.groupby(GROUP, sort=False):
        if rows["accuracy"].isna().all():
            continue
        if not pictures:
            limit = settings.max_size if settings else None
            url = plots.accuracy_against(rows, "file_bytes", "File size", limit)
            pictures.append(("Accuracy against size", url))
        latency = settings.max_latency if settings and rows["limited"].all() else None
        url = plots.accuracy_against(rows, "latency_p50_ms", "Median latency, ms", latency)
        pictures.append((f"Accuracy against latency: {target}, {runtime}", url))
    return pictures


def _pictures(source: Source) -> list[Picture]:
    folder = source.run.folder / "search"
    genotype = from_json(read_json(folder / "genotype.json"))
    trained = {name: m["training"] for name, m in source.metrics.items() if m["training"]}
    losses = {name: training["loss_curve"] for name, training in trained.items()}
    scores = {name: training["val_curve"] for name, training in trained.items()}
    has_normal_cell = source.plan["plan"]["cells"] >= MIN_CELLS
    pictures = [
        *([("Normal cell", plots.cell(genotype, reduction=False))] if has_normal_cell else []),
        ("Reduction cell", plots.cell(genotype, reduction=True)),
        ("Training loss", plots.curves(losses, "Loss")),
        ("Validation accuracy", plots.curves(scores, "Accuracy, %", scale=100)),
    ]
    history = pd.read_csv(folder / "history.csv")
    if len(history):
        sizes = source.run.settings.max_params, source.metrics[SEARCHED]["params"]
        pictures.append(("Size by search step", plots.size_by_step(history, *sizes)))
    return pictures


def show(report: Report) -> None:
    """Print to stdout, in no more columns than a terminal has room for."""
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 200
    for line in report.lines:
        console.print(printable(line), soft_wrap=True)
    for table in report.summary or report.rankings:
        shown = [
            i for i, name in enumerate(table.header) if report.summary or name in TERMINAL_COLUMNS
        ]
        grid = RichTable(
            box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False
        )
        for i in shown:
            grid.add_column(
                table.header[i],
                justify="left" if i in table.text_columns else "right",
                overflow="fold",
            )
        for number, row in enumerate(table.rows):
            grid.add_row(
                *(printable(row[i]) for i in shown),
                style="bold" if number in table.marked else None,
            )
        console.print(f"\n{printable(table.title)}", grid, sep="\n")
    console.print()
    for note in report.notes:
        console.print(printable(f"- {note}"), soft_wrap=True)
