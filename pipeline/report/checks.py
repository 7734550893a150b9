"""How the shipped file does beyond plain accuracy, and what a report says of that."""

from collections.abc import Iterator

from pydantic import BaseModel

from pipeline.data.augment.corruptions import AS_TAKEN
from pipeline.report.photos import Photo
from pipeline.report.table import Table

LARGE_FALL = 0.08
_EMPTY_SCENE = "Give the empty scene a class, or train for longer with augment.outliers on."


class Comparison(BaseModel):
    """With the run that this one went on from, on the test images of the classes that it knew."""

    name: str
    images: int
    accuracy_before: float
    accuracy_now: float


class Promise(BaseModel):
    """What --sure-accuracy asked for."""

    accuracy: float
    doubt: str | None
    """Why held-out images cannot support it."""
    by_teacher: bool = False
    """Whether the truth of those was only the teacher's."""


class Checks(BaseModel):
    """The content of checks.json."""

    unsure_below: float
    answered: list[tuple[float, float, float]]
    """A threshold, the share of test images at or over it, and the accuracy on those."""
    taken_for: dict[str, str]
    """Empty frames that the model is sure of, and their classes."""
    trial_images: int
    trials: dict[str, float]
    earlier: Comparison | None
    samples: list[Photo]
    mistakes: list[Photo]
    promise: Promise | None = None
    unknown_images: int = 0
    """Photos of no class that were held out."""
    unknown_unsure: int = 0

    def lines(self) -> Iterator[str]:
        if self.promise:
            own = (row[1:] for row in self.answered if row[0] == self.unsure_below)
            share, accuracy = next(own, (0, None))
            rest = (
                "" if accuracy is None else f", and the others are right {accuracy:.1%} of the time"
            )
            yield (
                f"Sure answers are to be right {100 * self.promise.accuracy:g}% of the time. Of "
                f"the test images, {1 - share:.1%} are then unsure{rest}."
            )
            if self.promise.by_teacher:
                yield "That threshold was set by the teacher's answers, and not by your labels."
        if count := self.unknown_images:
            yield (
                f"It is unsure of {self.unknown_unsure / count:.0%} of the {count:,} photos of no "
                "class that were held out."
            )

    def warnings(self) -> Iterator[str]:
        if self.promise and self.promise.doubt:
            yield (
                f"--sure-accuracy {100 * self.promise.accuracy:g}% cannot be relied on: "
                f"{self.promise.doubt}. Label more photos, or ask for less."
            )
        usual = self.trials[AS_TAKEN]
        if falls := [
            f"{name.lower()} {a:.1%}" for name, a in self.trials.items() if usual - a >= LARGE_FALL
        ]:
            yield (
                f"On {self.trial_images:,} test images, accuracy falls from {usual:.1%} when they "
                f"change: {', '.join(falls)}. Keep the camera's conditions steady, or add photos "
                "taken in those."
            )
        if self.taken_for:
            frames = ", ".join(f"{frame} for {name}" for frame, name in self.taken_for.items())
            yield (
                f"The model is sure of frames that show nothing: it takes {frames}. " + _EMPTY_SCENE
            )

    def tables(self) -> list[Table]:
        usual = self.trials[AS_TAKEN]
        changes = [
            [name, f"{100 * a:.1f}", "" if name == AS_TAKEN else f"{100 * (a - usual):+.1f}"]
            for name, a in self.trials.items()
        ]
        shares = [
            [f"{t:.3f}", f"{100 * share:.1f}", f"{100 * a:.1f}"] for t, share, a in self.answered
        ]
        own = tuple(i for i, row in enumerate(self.answered) if row[0] == self.unsure_below)
        return [
            Table(
                f"In the field, on {self.trial_images:,} test images",
                ["Images", "Acc. %", "Change"],
                changes,
            ),
            Table(
                "Accuracy against the share of test images answered (the bundle's threshold is "
                f"{self.unsure_below:.3f})",
                ["Unsure below", "Answered %", "Acc. %"],
                shares,
                marked=own,
            ),
        ]
