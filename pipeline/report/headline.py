"""What a report opens with: the file to ship, the data, and what to beware of."""

from collections import Counter
from collections.abc import Iterator
from pathlib import PurePath

import pandas as pd

from pipeline.data.sources.listing import some
from pipeline.report.finished import FinishedRun
from pipeline.report.results import device_name
from pipeline.report.table import size_in_words
from pipeline.settings.schema import SEARCHED

_NO_BUNDLE = "The bundle's model is missing or has changed. The run's command writes it again."
RARE = 1 / 3
"""Of the commonest class's images."""
LOW_RECALL = 0.2
"""Under the accuracy."""


def headline(run: FinishedRun, table: pd.DataFrame) -> Iterator[str]:
    key = run.target.shipped(run.models[SEARCHED].files)
    file, images = run.models[SEARCHED].files[key], run.data["images"]
    latency = _latency(run, table, file["sha256"])
    if not run.target.is_timed_here:
        article = "a predicted" if file.get("ram_is_predicted") else "an"
        latency = f", {article} arena of {file['ram_bytes']:,} bytes"
        latency += f" and {run.models[SEARCHED].macs / 1e6:.3g}M MACs"
    yield (
        f"Ship bundle/{run.target.files[key].name}: {size_in_words(file['file_bytes'])}, "
        f"{file['accuracy']:.1%} on {run.tested:,} test images{latency}."
    )
    yield (
        f"Data: {PurePath(run.settings.data).name}, with {images['train']:,} training images of "
        f"{len(run.data['classes']):,} classes ({some(run.data['classes'], 8)}). The input is "
        f"{run.models[SEARCHED].input_size}, "
        f"{'grey' if run.data['channels'] == 1 else 'RGB'}."
    )
    yield from run.checks.lines() if run.checks else ()
    if before := run.earlier:
        added = [name for name in run.data["classes"] if name not in before.classes]
        how = "weights" if before.weights_carried else "splits and settings, but not its weights"
        new = f" New classes: {some(added)}." if added else ""
        yield f"It began with {before.name}'s {how}.{new}"
    if earlier := run.checks and run.checks.earlier:
        yield (
            f"On the {earlier.images:,} test images of classes that {earlier.name} knew, that run "
            f"scores {earlier.accuracy_before:.1%} and this one {earlier.accuracy_now:.1%}."
        )


def _latency(run: FinishedRun, table: pd.DataFrame, sha256: str) -> str:
    """On the machine that last timed the file, with its fastest runtime."""
    rows = table[(table["sha256"] == sha256) & (table["run"] == run.label)]
    for timings in reversed([run.host, *run.devices]):
        if len(own := rows[rows["target"] == device_name(run, timings)]):
            best = own.sort_values("latency_p50_ms").iloc[0]
            return ", {latency_p50_ms:.3g} ms an image on {target} ({runtime})".format_map(best)
    return ""


def warnings(run: FinishedRun) -> Iterator[str]:
    if not run.has_bundle:
        yield _NO_BUNDLE
    if run.earlier and (lost := [n for n in run.earlier.classes if n not in run.data["classes"]]):
        yield lost_classes_in_words(run.earlier.name, lost)
    yield from run.checks.warnings() if run.checks else ()
    yield from run.warnings
    yield from run.teacher.get("warnings", ()) if run.teacher else ()
    yield from _rare_classes(run)
    yield from map(left_out_in_words, run.left_out)


def lost_classes_in_words(earlier: str, lost: list[str]) -> str:
    return (
        f"The data lacks classes that {earlier} knew, so the new model forgets them: {some(lost)}. "
        "To keep them, give the old images with the new."
    )


def left_out_in_words(name: str) -> str:
    return (
        f"augment.{name} is left out of training: on held-out images it made classes hard to tell "
        f"apart. --set augment.{name}=true puts it back."
    )


def _rare_classes(run: FinishedRun) -> Iterator[str]:
    file = next(iter(run.models[SEARCHED].files.values()))
    totals: Counter[int] = Counter()
    for label, _, count in file["confusion"]:
        totals[label] += count
    right = {label: count for label, guess, count in file["confusion"] if label == guess}
    trained = run.data.get("training_counts") or [totals[i] for i in range(max(totals) + 1)]
    if unscored := [name for label, name in enumerate(run.data["classes"]) if label not in totals]:
        yield f"These classes have no test image, so no score counts them: {some(unscored)}."
    missed = [
        f"{run.data['classes'][label]} ({right.get(label, 0) / total:.0%})"
        for label, total in sorted(totals.items())
        if trained[label] <= RARE * max(trained)
        and right.get(label, 0) / total <= file["accuracy"] - LOW_RECALL
    ]
    if missed and not run.settings.train.class_weights:
        yield (
            f"Rare classes have low recall: {some(missed)}. Add photos of them, or try "
            "--set train.class_weights=true."
        )
