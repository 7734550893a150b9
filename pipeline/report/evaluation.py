"""The result of `pipeline evaluate`: a model's answers and scores, as a sheet and a page."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from pipeline.data.sources.listing import some
from pipeline.pages.photos import Photo
from pipeline.pages.table import Table, confusion_tables
from pipeline.pages.writing import write_page, write_sheet
from pipeline.report.ranking import accuracy_interval


class Prediction(NamedTuple):
    path: str
    label: str
    answer: str
    probability: float
    unsure: bool
    trained_on: bool | None = None
    """This is None if the run has no record of its images."""


@dataclass(frozen=True)
class Evaluation:
    title: str
    known: Sequence[str]
    """The model's classes."""
    predictions: Sequence[Prediction]
    mistakes: Sequence[Photo]
    reading_warnings: Sequence[str]

    @cached_property
    def counts(self) -> Counter[tuple[str, str]]:
        return Counter((each.label, each.answer) for each in self.predictions)

    @cached_property
    def unknown(self) -> list[str]:
        return sorted({each.label for each in self.predictions}.difference(self.known))

    @property
    def accuracy(self) -> float:
        return _accuracy(self.predictions)

    def to_json(self) -> dict[str, Any]:
        images = Counter(each.label for each in self.predictions)
        answers = Counter(each.answer for each in self.predictions)
        classes = {
            name: {
                "precision": self.counts[name, name] / answers[name] if answers[name] else None,
                "recall": self.counts[name, name] / images[name] if images[name] else None,
                "images": images[name],
            }
            for name in (*self.known, *self.unknown)
        }
        totals = {"images": len(self.predictions), "accuracy": self.accuracy}
        return totals | {"classes": classes, "warnings": self.warnings()}

    def lines(self) -> list[str]:
        count, sure = len(self.predictions), [p for p in self.predictions if not p.unsure]
        low, high = accuracy_interval(self.accuracy, count)
        lines = [
            f"{self.title}: {self.accuracy:.1%} on {count:,} images ({low:.1%} to {high:.1%})."
        ]
        if len(sure) < count:
            rest = f", and scores {_accuracy(sure):.1%} on the others" if sure else ""
            lines.append(f"The model is unsure of {1 - len(sure) / count:.1%} of them{rest}.")
        return lines

    def warnings(self) -> list[str]:
        found = list(self.reading_warnings)
        if self.predictions[0].trained_on is None:
            found.append("The run has no record of its training images, so these may include some.")
        if trained := [each.path for each in self.predictions if each.trained_on]:
            new = [each for each in self.predictions if not each.trained_on]
            found.append(
                f"{len(trained):,} of these were training images, so the score is too high: "
                f"{some(trained, 3)}."
                + (f" On the others the model scores {_accuracy(new):.1%}." if new else "")
            )
        if self.unknown:
            rest = [each for each in self.predictions if each.label not in self.unknown]
            found.append(
                f"The model lacks these classes, which count as wrong: {some(self.unknown, 20)}."
                + (f" On the others it scores {_accuracy(rest):.1%}." if rest else "")
                + " `pipeline run --from` adds classes."
            )
        return found

    def tables(self) -> list[Table]:
        return confusion_tables([*self.known, *self.unknown], self.counts)

    def write(self, folder: Path) -> None:
        write_sheet(folder / "predictions.csv", pd.DataFrame(self.predictions, dtype=object))
        write_page(folder / "evaluation.html", {"evaluation": self})


def _accuracy(predictions: Sequence[Prediction]) -> float:
    return sum(each.label == each.answer for each in predictions) / len(predictions)
