"""The finished runs that a report is made from, as `runs.reading` reads them."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import pandas as pd

from pipeline.config.schema import SEARCHED, Spec
from pipeline.data.manifest import DataSummary, has_a_rare_class
from pipeline.networks.candidate import Candidate
from pipeline.report.checks import Checks
from pipeline.targets.target import Target
from profiling.images import ImageSize

LEAST_TESTED = 5
"""With fewer test images of a class, one image would swing the balanced accuracy too far."""

Kind = Literal["searched", "control", "baseline"]

Timings = dict[str, Any]
"""This is the content of a file of measurements."""


class Metric(NamedTuple):
    key: Literal["accuracy", "balanced_accuracy"]
    images: float
    """The number of images on which a plain accuracy would be as noisy as this metric is."""
    chance: float
    """The score of always answering with the most common class."""

    @property
    def name(self) -> str:
        return self.key.replace("_", " ")


@dataclass(frozen=True)
class ModelRecord:
    network: Candidate
    input_size: ImageSize
    kind: Kind
    scaled: bool
    """Whether the model was sized for this run's budget. If not, it is the same in every run."""
    params: int
    macs: int
    predicted_ms: float | None
    """The predicted latency on the machine that the budget is for, or None if there is none."""
    training: dict[str, Any] | None
    files: dict[str, dict[str, Any]]
    """What was measured on each of the model's files, by the target's keys for them."""


@dataclass(frozen=True)
class Lineage:
    """The run that was given as --from."""

    name: str
    classes: list[str]
    weights_carried: bool


@dataclass(frozen=True)
class FinishedRun:
    label: str
    settings: Spec
    target: Target
    data: DataSummary
    machine: dict[str, Any]
    stage_seconds: dict[str, float]
    searched_seconds: float
    """The time that it took to search for, train and export the searched model."""
    teacher: dict[str, Any] | None
    checks: Checks | None
    """This is None if the shipped file has not been checked."""
    left_out: list[str]
    """The augmentations that were left out, because they made the classes hard to tell apart."""
    warnings: list[str]
    """The warnings that were given when the run was made."""
    earlier: Lineage | None
    plan: dict[str, Any]
    macros: list[dict[str, Any]]
    """The results of each macro-architecture that the search tried."""
    history: pd.DataFrame
    models: dict[str, ModelRecord]
    host: Timings
    devices: list[Timings]
    """The timings from devices, in the order in which they were merged."""
    has_bundle: bool
    target_notes: list[str]

    @property
    def tested(self) -> int:
        return self.data.images["test"]

    @property
    def val_is_labelled(self) -> bool:
        """If it is not, a validation score is only agreement with the teacher."""
        return not (self.teacher and self.teacher["unlabelled_held_out"])

    @property
    def shipped(self) -> dict[str, Any]:
        """What was measured on the file to ship."""
        return self.models[SEARCHED].files[self.target.shipped(self.models[SEARCHED].files)]

    @property
    def test_counts(self) -> Counter[int]:
        """The number of test images of each class."""
        return Counter(label for label, _, count in self.shipped["confusion"] for _ in range(count))

    @property
    def recalls(self) -> dict[int, float]:
        """The share of each class's test images that the file to ship gets right."""
        right = {label: n for label, answer, n in self.shipped["confusion"] if label == answer}
        return {label: right.get(label, 0) / n for label, n in sorted(self.test_counts.items())}

    @property
    def metric(self) -> Metric:
        """What the models are compared by. Plain accuracy would hide that a rare class is lost."""
        files = (file for model in self.models.values() for file in model.files.values())
        is_known = all(x["balanced_accuracy"] is not None or x["accuracy"] is None for x in files)
        counts = self.test_counts.values()
        is_steady = min(counts) >= LEAST_TESTED
        if not (is_known and is_steady and has_a_rare_class(self.data.training_counts)):
            return Metric("accuracy", self.tested, max(counts) / self.tested)
        images = len(counts) ** 2 / sum(1 / count for count in counts)
        return Metric("balanced_accuracy", images, 1 / len(counts))

    @property
    def hashes(self) -> set[str]:
        return {file["sha256"] for model in self.models.values() for file in model.files.values()}
