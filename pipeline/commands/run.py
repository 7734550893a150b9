"""Running the stages in order."""

from pathlib import Path

from pipeline.config.schema import Values
from pipeline.console import warn
from pipeline.migration.manifest import CannotRebuildError
from pipeline.report.writing import Report
from pipeline.runs.opening import folder_for, started
from pipeline.stages.export import export, ship
from pipeline.stages.profile import profile
from pipeline.stages.report import report_in_place, report_on
from pipeline.stages.retrain import retrain
from pipeline.stages.search import search
from pipeline.stages.training import Training
from pipeline.store.folder import Run, is_run, resumed
from pipeline.store.record import STAGES


def run_stages(given: Values, folder: Path, *stages: str, like: Run | None = None) -> Report | None:
    """Make or open the run, and do these stages. Each is handed only the parts that it needs."""
    with started(given, folder, like) as (run, data):
        spec, setup = run.record.settings, run.setup()
        training = Training(run, spec, data)
        if "search" in stages:
            search(setup, training)
        if "retrain" in stages:
            # The bundle is made as soon as the searched model is trained, before the baselines.
            is_shipped = "export" in stages
            retrain(setup, training, lambda: ship(spec, setup, training) if is_shipped else None)
        if "export" in stages:
            export(spec, setup, training)
        if "profile" in stages:
            profile([run])
        return report_in_place(run) if "report" in stages else None


def run_one_stage(folder: Path, stage: str) -> None:
    Run.open(folder)  # This refuses a folder that is not a run.
    if stage != "profile":
        run_stages({}, folder, stage)
        return
    with resumed(folder) as run:  # Timing needs no data.
        profile([run], again=True)


def run_all(given: Values, out: Path | None) -> tuple[Path, Report]:
    folder = out or folder_for(given)
    try:
        report = run_stages(given, folder, *STAGES)
    except CannotRebuildError as error:
        # A finished run that is asked for nothing new needs no data.
        run = Run.open(folder) if is_run(folder) else None
        asked = {(key, value) for key, value in given.items() if key != "data"}
        if not (run and run.has_done("profile") and asked <= run.record.given.items()):
            raise
        warn(f"{error} Its bundle is left as it is.")
        report = report_on([folder], None, ())
    assert report
    return folder, report
