"""The opening of a report: the file to ship, the data, and the warnings."""

import math
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Any

import pandas as pd

from pipeline.config.schema import SEARCHED
from pipeline.data.sources.listing import some
from pipeline.pages.table import size_in_words
from pipeline.report.advice import is_near_chance
from pipeline.report.finished import FinishedRun
from pipeline.report.ranking import GROUP
from pipeline.report.results import device_name
from pipeline.targets.boards.table import BOARDS, NPUS
from pipeline.tasks.intervals import is_tie

_NO_BUNDLE = "The bundle's model is missing or has changed. Resume the run to write it again."


def headline(run: FinishedRun, table: pd.DataFrame, folder: str = "bundle") -> Iterator[str]:
    key, file = run.target.shipped(run.models[SEARCHED].files), run.shipped
    latency = _latency(run, table, file["sha256"])
    if not run.target.is_timed_here:
        latency = f", {run.target.ram_in_words(file)}"
        latency += f" and {run.models[SEARCHED].macs / 1e6:.3g}M MACs"
        latency += _on_a_board(run, table, file["sha256"])
    verb = "Ship"
    if run.settings.preset == "smoke":
        verb = "Only a test of the install, and not for use:"
    elif is_near_chance(run):
        verb = "Near chance, and not for use:"
    yield (
        f"{verb} {folder}/{run.target.deliverable(key)}: {size_in_words(file['file_bytes'])}, "
        f"{run.findings.score_in_words(run.metric)} on {run.tested:,} test images{latency}."
    )
    yield from run.findings.lines(run.metric)
    yield from _why_not_first(run, table, file["sha256"])


def run_to_ship(runs: Sequence[FinishedRun], table: pd.DataFrame) -> Iterator[str]:
    """Choose by the validation score, since a choice by the test score would flatter the winner."""
    ours = table[(table["model"] == SEARCHED) & table["limited"] & ~table["within_budget"]]
    over = set(zip(ours["run"], ours["sha256"], strict=True))
    scores = {
        run.label: training["val_accuracy"]
        for run in runs
        if (training := run.models[SEARCHED].training)
        and run.has_bundle
        and (run.label, run.shipped["sha256"]) not in over
    }
    if not (usable := [run for run in runs if run.label in scores]):
        return
    best = max(usable, key=lambda run: (scores[run.label], -run.shipped["file_bytes"]))
    what = "validation score" if best.val_is_labelled else "agreement with its teacher"
    is_for_use = best.settings.preset != "smoke" and not is_near_chance(best)
    yield (
        f"The {'run to ship' if is_for_use else 'best run'} is {best.label}, which had the best "
        f"{what} in training."
    )
    yield next(headline(best, table, f"{best.label}/bundle"))
    images, limits = best.data.images["val"], best.settings.budget.limits

    def share(run: FinishedRun) -> float:
        """Return the run's limits as a share of the best run's, by their product."""
        own = run.settings.budget.limits
        shares = [own.get(name, math.inf) / limit for name, limit in limits.items()]
        return math.prod(shares) if max(shares, default=1) <= 1 else 1

    ties = (run for run in usable if is_tie(scores[run.label], scores[best.label], images))
    least = min(ties, key=lambda run: (share(run), -scores[run.label]))
    if is_for_use and best.val_is_labelled and share(least) < 1:
        yield (
            f"If room is short, {least.label} has a smaller budget, and the {images:,} validation "
            "images cannot tell the two apart."
        )


def background(run: FinishedRun) -> Iterator[str]:
    images = run.data.images
    yield (
        f"Data: {PurePath(run.settings.data).name}, with {images['train']:,} training images of "
        f"{len(run.data.classes):,} classes ({some(run.data.classes, 8)}). The input is "
        f"{run.models[SEARCHED].input_size}, {'grey' if run.data.channels == 1 else 'RGB'}."
    )
    if run.settings.crop:
        yield (
            f"The model looks only at the region {run.settings.crop} of each frame (x, y, width "
            "and height). The bundle cuts that region out, so give it whole frames."
        )
    if run.settings.corrections:
        sheets = some(PurePath(sheet).name for sheet in run.settings.source.sheets)
        yield f"The labels include the corrections in {sheets}."
    yield from run.checks.lines() if run.checks else ()
    if before := run.earlier:
        added = [name for name in run.data.classes if name not in before.classes]
        how = "weights" if before.weights_carried else "splits and settings, but not its weights"
        new = f" New classes: {some(added)}." if added else ""
        yield f"This run began with {before.name}'s {how}.{new}"
    if earlier := run.checks and run.checks.earlier:
        yield (
            f"On the {earlier.images:,} test images of classes that {earlier.name} knew, that run "
            f"scores {earlier.accuracy_before:.1%} and this one {earlier.accuracy_now:.1%}."
        )


