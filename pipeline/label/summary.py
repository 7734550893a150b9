"""Saying where the labelling stands, whether to go on, and how to train on the result."""

import os
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from pipeline.data.sources.labels_file import DROP, NO_CLASS
from pipeline.data.sources.listing import some
from pipeline.label.labelling import Labelling
from pipeline.label.messages import Progress, Reading
from pipeline.label.screens import PHOTOS

LEAST_TO_TRAIN, ENOUGH_OF_A_CLASS = 3, 15
STILL_RISING, ENOUGH_TESTED = 0.02, 2 * PHOTOS
LEAST_GROUPS = 3
BUDGET = "--max-params", "200k"


def counts_of(work: Labelling) -> dict[str, Any]:
    """Count each class's photos or points in training and in the test split, and the rest."""
    decided, train, test = work.decided(), Counter[str](), Counter[str]()
    for record in decided.values():
        names = [mark[0] for mark in record.marks] or [record.label]
        (test if record.split == "test" else train).update(names if record.status != DROP else ())
    statuses = Counter(record.status for record in decided.values())
    return {
        "classes": [{"name": x, "train": train[x], "test": test[x]} for x in work.classes],
        **{"no_class": statuses[NO_CLASS], "dropped": statuses[DROP]},
        **{"decided": len(decided), "photos": len(work.photos)},
    }


def about_the_teacher(reading: Reading, progress: Progress | None) -> Iterator[str]:
    if reading.problem:
        yield reading.problem
    elif not reading.total:
        yield "The teacher is starting. You can label meanwhile."
    elif reading.done < reading.total:
        yield f"The teacher has read {reading.done:,} of {reading.total:,} photos."
    if progress:
        trend = "is still rising" if _is_rising(progress) else "is not rising"
        yield (
            f"The teacher gets {progress.accuracy:.0%} of the {progress.tested:,} test photos "
            f"right. With half of the labels it got {progress.with_half:.0%}, so it {trend}."
        )


def obstacles(work: Labelling, counts: dict[str, Any]) -> Iterator[str]:
    """Yield what would stop a run."""
    has_marks = work.has_marks
    classes, things = counts["classes"], "points" if has_marks else "photos"
    if sum(each["train"] >= LEAST_TO_TRAIN for each in classes) < 2 - has_marks:
        which = "one class" if has_marks else "two classes"
        yield f"Label at least {LEAST_TO_TRAIN} training {things} in {which} first."
    elif untrained := [each["name"] for each in classes if each["test"] and not each["train"]]:
        yield f"These classes have only test {things}, so label more of them: {some(untrained)}."
    elif len({work.groups[photo][0] for photo in work.decided()}) < LEAST_GROUPS:
        yield (
            "These photos come from too few scenes to hold any out for testing. Label photos of "
            "other scenes, or record several separate clips."
        )


def cautions(work: Labelling, counts: dict[str, Any]) -> Iterator[str]:
    """Yield what would make a run's score dishonest."""
    if work.picked and not any(each["test"] for each in counts["classes"]):
        yield "Label some test photos before you train, or the score will not be honest."


def advice(work: Labelling, counts: dict[str, Any], progress: Progress | None) -> str:
    classes, things = counts["classes"], "points" if work.has_marks else "photos"
    tested = sum(each["test"] for each in classes)
    if obstacle := next(obstacles(work, counts), None):
        return obstacle
    if counts["decided"] + len(work.unreadable) >= counts["photos"]:
        return "Every photo has been seen, so you can train."
    if caution := next(cautions(work, counts), None):
        return caution
    if few := [each["name"] for each in classes if each["train"] < ENOUGH_OF_A_CLASS]:
        least = f"{ENOUGH_OF_A_CLASS} {things}"
        return f"Go on: not counting the test photos, these have under {least}: {some(few)}."
    if not progress:
        return "You can train now. More labels will usually give a better model."
    if _is_rising(progress) or tested < ENOUGH_TESTED:
        return "You can train now, but more labels would probably still help."
    return "This is a good place to stop, because more labels have stopped helping the teacher."


def run_command(work: Labelling, more: Sequence[str], has_a_teacher: bool) -> str:
    """`more` has the options that the run must share with the page."""
    file, crop = _short(str(work.book.file)), work.book.settings.get("crop")
    words = ["pipeline", "run", "--data", file]
    decided = work.book.records
    undecided = (index for index in work.undecided() if not work.record(index).split)
    left = Counter(dump for index in undecided if (dump := work.photos[index].dump))
    if left and has_a_teacher:
        words += "--unlabelled", _short(left.most_common(1)[0][0])
    if any(record.status == NO_CLASS for record in decided.values()):
        words += "--unknown", file
    return shlex.join([*words, *(("--crop", crop) if crop else ()), *more, *BUDGET])


def _is_rising(progress: Progress) -> bool:
    return progress.accuracy - progress.with_half > STILL_RISING


def _short(path: str) -> str:
    """A path inside the working folder is given from there."""
    with suppress(ValueError):
        if not (near := os.path.relpath(path)).startswith(("..", "-")):
            return near
    return path
