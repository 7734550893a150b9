"""What a report is made from: finished runs, already read."""

from dataclasses import dataclass
from typing import Any, Literal

import pandas as pd

from pipeline.config.schema import Spec
from pipeline.data.manifest import DataSummary
from pipeline.networks.candidate import Candidate
from pipeline.report.checks import Checks
from pipeline.targets.target import Target
from profiling.images import ImageSize

Kind = Literal["searched", "control", "baseline"]

Timings = dict[str, Any]
"""A measurements file's content."""


@dataclass(frozen=True)
class ModelRecord:
    network: Candidate
    input_size: ImageSize
    kind: Kind
    scaled: bool
    """Made for this run's budget, and so not the same in every run."""
    params: int
    macs: int
    predicted_ms: float | None
    """On the machine that a limit on latency is for. None if that was not worked out."""
    training: dict[str, Any] | None
    files: dict[str, dict[str, Any]]
    """By the keys of the target's files."""


@dataclass(frozen=True)
class Lineage:
    """The run that one went on from."""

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
    """To search for, train and export the searched model."""
    teacher: dict[str, Any] | None
    checks: Checks | None
    """This is None if the shipped file has not been checked."""
    left_out: list[str]
    """Augmentations that would destroy its labels."""
    warnings: list[str]
    """From when it was made."""
    earlier: Lineage | None
    plan: dict[str, Any]
    macros: list[dict[str, Any]]
    """How each did that the search tried."""
    history: pd.DataFrame
    models: dict[str, ModelRecord]
    host: Timings
    devices: list[Timings]
    """The last that was merged is last."""
    has_bundle: bool
    target_notes: list[str]

    @property
    def tested(self) -> int:
        return self.data.images["test"]

    @property
    def hashes(self) -> set[str]:
        return {file["sha256"] for model in self.models.values() for file in model.files.values()}
