"""What each task's result depends on. A task is stale when one of these values changes.

Stored records lack a new input, so it must be None, or a setting's default, for the old behaviour.
"""

import json
from dataclasses import dataclass, field, fields
from typing import Any

from pipeline.budget import Budget
from pipeline.config.schema import (
    AugmentSettings,
    MacroSettings,
    PlanSettings,
    Proportions,
    SearchAugment,
    SearchRecipe,
    Section,
    StemSettings,
    TimerSettings,
    TrainRecipe,
    Values,
)
from pipeline.networks.candidate import Candidate, Stored
from pipeline.search.macro import MacroArchitecture, with_macro


def _setting(name: str) -> Any:
    return field(metadata={"name": name})


@dataclass(frozen=True)
class Inputs:
    def stored(self) -> Values:
        """Flat, under the settings' names. A section counts only as far as its declared type."""
        values: Values = {}
        for declared in fields(self):
            name, value = declared.metadata.get("name", declared.name), getattr(self, declared.name)
            match value:
                case Inputs():
                    values |= value.stored()
                case Section():
                    kept = declared.type.model_fields  # type: ignore[union-attr]
                    values |= {f"{name}.{key}": getattr(value, key) for key in kept}
                case Candidate():
                    values[name] = value.to_json()
                case MacroArchitecture():
                    values |= with_macro({}, value)
                case Budget():
                    values[name] = value.limits
                case _:
                    values[name] = value
        as_json: Values = json.loads(json.dumps(values))
        return as_json


@dataclass(frozen=True)
class Pricing(Inputs):
    """What a network's cost depends on, beyond its shape. Each is None if no limit needs it."""

    runtime: str
    size_precision: str | None
    calibration: str | None
    budget_precision: str | None
    board: str | None
    threads: int | None = _setting("profile.threads")


@dataclass(frozen=True)
class SearchedSpace(Inputs):
    space: str
    pretrained: str | None
    cells: int | None
    channels: int | None
    plan: Proportions
    pricing: Pricing


@dataclass(frozen=True)
class Pretrained(Inputs):
    pretrained: str | None
    other_sources: tuple[str, ...]


@dataclass(frozen=True)
class TeacherSource(Inputs):
    teacher: str | None


@dataclass(frozen=True)
class MorePhotos(Inputs):
    """What is learned from beside the labelled images. Photos go by their hashes."""

    teacher_side: int | None
    unlabelled: str | None
    unknown: str | None


@dataclass(frozen=True)
class Teaching(Inputs):
    teacher: str
    photos: MorePhotos


@dataclass(frozen=True)
class NoSearch(Inputs):
    method: None = None


@dataclass(frozen=True)
class RandomScores(Inputs):
    method: str
    seed: int
    space: str
    pretrained: str | None


@dataclass(frozen=True)
class Searching(Inputs):
    method: str
    seed: int
    searched_space: SearchedSpace
    search: SearchRecipe
    augment: SearchAugment
    class_weights: bool = _setting("train.class_weights")
    macro: MacroArchitecture | None = None


@dataclass(frozen=True)
class Decoding(Inputs):
    searched_space: SearchedSpace
    plan: PlanSettings
    convolution_share: float = _setting("search.convolution_share")


@dataclass(frozen=True)
class Outlining(Inputs):
    decoding: Decoding
    other_sources: tuple[str, ...]
    search: MacroSettings


@dataclass(frozen=True)
class Fitting(Inputs):
    scores: NoSearch | RandomScores | Searching
    decoding: Decoding
    genotype: Stored | None
    finalists: int = _setting("search.finalists")
    trial_share: float = _setting("search.trial_share")


@dataclass(frozen=True)
class Found(Inputs):
    network: Candidate
    pretrained: str | None
    macro: MacroArchitecture | None


@dataclass(frozen=True)
class Scaling(Inputs):
    budget: Budget
    plan: StemSettings
    pricing: Pricing


@dataclass(frozen=True)
class Starting(Inputs):
    budget: Budget
    decoding: Decoding


@dataclass(frozen=True)
class OneSize(Inputs):
    trained: bool


@dataclass(frozen=True)
class Training(Inputs):
    origin: Inputs
    """What decides the network."""
    seed: int
    train: TrainRecipe
    augment: AugmentSettings
    teacher: str | None
    photos: MorePhotos


@dataclass(frozen=True)
class Exporting(Inputs):
    runtime: str
    precision: tuple[str, ...]
    weights: str | bool
    """Their hash, or False if there are none."""
    board: str | None


@dataclass(frozen=True)
class Checking(Inputs):
    model: str
    """Its hash."""
    sure_accuracy: float | None


@dataclass(frozen=True)
class Profiling(Inputs):
    profile: TimerSettings
    runtimes: list[str]
    files: list[str]
    """Their hashes."""
