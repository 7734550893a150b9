"""The report stage reports on one run or many, and merges in measurements from devices."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pipeline.console import info
from pipeline.report.writing import Report, write_report
from pipeline.runs.reading import checked_measurements, read_finished
from pipeline.store.folder import DEVICES_FOLDER, RUN_FILE, Run, is_run, resumed
from pipeline.store.jobs import Job
from profiling.errors import InputError
from profiling.files import sha256, write_json


def report_in_place(run: Run, measurements: Sequence[Path] = ()) -> Report:
    """Write the run's own report. The run keeps the measurements, for its later reports."""
    (finished,) = read_finished([run])
    given = {path: checked_measurements(path, [finished]) for path in measurements}
    with run.stage("report"), Job(run, "report").recorded():
        merged = replace(finished, devices=[*finished.devices, *given.values()])
        report = write_report([merged], run.folder / "report")
        last = max((timings.get("merged", 0) for timings in finished.devices), default=0)
        for number, (path, timings) in enumerate(given.items(), last + 1):
            place = run.folder / DEVICES_FOLDER / f"{sha256(path)[:16]}.json"
            write_json(place, timings | {"merged": number})
    info(f"Report: {run.folder / 'report' / 'report.html'}")
    return report


def report_on(folders: Sequence[Path], out: Path | None, measurements: Sequence[Path]) -> Report:
    """If `out` is given, no run is changed. A sweep's folder means all of its finished runs."""
    runs = [run for folder in dict.fromkeys(folders) for run in _runs_in(folder)]
    if out is None and len(folders) > 1:
        raise InputError("A report on several runs needs --out DIR.")
    if out is None and runs[0].folder == folders[0]:
        with resumed(folders[0]) as run:
            return report_in_place(run, measurements)
    out = out or folders[0] / "report"
    finished = read_finished(runs)
    report = write_report(finished, out, [checked_measurements(p, finished) for p in measurements])
    info(f"Report: {out / 'report.html'}")
    return report


def _runs_in(folder: Path) -> list[Run]:
    if not is_run(folder):
        inside = [Run.open(path.parent) for path in sorted(folder.glob(f"*/{RUN_FILE}"))]
        if inside:
            return [run for run in inside if run.has_done("profile")] or inside
    return [Run.open(folder)]
