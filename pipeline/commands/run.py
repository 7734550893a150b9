"""The stages in order."""

from pathlib import Path

from pipeline.config.schema import Values
from pipeline.report.writing import Report
from pipeline.runs.context import Context
from pipeline.runs.opening import started
from pipeline.stages.export import export, ship
from pipeline.stages.profile import profile
from pipeline.stages.report import report_in_place
from pipeline.stages.retrain import retrain
from pipeline.stages.search import search


def make_models(context: Context) -> None:
    """All that comes before timing. The bundle does not wait for the baselines."""
    search(context)
    retrain(context, after_searched=lambda: ship(context))
    export(context)


def run_all(given: Values, out: Path | None) -> tuple[Path, Report]:
    with started(given, out) as context:
        make_models(context)
        profile(context)
        return context.run.folder, report_in_place(context.run)
