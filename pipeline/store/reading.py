"""Reading finished runs, and measurements from devices, for a report."""

import csv
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import ValidationError

from pipeline.config.schema import SEARCHED
from pipeline.console import progress, warn
from pipeline.report.checks import Checks
from pipeline.report.finished import FinishedRun, Kind, Lineage, ModelRecord, Timings
from pipeline.runs.catalogue import SPACE_BASELINES, is_scaled
from pipeline.store.folder import (
    CHECKS_FILE,
    DEVICES_FOLDER,
    HOST_FILE,
    MACRO_FILE,
    METRICS_FILE,
    STAGES,
    TEACHER_FOLDER,
    Run,
    read_json,
)
from profiling.card import MODEL_FILES
from profiling.errors import InputError
from profiling.runtimes.engines import engine_beside
from profiling.timing.measurements import read_measurements


def read_finished(runs: Sequence[Run]) -> list[FinishedRun]:
    names = [run.folder.resolve().name for run in runs]
    for run in runs:
        run.require("profile")
        if run.record["data"]["fingerprint"] != runs[0].record["data"]["fingerprint"]:
            raise InputError(
                f"{run.folder} and {runs[0].folder} were made from different data, so their "
                "accuracies do not compare. Report on each alone."
            )
    finished = []
    with progress("Reading runs", len(runs)) if len(runs) > 1 else nullcontext(int) as report:
        for number, (run, name) in enumerate(zip(runs, names, strict=True), 1):
            finished.append(_finished(run, name if names.count(name) == 1 else f"{name}-{number}"))
            report(number)
    return finished


def read_host(run: Run) -> Timings:
    mend = f"Delete it, and `pipeline run --out {run.folder}` times the models again."
    return read_measurements(run.intact(run.folder / HOST_FILE), mend)


def read_devices(run: Run) -> list[Timings]:
    """In the order of merging, since a device's clock may be wrong. Failing that, by date."""
    mend = "Delete it, and give the device's own file to `pipeline report --measurements` again."
    paths = sorted((run.folder / DEVICES_FOLDER).glob("[!.]*.json"))
    devices = [read_measurements(path, mend) for path in paths]
    return sorted(devices, key=lambda t: (t.get("merged", 0), str(t["conditions"].get("date"))))


def checked_measurements(path: Path, runs: Sequence[FinishedRun]) -> Timings:
    timings = read_measurements(path)
    known = set().union(*(run.hashes for run in runs))
    for row in timings["rows"] + timings["failures"]:
        if row["sha256"] not in known:
            raise InputError(
                f"{path} was measured on another model: no file here has the hash of its "
                f"{row['file']} ({row['sha256'][:12]}). Copy the bundle to the device again, "
                "and benchmark that."
            )
    return timings


def read_checks(path: Path) -> Checks:
    try:
        return Checks.model_validate(read_json(path))
    except ValidationError as error:
        raise InputError(f"{path} is damaged. Delete it, and run the run's command.") from error


def _finished(run: Run, label: str) -> FinishedRun:
    plan = read_json(run.intact(run.folder / "search" / "plan.json"))
    kind = "head" if run.settings.frozen_teacher else "fitted"
    teacher = run.folder / TEACHER_FOLDER / kind / METRICS_FILE
    earlier = run.record.get("earlier")
    checks = run.folder / CHECKS_FILE
    return FinishedRun(
        label=label,
        settings=run.settings,
        target=run.setup.target,
        data=run.record["data"],
        machine=run.record["machine"],
        stage_seconds={stage: run.seconds(stage) for stage in STAGES[:-1]},
        searched_seconds=run.seconds("search", f"retrain/{SEARCHED}", f"export/{SEARCHED}"),
        teacher=read_json(run.intact(teacher)) if run.settings.teacher else None,
        checks=read_checks(run.intact(checks)) if "export/checks" in run.record["tasks"] else None,
        left_out=[
            n for n in run.record.get("left_out", ()) if not getattr(run.settings.augment, n)
        ],
        warnings=run.record.get("warnings", []),
        earlier=earlier and Lineage(earlier["name"], earlier["classes"], bool(run.setup.carried)),
        plan=plan,
        macros=_macros(run),
        history=_history(run.folder / "search" / "history.csv"),
        models={name: _model(run, name, plan) for name in run.models},
        host=_host(run),
        devices=read_devices(run),
        has_bundle=_has_bundle(run),
        target_notes=_target_notes(run),
    )


def _macros(run: Run) -> list[dict[str, Any]]:
    path = run.folder / MACRO_FILE
    return read_json(run.intact(path))["tried"] if run.setup.has_macros else []


def _history(path: Path) -> pd.DataFrame:
    """Only a plot needs it."""
    try:
        return pd.read_csv(path, sep=None, engine="python")[["step", "params"]].astype(int)
    except (OSError, ValueError, KeyError, csv.Error):
        warn(f"{path} cannot be read, so the report has no plot of the search.")
        return pd.DataFrame()


def _host(run: Run) -> Timings:
    host, again = read_host(run), f"`pipeline run --out {run.folder}`"
    if not host["rows"]:
        raise InputError(f"No model of {run.folder} could be timed. {again} tries again.")
    for precision, problem in host.get("engines", {}).items():
        if not (problem or engine_beside(run.folder / "bundle" / MODEL_FILES[precision]).exists()):
            del host["engines"]
            break
    return host


def _target_notes(run: Run) -> list[str]:
    target = run.setup.target
    measured = run.files(SEARCHED)[target.sized_file]
    path = run.model_folder(SEARCHED) / target.files[target.sized_file].name
    return target.notes(path, measured) if run.is_intact(path, measured["sha256"]) else []


def _has_bundle(run: Run) -> bool:
    shipped = run.folder / "bundle" / run.setup.target.files[run.shipped()].name
    return run.is_intact(shipped, run.files(SEARCHED)[run.shipped()]["sha256"])


def _model(run: Run, name: str, plan: dict[str, Any]) -> ModelRecord:
    metrics = read_json(run.intact(run.model_folder(name) / METRICS_FILE))
    network = run.network(name)
    predicted_ms = (
        plan["expected"]["latency_ms"] if name == SEARCHED else metrics.get("predicted_ms")
    )
    return ModelRecord(
        network,
        run.shape_of(name).size,
        _kind(run, name),
        is_scaled(name),
        metrics["params"],
        metrics["macs"],
        predicted_ms or run.predicted_ms(name),
        metrics["training"],
        metrics["files"],
    )


def _kind(run: Run, name: str) -> Kind:
    if name == SEARCHED:
        return "searched" if run.setup.searches or run.setup.is_given else "control"
    return SPACE_BASELINES[name].kind if name in SPACE_BASELINES else "baseline"
