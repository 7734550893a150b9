"""The stages in order."""

from pathlib import Path

from pipeline.presets import Values
from pipeline.report.writing import Report
from pipeline.stages.context import Context, started
from pipeline.stages.export import export
from pipeline.stages.profile import profile
from pipeline.stages.report import report_in_place
from pipeline.stages.retrain import retrain
from pipeline.stages.search import search


def make_models(context: Context) -> None:
    """All that comes before timing."""
    search(context)
    retrain(context)
    export(context)


def run_all(given: Values, out: Path | None) -> tuple[Path, Report]:
    with started(given, out) as context:
        make_models(context)
        profile(context)
        return context.run.folder, report_in_place(context.run)
