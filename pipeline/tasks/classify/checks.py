"""Checking a classifier: when it is unsure, its worst mistakes, and what it makes of nothing."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from pipeline.data.augment.corruptions import broken_frames, empty_frames
from pipeline.data.dataset import Dataset
from pipeline.data.flaws import leak_keys
from pipeline.pages.photos import Photo
from pipeline.pages.table import Table
from pipeline.tasks.checks import PHOTOS, Checks, Comparison, Examination
from pipeline.tasks.classify.threshold import SHARE_KEPT, above_noise, for_accuracy, keeping
from pipeline.tasks.intervals import accuracy_interval
from profiling.decoding import probabilities_of
from profiling.runtimes.runner import Images

OTHER_SHARES = 0.95, 0.8, 0.7, 0.5
MOST_IMAGES = 2000
_EMPTY_SCENE = "Add a class for the empty scene, or train for longer with augment.outliers on."

Probabilities = NDArray[np.float64]


class Promise(BaseModel):
    """What --sure-accuracy asked for."""

    accuracy: float
    doubt: str | None
    """The reason that the held-out images cannot confirm this accuracy, if there is one."""
    by_teacher: bool = False
    """Whether the held-out images were labelled by the teacher, and not by the user."""


class ClassifierChecks(Checks):
    score_name, heading = "accuracy", "Acc. %"
    about_mistakes = "The most confident mistakes on the test split"
    threshold_name = "Unsure"

    answered: list[tuple[float, float, float]]
    """Each row has a threshold, the share of test images that reach it, and their accuracy."""
    test_images: int | None = None
    promise: Promise | None = None
    unknown_images: int = 0
    """The number of photos of no class that were held out."""
    unknown_unsure: int = 0

    def threshold_in_words(self) -> str:
        return (
            f"An answer is unsure if its probability is below {self.unsure_below:.3f}. The model "
            f"is {self._unsure_in_words()}. A sure answer can still be wrong, above all for a "
            "photo of something that is none of the classes."
        )

    def _unsure_in_words(self) -> str:
        own = (row[1:] for row in self.answered if row[0] == self.unsure_below)
        share, accuracy = next(own, (0, None))
        others = f"other {round(share * self.test_images):,}" if self.test_images else "others"
        rest = "" if accuracy is None else f", and right on {accuracy:.1%} of the {others}"
        return f"unsure of {1 - share:.1%} of the test images{rest}"

    def lines(self) -> Iterator[str]:
        yield from super().lines()
        if self.promise:
            yield (
                f"You asked for sure answers to be right {100 * self.promise.accuracy:g}% of the "
                f"time. The model is then {self._unsure_in_words()}."
            )
            if self.promise.by_teacher:
                yield (
                    "That threshold was set on unlabelled photos, by the teacher's probabilities. "
                    "Those were calibrated on your labels."
                )
        if count := self.unknown_images:
            yield (
                f"The model is unsure of {self.unknown_unsure:,} of {count:,} held-out photos of "
                "no class."
            )

    def warnings(self) -> Iterator[str]:
        if self.promise and self.promise.doubt:
            judged = " The threshold rests on unlabelled photos, whose answers the teacher judged."
            yield (
                f"--sure-accuracy {100 * self.promise.accuracy:g}% cannot be relied on: "
                f"{self.promise.doubt}.{judged * self.promise.by_teacher} Label more photos, or "
                "ask for less."
            )
        yield from super().warnings()
        if self.taken_for:
            frames = ", ".join(f"{frame} for {name}" for frame, name in self.taken_for.items())
            yield f"The model is sure of empty frames: it mistakes {frames}. {_EMPTY_SCENE}"

    def tables(self) -> list[Table]:
        shares = [
            [f"{t:.3f}", f"{100 * share:.1f}", f"{100 * a:.1f}"] for t, share, a in self.answered
        ]
        own = tuple(i for i, row in enumerate(self.answered) if row[0] == self.unsure_below)
        sure = f"Accuracy of sure answers, by threshold (the bundle uses {self.unsure_below:.3f})"
        header = ["Unsure below", "Answered %", "Acc. %"]
        return [*super().tables(), Table(sure, header, shares, marked=own)]


def checked(given: Examination) -> ClassifierChecks:
    def shares(images: Images) -> Probabilities:
        return probabilities_of(given.logits_of(images))

    dataset, taught, unknown = given.dataset, given.taught, given.unknown
    on_val, on_test = shares(taught.val.images[:MOST_IMAGES]), probabilities_of(given.on_test)
    sureness, right = on_test.max(axis=1), on_test.argmax(axis=1) == dataset.test.labels
    levels = [keeping(share, on_val.max(axis=1)) for share in (SHARE_KEPT, *OTHER_SHARES)]
    promise = None
    if wanted := given.sure_accuracy:
        chances = taught.val_probabilities[np.arange(len(on_val)), on_val.argmax(axis=1)]
        lowest = above_noise(on_val.max(axis=1), shares(broken_frames(dataset.shape)).max(axis=1))
        level, doubt = for_accuracy(wanted, on_val.max(axis=1), chances.astype(float), lowest)
        doubt = doubt or _refuted(wanted, right[sureness >= level])
        if given.validation_was_trained and taught.val_is_labelled:  # New runs refuse this.
            doubt = "the earlier run trained on the validation images"
        promise = Promise(accuracy=wanted, doubt=doubt, by_teacher=not taught.val_is_labelled)
        levels = [level, *levels]
    answered = {level: sureness >= level for level in sorted({0.0, *levels})}
    empty = {name: shares(frame[None])[0] for name, frame in empty_frames(dataset.shape).items()}
    return ClassifierChecks(
        unsure_below=levels[0],
        answered=[
            (level, kept.mean(), right[kept].mean())
            for level, kept in answered.items()
            if kept.any()
        ],
        taken_for={
            name: dataset.classes[p.argmax()] for name, p in empty.items() if p.max() >= levels[0]
        },
        **given.under_changes(lambda logits, labels: (logits.argmax(axis=1) == labels).mean()),
        earlier=_comparison(given, right),
        test_images=len(right),
        promise=promise,
        unknown_images=len(unknown or ()),
        unknown_unsure=(shares(unknown.images).max(axis=1) < levels[0]).sum() if unknown else 0,
        without_leaks=_without_leaks(dataset, right),
        samples=_samples(dataset),
        mistakes=_mistakes(dataset, on_test),
    )


def _comparison(given: Examination, right: NDArray[np.bool_]) -> Comparison | None:
    if not (earlier := given.earlier):
        return None
    names, labels = (
        np.array(earlier.classes),
        np.array(given.dataset.classes)[given.dataset.test.labels],
    )
    if not (known := np.isin(labels, names)).any():
        return None
    return Comparison(
        name=earlier.name,
        images=int(known.sum()),
        accuracy_before=(names[earlier.logits_on("test").argmax(axis=1)] == labels)[known].mean(),
        accuracy_now=right[known].mean(),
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
