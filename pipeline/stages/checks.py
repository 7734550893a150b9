"""Checking the file to ship, as part of the export stage.

The checks choose the threshold below which the model is unsure, collect its worst mistakes, and
score it on test images that were dimmed, blurred or otherwise changed.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pipeline.data.augment.corruptions import empty_frames, trials
from pipeline.data.dataset import Dataset
from pipeline.data.flaws import leak_keys
from pipeline.pages.photos import Photo
from pipeline.report.checks import Checks, Comparison, Promise
from pipeline.report.ranking import accuracy_interval
from pipeline.runs.data import RunData
from pipeline.runs.reading import read_checks
from pipeline.store import inputs
from pipeline.store.folder import CHECKS_FILE, EARLIER_FOLDER, FROM_AGAIN, Run
from pipeline.store.jobs import Job
from pipeline.targets.target import Target
from pipeline.training.threshold import SHARE_KEPT, for_accuracy, keeping
from profiling.classifier import probabilities_of
from profiling.errors import InputError
from profiling.files import sha256, write_json
from profiling.runtimes.runner import Images

OTHER_SHARES = 0.95, 0.8, 0.7, 0.5
MOST_IMAGES = 2000
TRIAL_PIXELS = 600 * 128 * 96
"""Each change is tried on up to 1,000 test images, or fewer if they have more pixels than this."""
PHOTOS = 12

Probabilities = NDArray[np.float64]


def checked(
    run: Run, wanted: float | None, target: Target, model: Path, data: RunData, taught: Dataset
) -> Checks:
    """Check the model, unless that is done. `wanted` is the value of --sure-accuracy. `taught` has
    the validation images, which may be unlabelled photos that the teacher has labelled.
    """
    path, needs = run.folder / CHECKS_FILE, inputs.Checking(sha256(model), wanted)
    Job(run, "export/checks", needs, [path], reopens_stages=False).ensure(
        lambda: write_json(path, _checks(run, wanted, target, model, data, taught).model_dump())
    )
    return read_checks(path)


def _checks(
    run: Run, wanted: float | None, target: Target, model: Path, data: RunData, taught: Dataset
) -> Checks:
    def shares(images: Images) -> Probabilities:
        return probabilities_of(target.logits(model, images))

    dataset = replace(data.dataset, test=data.test_at(data.dataset.shape.size))
    on_val = shares(taught.val.images[:MOST_IMAGES])
    on_test = shares(dataset.test.images)
    sureness, right = on_test.max(axis=1), on_test.argmax(axis=1) == dataset.test.labels
    levels = [keeping(share, on_val.max(axis=1)) for share in (SHARE_KEPT, *OTHER_SHARES)]
    promise, unknown = None, data.unknown_held_out
    if wanted:
        chances = taught.val_probabilities[np.arange(len(on_val)), on_val.argmax(axis=1)]
        level, doubt = for_accuracy(wanted, on_val.max(axis=1), chances.astype(float))
        doubt = doubt or _refuted(wanted, right[sureness >= level])
        if data.validation_was_trained and taught.val_is_labelled:
            doubt = "the earlier run trained on the validation images"
        promise = Promise(accuracy=wanted, doubt=doubt, by_teacher=not taught.val_is_labelled)
        levels = [level, *levels]
    answered = {level: sureness >= level for level in sorted({0.0, *levels})}
    empty = {name: shares(frame[None])[0] for name, frame in empty_frames(dataset.shape).items()}
    count = min(len(dataset.test), 1000, max(100, TRIAL_PIXELS // dataset.shape.size.pixels))
    return Checks(
        unsure_below=levels[0],
        answered=[
            (level, kept.mean(), right[kept].mean())
            for level, kept in answered.items()
            if kept.any()
        ],
        taken_for={
            name: dataset.classes[p.argmax()] for name, p in empty.items() if p.max() >= levels[0]
        },
        trial_images=count,
        trials={
            name: (shares(images).argmax(axis=1) == dataset.test.labels[:count]).mean()
            for name, images in trials(dataset, count)
        },
        earlier=_comparison(run, target, data, right),
        promise=promise,
        unknown_images=len(unknown or ()),
        unknown_unsure=(shares(unknown.images).max(axis=1) < levels[0]).sum() if unknown else 0,
        without_leaks=_without_leaks(data.dataset, right),
        samples=_samples(dataset),
        mistakes=_mistakes(dataset, on_test),
    )


def _refuted(wanted: float, right: NDArray[np.bool_]) -> str | None:
    """The test images never set the threshold, but they can show that it does not hold."""
    if len(right) and accuracy_interval(right.mean(), len(right))[1] < wanted:
        return f"on the test images, sure answers are right only {right.mean():.0%} of the time"
    return None


def _without_leaks(dataset: Dataset, right: NDArray[np.bool_]) -> tuple[int, float] | None:
    classes, splits = len(dataset.classes), (dataset.train, dataset.test)
    train, test = (leak_keys(np.asarray(x.groups), x.labels, classes) for x in splits)
    own = right[~np.isin(test, train)]
    return (len(own), float(own.mean())) if 0 < len(own) < len(right) else None


def _comparison(
    run: Run, target: Target, data: RunData, right: NDArray[np.bool_]
) -> Comparison | None:
    if not (earlier := run.record.earlier):
        return None
    dataset, names = data.dataset, np.array(earlier.classes)
    labels = np.array(dataset.classes)[dataset.test.labels]
    if not (known := np.isin(labels, names)).any():
        return None
    model = run.folder / EARLIER_FOLDER / earlier.model
    if not run.is_intact(model, earlier.model_sha256):
        raise InputError(f"{model} is missing or damaged. {FROM_AGAIN}")
    logits = target.logits(model, data.test_at(earlier.input_size).images)
    return Comparison(
        name=earlier.name,
        images=int(known.sum()),
        accuracy_before=(names[logits.argmax(axis=1)] == labels)[known].mean(),
        accuracy_now=right[known].mean(),
    )


def _samples(dataset: Dataset) -> list[Photo]:
    """Pick a few training images of each class, for the report to show."""
    train, each = dataset.train, max(1, PHOTOS // len(dataset.classes))
    return [
        Photo.of(train.images[row], name)
        for label, name in enumerate(dataset.classes[:PHOTOS])
        for row in np.flatnonzero(train.labels == label)[:each]
    ]


def _mistakes(dataset: Dataset, shares: Probabilities) -> list[Photo]:
    test, names, sureness = dataset.test, np.array(dataset.classes), shares.max(axis=1)
    labels, answers = names[test.labels], names[shares.argmax(axis=1)]
    wrong = sorted(np.flatnonzero(labels != answers), key=lambda row: -sureness[row])[:PHOTOS]
    return [Photo.of_mistake(test.images[i], labels[i], answers[i], sureness[i]) for i in wrong]