def _shipped_row(run: FinishedRun, table: pd.DataFrame, sha256: str) -> "pd.Series[Any] | None":
    """Find the file's row from the machine that timed it last. The row is for the run's own runtime
    or, if that was not timed there, for the fastest runtime.
    """
    rows = table[(table["sha256"] == sha256) & (table["run"] == run.label)]
    for timings in reversed([run.host, *run.devices]):
        if len(own := rows[rows["target"] == device_name(run, timings)]):
            asked = own[own["runtime"] == run.settings.runtime]
            return (asked if len(asked) else own).sort_values("latency_p50_ms").iloc[0]
    return None


def _latency(run: FinishedRun, table: pd.DataFrame, sha256: str) -> str:
    if (row := _shipped_row(run, table, sha256)) is None:
        return ""
    is_other = run.target.is_timed_here and row["runtime"] != run.settings.runtime
    missing = f"; it has not been timed there on {run.settings.runtime}" if is_other else ""
    return ", {latency_p50_ms:.3g} ms an image on {target} ({runtime})".format_map(row) + missing


def _on_a_board(run: FinishedRun, table: pd.DataFrame, sha256: str) -> str:
    row = _shipped_row(run, table, sha256)
    others = {*BOARDS, *NPUS} - {run.settings.board} if run.settings.board else ()
    if row is not None and row["runtime"] == run.settings.runtime and row["target"] not in others:
        taken = f"{row['latency_p50_ms']:,.0f} ms an image on the {row['target']}"
        return f", {taken}, without resizing the frame"
    ms = run.settings.board and run.models[SEARCHED].predicted_ms
    return (
        f", an estimated {ms:,.{int(ms < 10)}f} ms an image on the {run.settings.board}"
        if ms
        else ""
    )


def _why_not_first(run: FinishedRun, table: pd.DataFrame, sha256: str) -> Iterator[str]:
    if (row := _shipped_row(run, table, sha256)) is None or row["rank"] == 1:
        return
    first = table[(table[GROUP] == row[GROUP]).all(axis=1)].iloc[0]
    if pd.isna(first["score"]) or first["run"] != run.label:
        return
    speed = f", {first['latency_p50_ms']:.3g} ms" if run.target.is_timed_here else ""
    why = "The bundle holds only the searched model"
    if first["model"] == SEARCHED:
        why = "The bundle has that file too, but defaults to the most precise file that fits"
        if run.settings.max_latency:
            why = "The bundle has that file too, but defaults to the file that --max-latency is for"
    yield (
        f"This file has rank {row['rank']}, because size and speed count as much as accuracy. "
        f"The first is {first['file']}: {size_in_words(first['file_bytes'])}, "
        f"{first['score']:.1%}{speed}. {why}."
    )


def warnings(run: FinishedRun) -> Iterator[str]:
    if not run.has_bundle:
        yield _NO_BUNDLE
    if run.earlier and (lost := [n for n in run.earlier.classes if n not in run.data.classes]):
        yield lost_classes_in_words(run.earlier.name, lost)
    yield from run.data.warnings
    yield from run.checks.warnings() if run.checks else ()
    yield from run.warnings
    yield from filter(None, [run.plan.get("warning")])
    yield from run.teacher.get("warnings", ()) if run.teacher else ()
    yield from run.findings.warnings()
    yield from map(left_out_in_words, run.left_out)


def lost_classes_in_words(earlier: str, lost: list[str]) -> str:
    return (
        f"The data lacks classes that {earlier} knew, so the new model forgets them: {some(lost)}. "
        "To keep them, give the old images with the new."
    )


def not_downloaded_in_words(name: str, reason: str) -> str:
    return f"The run does without {name}, and may score a point or two less. {reason}"


def left_out_in_words(name: str) -> str:
    return (
        f"augment.{name} is left out of training: on held-out images it made classes hard to tell "
        f"apart. --set augment.{name}=true turns it on again."
    )
