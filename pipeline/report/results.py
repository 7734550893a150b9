"""The table of results: a row for each model, precision, runtime and target, read from runs."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from pipeline.report.ranking import accuracy_interval, rank
from pipeline.run_folder import DEVICES_FOLDER, HOST_FILE, SEARCHED, Run, read_json
from pipeline.settings import STOCK
from pipeline.space.cost import Budget, Cost
from profiling.card import MODEL_FILES
from profiling.errors import InputError
from profiling.measurements import read_measurements

LATENCIES = [f"latency_{figure}_ms" for figure in ("mean", "p50", "p90", "p99")]
COLUMNS = [
    *("name", "kind", "params", "macs", "file_bytes", "precision", "runtime", "target"),
    *("accuracy", *LATENCIES, "within_budget", "pareto", "rank"),
    *("accuracy_low", "accuracy_high", "peak_activation_bytes", "hardware", "run", "file"),
]
LATENCY_RUNTIME = "onnxruntime-cpu"

Timings = dict[str, Any]
"""A measurements file's content."""


@dataclass(frozen=True)
class Source:
    """One run, read."""

    run: Run
    label: str
    metrics: dict[str, dict[str, Any]]
    plan: dict[str, Any]
    host: Timings
    devices: list[Timings]

    @property
    def hashes(self) -> set[str]:
        return {f["sha256"] for model in self.metrics.values() for f in model["files"].values()}


def read_sources(runs: Sequence[Run]) -> list[Source]:
    names = [run.folder.resolve().name for run in runs]
    sources = []
    for number, (run, name) in enumerate(zip(runs, names, strict=True), 1):
        run.require("profile")
        if run.record["data"]["fingerprint"] != runs[0].record["data"]["fingerprint"]:
            raise InputError(
                f"{run.folder} and {runs[0].folder} were made from different data, so their "
                "accuracies do not compare. Report on each alone."
            )
        source = Source(
            run,
            name if names.count(name) == 1 else f"{name}-{number}",
            {model: read_json(run.model_folder(model) / "metrics.json") for model in run.models},
            read_json(run.folder / "search" / "plan.json"),
            read_measurements(run.folder / HOST_FILE),
            [
                read_measurements(p)
                for p in sorted((run.folder / DEVICES_FOLDER).glob("[!.]*.json"))
            ],
        )
        sources.append(source)
    return sources


def checked_measurements(path: Path, sources: Sequence[Source]) -> Timings:
    timings = read_measurements(path)
    known = set().union(*(source.hashes for source in sources))
    for row in timings["rows"] + timings["failures"]:
        if row["sha256"] not in known:
            raise InputError(
                f"{path} was measured on another model: no file here has the hash of its "
                f"{row['file']} ({row['sha256'][:12]}). Copy the bundle to the device again, "
                "and benchmark that."
            )
    return timings


def results_table(sources: Sequence[Source], extra: Sequence[Timings] = ()) -> pd.DataFrame:
    """Where a file was timed twice on one target, the later timing stands."""
    rows = []
    for source in sources:
        devices = sorted([*source.devices, *extra], key=lambda t: str(t["conditions"].get("date")))
        own = [row for timings in (source.host, *devices) for row in _rows(source, timings)]
        rows += _judged(source, own)
    table = pd.DataFrame(rows).drop_duplicates(["run", "file", "target", "runtime"], keep="last")
    shared = table.duplicated(["sha256", "target", "runtime"]) & (table["kind"] == "baseline")
    table = table[~shared].astype({"accuracy": float})
    tested = sources[0].run.record["data"]["images"]["test"]
    table["accuracy_low"], table["accuracy_high"] = accuracy_interval(table["accuracy"], tested)
    if len(sources) > 1:
        table["name"] = table["run"] + "/" + table["name"]
    return rank(table)


def target_name(source: Source, timings: Timings) -> str:
    """Timings that do not compare get different names, and so different rankings."""
    threads = timings["conditions"].get("threads", 1)
    twin = timings is not source.host and timings["target"] == source.host["target"]
    return f"{timings['target']}{' (device)' * twin}{f', {threads} threads' * (threads != 1)}"


def is_within(budget: Budget, row: Mapping[Any, Any]) -> bool:
    return budget.usage(Cost(row["params"], row["macs"], row["file_bytes"], row["judged_ms"])) <= 1


def _judged(source: Source, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Add `within_budget`, and `judged_ms`: the latency that a latency limit is held to.

    That is a row's own on the machine that the limit is for. Elsewhere it is the model's on that
    machine, or else the predicted one. A stock baseline has none, so it is not taken to fit.
    """
    budget = source.run.settings.budget
    measured = {
        row["model"]: row["latency_p50_ms"]
        for row in rows
        if row["limited"] and (row["precision"], row["runtime"]) == ("fp32", LATENCY_RUNTIME)
    }
    predicted = dict.fromkeys(STOCK, math.inf) | {SEARCHED: source.plan["expected"]["latency_ms"]}
    for row in rows:
        # A matched baseline was scaled to be just within the limit.
        elsewhere = (predicted | measured).get(row["model"], budget.latency_ms or 0.0)
        row["judged_ms"] = row["latency_p50_ms"] if row["limited"] else elsewhere
        row["within_budget"] = is_within(budget, row)
    return rows


def _rows(source: Source, timings: Timings) -> Iterator[dict[str, Any]]:
    settings = source.run.settings
    kind = "control" if settings.method == "random" and not settings.genotype else "searched"
    files = {
        entry["sha256"]: (name, precision, entry)
        for name, model in source.metrics.items()
        for precision, entry in model["files"].items()
    }
    is_host = timings is source.host
    for timing in timings["rows"]:
        if timing["sha256"] not in files:
            continue
        name, precision, entry = files[timing["sha256"]]
        params, macs = source.metrics[name]["params"], source.metrics[name]["macs"]
        # A latency budget is for one machine: this one, unless a target was named.
        limited = (
            timings["target"] == source.plan.get("target") and not is_host
            if settings.target
            else is_host
        )
        yield {
            "name": name,
            "model": name,
            "kind": kind if name == SEARCHED else "baseline",
            "params": params,
            "macs": macs,
            "precision": precision,
            "target": target_name(source, timings),
            "is_host": is_host,
            "limited": limited,
            **{key: entry[key] for key in ("file_bytes", "peak_activation_bytes", "sha256")},
            **{key: timing[key] for key in ("runtime", "hardware", *LATENCIES)},
            "accuracy": timing.get("accuracy", entry["accuracy"]) if is_host else entry["accuracy"],
            "run": source.label,
            "trial": (settings.budget, settings.space, settings.seed),
            "file": f"models/{name}/{MODEL_FILES[precision]}",
        }
