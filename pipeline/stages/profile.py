"""The profiling stage: every file on every runtime that works here, and the bundle's engines."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from pipeline.config.schema import SEARCHED
from pipeline.console import info, warn
from pipeline.runs.context import Context
from pipeline.runs.opening import resumed
from pipeline.store.folder import HOST_FILE, Run
from pipeline.store.inputs import Profiling
from pipeline.store.jobs import Job
from pipeline.store.reading import read_host
from profiling.card import MODEL_FILES
from profiling.errors import InputError, RunError
from profiling.files import write_json
from profiling.runtimes.cuda_driver import gpu_name
from profiling.runtimes.engines import builder_problem, ensure_engine, has_fresh_engine
from profiling.runtimes.registry import RUNTIMES, TIMED, predict, runtime_problem, runtimes_for
from profiling.timing.benchmark import measure


def profile(context: Context, again: bool = False) -> None:
    """`again` times a run that was timed before."""
    _profile([context], again, nullcontext)


def profile_together(folders: Sequence[Path]) -> None:
    """In the same rounds. A run is held only while it is written: each lock is an open file."""
    contexts = [Context(Run.open(folder)) for folder in folders]
    _profile(contexts, False, lambda context: resumed(context.run.folder))


def _profile(
    contexts: Sequence[Context],
    again: bool,
    held: Callable[[Context], AbstractContextManager[Context]],
) -> None:
    settings, files = contexts[0].settings.profile, [_files(c.run) for c in contexts]
    paths = {entry["sha256"]: path for own in files for path, entry in own.items()}
    problems = {name: runtime_problem(name) for name in _runtimes(contexts[0], paths.values())}
    missing = {name: problem for name, problem in problems.items() if problem}
    if missing and (settings.runtimes or len(missing) == len(problems)):
        raise InputError(" ".join(f"{name} does not work: {why}" for name, why in missing.items()))
    working = [name for name in problems if name not in missing]

    def task(run: Run) -> Job:
        return Job(
            run, "profile", Profiling(settings, working, list(paths)), [run.folder / HOST_FILE]
        )

    measured, began = None, time.monotonic()
    if again or not all(task(c.run).is_done() and _succeeded(c.run) for c in contexts):
        info(f"Timing {len(paths)} file(s) on {', '.join(working)}.")
        measured = measure(list(paths.values()), working, settings.seconds, settings.threads)
    seconds = time.monotonic() - began
    for each, own in zip(contexts, files, strict=True):
        with held(each) as context, context.run.stage("profile"):
            run, began = context.run, time.monotonic()
            notes = {
                "missing_runtimes": missing,
                "engines": _build_engines(context),
                "gpu": gpu_name(),
            }
            if measured or read_host(run).get("engines") != notes["engines"]:
                task(run).clear_if_stale()
                timings = _share_of(measured, own, context) if measured else read_host(run)
                with task(run).recorded(seconds + time.monotonic() - began):
                    _require_searched(run, timings)
                    write_json(run.folder / HOST_FILE, timings | notes)


def _succeeded(run: Run) -> bool:
    """A timing process that was killed says nothing of its models, so they are tried again."""
    host = read_host(run)
    return bool(host["rows"]) and not any("by signal" in f["reason"] for f in host["failures"])


def _require_searched(run: Run, timings: dict[str, Any]) -> None:
    wanted = run.files(SEARCHED)[run.setup.target.main_file]["sha256"]
    if not any(row["sha256"] == wanted for row in timings["rows"]):
        reasons = dict.fromkeys(f["reason"] for f in timings["failures"] if f["sha256"] == wanted)
        raise RunError(
            f"The searched model of {run.folder} could not be timed: {' '.join(reasons)} "
            "Its bundle is ready, and the same command tries again."
        )


def _runtimes(context: Context, paths: Iterable[Path]) -> list[str]:
    """Those that were asked for, and the target's own if none of them takes its file."""
    target, asked = context.target, context.settings.profile.runtimes or TIMED
    served = runtimes_for([Path(target.files[target.main_file].name)], asked)
    return runtimes_for(paths, asked if served else [target.runtime, *asked])


def _files(run: Run) -> dict[Path, dict[str, Any]]:
    run.require("export")
    return {
        run.model_file(name, key): entry
        for name in run.models
        for key, entry in run.files(name).items()
    }


def _share_of(
    measured: dict[str, Any], files: dict[Path, dict[str, Any]], context: Context
) -> dict[str, Any]:
    """One run's rows. A GPU computes in its own way, so each row from one is scored anew."""
    paths = {entry["sha256"]: path for path, entry in files.items()}

    def own(rows: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
        return [
            row | {"file": paths[row["sha256"]].relative_to(context.run.folder).as_posix()}
            for row in rows
            if row["sha256"] in paths
        ]

    rows, failures = [], own(measured["failures"])
    for row in own(measured["rows"]):
        path = paths[row["sha256"]]
        if RUNTIMES[row["runtime"]].on_gpu and files[path]["accuracy"] is not None:
            test = context.of(path.parent.name).test
            try:
                guesses = predict(path, test.images, row["runtime"]).argmax(axis=1)
            except RunError as error:
                named = {key: row[key] for key in ("file", "sha256", "runtime")}
                failures.append(named | {"reason": str(error)})
                continue
            row["accuracy"] = float((guesses == test.labels).mean())
        rows.append(row)
    return measured | {"rows": rows, "failures": failures}


def _build_engines(context: Context) -> dict[str, str | None]:
    """For each of the bundle's precisions, why it has no engine, or None if it has one."""
    settings = context.settings
    usual = RUNTIMES if context.target.is_timed_here else ()
    if not any(name.startswith("tensorrt") for name in settings.profile.runtimes or usual):
        return {}
    taken = [p for p in settings.precision if RUNTIMES["tensorrt"].takes(Path(MODEL_FILES[p]))]
    problems: dict[str, str | None] = dict.fromkeys(taken, builder_problem())
    for precision in (name for name in taken if not problems[name]):
        if has_fresh_engine(path := context.run.folder / "bundle" / MODEL_FILES[precision]):
            continue
        info(f"Building the {precision} TensorRT engine.")
        try:
            ensure_engine(path)
        except RunError as error:
            problems[precision] = str(error)
            warn(f"No {precision} engine was built: {error}")
    return problems
