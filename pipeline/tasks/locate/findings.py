"""What a report says of a model's points and counts."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pipeline.data.manifest import DataSummary
from pipeline.data.objects import POINT_RADIUS
from pipeline.data.sources.listing import some
from pipeline.pages.table import Table
from pipeline.tasks.findings import Findings, Metric

LOW_RECALL = 0.25
"""A class has low recall if its recall is this far below the overall F1."""
_RULE = (
    "F1 over all objects takes the place of accuracy. A point is right if it lies in a box of its "
    "class that has no point yet.{} Each file's threshold is chosen on the validation images. The "
    "count's error is the mean absolute error of an image's total. The interval allows for objects "
    "of one image being found or missed together."
)
ABOUT_POINTS = (
    f" A label that is a point stands for a circle whose radius is {POINT_RADIUS:.0%} of the side "
    "of a square as large as the image."
)


@dataclass(frozen=True)
class LocatorFindings(Findings):
    file: Mapping[str, Any]
    data: DataSummary

    columns = (("count_error", "Count off by", ".2f"),)
    row_keys = "f1", "count_error"

    def metric(self, has_every: Iterable[str]) -> Metric:
        rule = _RULE.format(ABOUT_POINTS * self.file["has_points"])
        return Metric("f1", "F1", "F1 %", self.file["independent"], 0.0, rule)

    def score_in_words(self, metric: Metric) -> str:
        return f"F1 {self.file['f1']:.1%}"

    def lines(self, metric: Metric) -> list[str]:
        return [counts_in_words(self.file["by_class"], self.file["count_error"], self._tested)]

    def chance_in_words(self, metric: Metric) -> str:
        return "finding nothing"

    def warnings(self) -> Iterator[str]:
        rows = dict(zip(self.data.classes, self.file["by_class"], strict=True))
        if unscored := [name for name, row in rows.items() if not row[0]]:
            yield f"These classes have no test object, so no recall is known: {some(unscored)}."
        recalls = {name: right / count for name, (count, _, right, _) in rows.items() if count}
        least = self.file["f1"] - LOW_RECALL
        if low := [f"{name} ({x:.0%} found)" for name, x in recalls.items() if x <= least]:
            yield f"These classes are often missed: {some(low)}. Add photos that show them."

    def by_class(self) -> Table:
        return class_table(self.data.classes, self.file["by_class"])

    def tables(self) -> list[Table]:
        return [self.by_class()]

    @property
    def _tested(self) -> int:
        return self.data.images["test"]


def counts_in_words(by_class: Sequence[Sequence[Any]], count_error: float, images: int) -> str:
    objects, points, right = (sum(row[column] for row in by_class) for column in range(3))
    return (
        f"It finds {right:,} of {objects:,} objects, and gives {points - right:,} false points. "
        f"An image has {objects / images:.1f} objects on average, and the count is off by "
        f"{count_error:.2f}."
    )


def class_table(classes: Sequence[str], by_class: Sequence[Sequence[Any]]) -> Table:
    def share(part: int, whole: int) -> str:
        return f"{100 * part / whole:.1f}" if whole else ""

    rows = [
        [name, str(objects), str(points), share(right, points), share(right, objects), f"{off:.2f}"]
        for name, (objects, points, right, off) in zip(classes, by_class, strict=True)
    ]
    header = ["Class", "Objects", "Points", "Precision %", "Recall %", "Count off by"]
    return Table("Each class", header, rows)
