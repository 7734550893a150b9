"""What each job's result depends on. A job is stale when one of these values changes."""

import json
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar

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
from pipeline.planning.setup import Setup
from pipeline.search.macro import MacroArchitecture, with_macro


def _named(name: str) -> Any:
    return field(metadata={"name": name})


@dataclass(frozen=True)
class Inputs:
    reads_the_data: ClassVar[bool] = True

    def stored(self) -> Values:
        """The values in one flat dictionary. Of a section of settings, only the fields of the type
        that is declared here count.
        """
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
    """What a network's cost depends on, beyond its shape. A field is None if no limit needs it."""

    runtime: str
    size_precision: str | None
    calibration: str | None
    budget_precision: str | None
    board: str | None
    threads: int | None = _named("profile.threads")

    @staticmethod
    def of(setup: Setup) -> "Pricing":
        spec = setup.spec
        sizes_by_board = spec.max_size and setup.target.board_changes_size
        by_board = spec.max_ram or spec.max_latency or sizes_by_board
        return Pricing(
            spec.runtime,
            setup.target.sized_file if spec.max_size or spec.max_ram else None,
            setup.calibration_hash,
            spec.budget_precision,
            spec.board if by_board or not setup.target.takes_any_input else None,
            spec.profile.threads if spec.max_latency and not spec.target else None,
        )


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
    reads_the_data = False
    pretrained: str | None
    other_sources: tuple[str, ...]


@dataclass(frozen=True)
class TeacherSource(Inputs):
    reads_the_data = False
    teacher: str | None


@dataclass(frozen=True)
class MorePhotos(Inputs):
    """What a model learns from besides the labelled images. Each set of photos is a hash."""

    teacher_side: int | None
    teacher_weight: float | None
    unlabelled: str | None
    unknown: str | None


@dataclass(frozen=True)
class Teaching(Inputs):
    teacher: str
    photos: MorePhotos
    student: str | None
    """The backbone or the space of the student that the teacher must beat, if it must beat one."""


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
    class_weights: bool = _named("train.class_weights")
    macro: MacroArchitecture | None = _named("outline")  # noqa: RUF009 (it returns a field)


@dataclass(frozen=True)
class Decoding(Inputs):
    searched_space: SearchedSpace
    plan: PlanSettings
    convolution_share: float = _named("search.convolution_share")

    @staticmethod
    def of(setup: Setup) -> "Decoding":
        spec = setup.spec
        space = spec.space, spec.pretrained, spec.cells, spec.channels, spec.plan, Pricing.of(setup)
        return Decoding(SearchedSpace(*space), spec.plan, spec.search.convolution_share)


@dataclass(frozen=True)
class MacroChoice(Inputs):
    decoding: Decoding
    other_sources: tuple[str, ...]
    search: MacroSettings


@dataclass(frozen=True)
class Fitting(Inputs):
    scores: NoSearch | RandomScores | Searching
    decoding: Decoding
    genotype: Stored | None
    finalists: int = _named("search.finalists")
    trial_share: float = _named("search.trial_share")


@dataclass(frozen=True)
class Found(Inputs):
    network: Candidate
    pretrained: str | None
    macro: MacroArchitecture | None = _named("outline")  # noqa: RUF009 (it returns a field)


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
    """The inputs that decide which network is trained."""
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
    """The hash of the weights, or False if the model is not trained."""
    board: str | None


@dataclass(frozen=True)
class Indexing(Inputs):
    photos: MorePhotos
    stand_ins: str | None
    """The hash of the unlabelled photos that replace the validation images."""


@dataclass(frozen=True)
class Checking(Inputs):
    model: str
    """The hash of the file that is checked."""
    sure_accuracy: float | None


@dataclass(frozen=True)
class Profiling(Inputs):
    profile: TimerSettings
    runtimes: list[str]
    files: list[str]
    """The hashes of the files that are timed."""
