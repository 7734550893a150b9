"""The target and the search space that a spec names, and the networks that fit them."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from pipeline.budget import Cost
from pipeline.config.amounts import MIN_IMAGE_SIDE
from pipeline.config.schema import SearchSpec
from pipeline.config.source import DataSource
from pipeline.data.dataset import Shape
from pipeline.data.load import peek_shape, photo_size
from pipeline.networks.candidate import Candidate, Stored
from pipeline.networks.cells.genotype import load_genotype
from pipeline.networks.family import DesignSpec, Family
from pipeline.networks.fixed import FixedNetwork
from pipeline.planning.catalogue import BASELINES, SPACES, target_class
from pipeline.search.macro import MacroArchitecture
from pipeline.search.space import Meter, SearchSpace
from pipeline.targets.fitting import fit, too_small_a_budget
from pipeline.targets.target import Target
from profiling.files import sha256
from profiling.images import ImageSize


@dataclass(frozen=True)
class Setup:
    spec: SearchSpec
    target: Target
    whole_space: SearchSpace
    genotype: Stored | None
    """The genotype that the user gave, if any."""
    source_folder: Path | None
    """Where the run keeps its copies of the pretrained backbones."""
    carried: Stored | None
    """The network of the run that was given as --from, if this run continues from its weights."""
    calibration_hash: str | None
    macro: MacroArchitecture | None = None

    @staticmethod
    def of(
        spec: SearchSpec,
        genotype: Stored | None = None,
        source_folder: Path | None = None,
        carried: Stored | None = None,
        calibration_hash: str | None = None,
    ) -> "Setup":
        """The genotype's file is read only if no copy of it is given."""
        genotype = (genotype or load_genotype(spec.genotype).to_json()) if spec.genotype else None
        target, space = target_class(spec)(spec), SPACES[spec.space](spec, source_folder)
        return Setup(spec, target, space, genotype, source_folder, carried, calibration_hash)

    def changed(self, **settings: Any) -> "Setup":
        spec = self.spec.model_copy(update=settings)
        return Setup.of(spec, self.genotype, self.source_folder, self.carried)

    def within(self, macro: MacroArchitecture | None) -> "Setup":
        """Return this setup, restricted to a macro-architecture's backbone, depth and input."""
        return replace(self, macro=macro)

    @property
    def space(self) -> SearchSpace:
        return self.whole_space.within(self.macro)

    def design(self, shape: Shape) -> DesignSpec:
        """Return the requirements that a network for data of this shape must meet."""
        shape = shape.at(self.macro.size) if self.macro else shape
        return DesignSpec(shape, self.spec.budget, self.target, self.spec.plan)

    def input_size(self, source: DataSource, meter: Meter | None = None) -> ImageSize | None:
        """The size that the search space wants for these photos, or None for the data's default."""
        photos = partial(photo_size, source)
        if size := self.space.input_size(lambda: self.design(peek_shape(source)), photos, meter):
            return size
        if self.target.takes_any_input:
            return None
        return self.target.input_near(peek_shape(source).size)

    def read(self, stored: Stored, model: str = "") -> Candidate:
        """Recreate a stored network. A baseline is read by its own family."""
        family = BASELINES.get(model) or self.whole_space.within(MacroArchitecture.of(stored))
        network: Candidate = family.read(stored)
        return network

    def predicted_ms(self, network: Candidate, shape: Shape) -> float | None:
        """Predict the latency on the budget's board or device, if its calibration is unchanged."""
        path = Path(self.spec.target or "")
        if not (self.spec.board or (path.is_file() and sha256(path) == self.calibration_hash)):
            return None
        return self.design(shape).cost(network).latency_ms or None

    @property
    def is_given(self) -> bool:
        return bool(self.genotype or self.carried)

    def given(self) -> Family[Any] | None:
        """The family of a network that was given, and so needs no search."""
        if self.carried:
            return FixedNetwork(self.read(self.carried))
        return self.space.given(self.genotype) if self.genotype else None

    @property
    def searches(self) -> bool:
        return not self.is_given and self.spec.method != "random"

    @property
    def has_macros(self) -> bool:
        return self.searches and bool(self.spec.budget.limits) and self.spec.search.outlines > 1

    @property
    def has_finalists(self) -> bool:
        return self.searches and bool(self.spec.budget.limits) and self.spec.search.finalists > 1

    def smallest(self, design: DesignSpec) -> Candidate:
        smallest: Candidate = (self.given() or self.space).smallest(design)
        return smallest

    def expected(self, design: DesignSpec) -> Candidate:
        """Return the network that will be built, or a typical one if a search will choose it."""
        if not (family := self.given()):
            return self.space.expected(design)
        fitted: Candidate = fit(family, design.able_to_hold(self.smallest(design)))
        return fitted

    def require_to_fit(self, design: DesignSpec, measured: Cost | None = None) -> None:
        smallest = self.smallest(design)
        cost = measured or design.cost(smallest)
        if not design.budget.fits(cost):
            raise too_small_a_budget(design, smallest, cost, self._other_remedy(design))

    def _other_remedy(self, design: DesignSpec) -> str:
        """Say what, besides a larger budget, would let a network fit."""
        if self.spec.cells or self.spec.channels:
            return "lower --cells or --channels"
        size = self.target.input_near(ImageSize.of(MIN_IMAGE_SIDE))
        least = replace(design, shape=design.shape.at(size), budget=self.spec.budget)
        helps = size != design.shape.size and least.fits(self.smallest(least))
        return "give a smaller --image-size" if helps and least.budget.on_pixels.limits else ""

    def require_counts_to_fit(self, shape: Shape) -> None:
        """Refuse limits on parameters and MACs that no network meets. This needs no timing."""
        design = self.changed(max_latency=None).design(shape)
        self.require_to_fit(design.limited_to(design.budget.counted))
