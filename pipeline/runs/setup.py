"""What a run's settings stand for: its target, its space, and what its network must fit."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from pipeline.budget import Cost
from pipeline.config.schema import Settings
from pipeline.data.dataset import Shape
from pipeline.data.load import peek_shape, photo_size
from pipeline.networks.candidate import Candidate, Stored
from pipeline.networks.cells.genotype import load_genotype
from pipeline.networks.family import DesignSpec, Family
from pipeline.networks.fixed import FixedNetwork
from pipeline.runs.catalogue import SPACES, TARGETS
from pipeline.search.macro import MacroArchitecture
from pipeline.search.space import Meter, SearchSpace
from pipeline.targets.fitting import fit, require_to_fit
from pipeline.targets.target import Target


@dataclass(frozen=True)
class Setup:
    settings: Settings
    genotype: Stored | None
    """The one that was given, if any. A run keeps a copy, since the file may go."""
    source_folder: Path | None = None
    """Where the run keeps what its space needs."""
    carried: Stored | None = None
    """The network of the run that this one goes on from, if it keeps that."""

    @staticmethod
    def of(settings: Settings) -> "Setup":
        given = load_genotype(settings.genotype).to_json() if settings.genotype else None
        return Setup(settings, given)

    @cached_property
    def target(self) -> Target:
        return TARGETS[self.settings.runtime](self.settings)

    @cached_property
    def space(self) -> SearchSpace:
        return SPACES[self.settings.space](self.settings, self.source_folder)

    def read(self, stored: Stored) -> Candidate:
        return self.space.within(MacroArchitecture.of(stored)).read(stored)

    @property
    def is_given(self) -> bool:
        return bool(self.genotype or self.carried)

    def given(self) -> Family[Any] | None:
        """The family of a network that needs no scores."""
        if self.carried:
            return FixedNetwork(self.read(self.carried))
        return self.space.given(self.genotype) if self.genotype else None

    @property
    def searches(self) -> bool:
        return not self.is_given and self.settings.method != "random"

    @property
    def has_macros(self) -> bool:
        return self._holds_trials and self.settings.search.outlines > 1

    @property
    def has_finalists(self) -> bool:
        return self._holds_trials and self.settings.search.finalists > 1

    @property
    def _holds_trials(self) -> bool:
        return self.searches and bool(self.settings.budget.limits)

    def with_input_size(self, meter: Meter | None = None) -> "Setup":
        """With the size that its space wants for the photos, unless one was given."""
        data = self.settings.source

        def spec() -> DesignSpec:
            return self.spec(peek_shape(data))

        photos = partial(photo_size, data)
        size = self.settings.image_size or self.space.input_size(spec, photos, meter)
        return replace(self, settings=self.settings.model_copy(update={"image_size": size}))

    def spec(self, shape: Shape) -> DesignSpec:
        return DesignSpec(shape, self.settings.budget, self.target, self.settings.plan)

    def smallest(self, spec: DesignSpec) -> Candidate:
        family = self.given() or self.space
        smallest: Candidate = family.smallest(spec)
        return smallest

    def expected(self, spec: DesignSpec) -> Candidate:
        """The network that will be built or, if that is up to a search, one like it."""
        if not (family := self.given()):
            return self.space.expected(spec)
        held = spec.able_to_hold(self.smallest(spec))
        fitted: Candidate = fit(family, held)
        return fitted

    def require_to_fit(self, spec: DesignSpec, measured: Cost | None = None) -> None:
        smallest, fixed = self.smallest(spec), self.settings.cells or self.settings.channels
        mend = "give a smaller --image-size" if spec.budget.on_pixels.limits else ""
        mend = "lower --cells or --channels" if fixed else mend
        require_to_fit(spec, smallest, measured or spec.cost(smallest), mend)

    def require_counts_to_fit(self, shape: Shape) -> None:
        """Refuse limits on parameters and MACs that nothing meets. Needs no data and no timing."""
        untimed = self.settings.model_copy(update={"max_latency": None})
        spec = replace(self, settings=untimed).spec(shape)
        self.require_to_fit(spec.limited_to(spec.budget.counted))
