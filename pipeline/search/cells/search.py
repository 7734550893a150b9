"""A space of cells, as a run searches it."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, cast

from pipeline.config.schema import MAX_CELLS, SearchSpec
from pipeline.data.dataset import Dataset
from pipeline.networks.candidate import Candidate, Stored
from pipeline.networks.cells.genotype import Genotype, from_json, typical
from pipeline.networks.cells.space import MIN_CELLS, CellSpace
from pipeline.networks.cells.stack import Stack
from pipeline.networks.family import DesignSpec
from pipeline.search.cells.families import Decoded, Given, first_plan
from pipeline.search.cells.planner import USEFUL_CHANNELS, Planner
from pipeline.search.macro import MacroArchitecture
from pipeline.search.space import Meter, Scores, SearchSpace
from pipeline.targets.fitting import fit
from profiling.images import ImageSize

if TYPE_CHECKING:
    import torch

    from pipeline.search.supernet import Supernet


BARRED = -50.0
"""The score of an operation that the target is slow at. No search makes up so much."""
LARGER, SMALLER = (1.5, 2.0), (0.75,)
LEAST_SIDE, MOST_SIDE = 24, 128


class CellSearch(SearchSpace):
    def __init__(self, space: CellSpace, settings: SearchSpec, folder: Path | None) -> None:
        self.space, self.settings = space, settings
        self.planner = Planner(space, settings.cells, settings.channels)

    def read(self, stored: Stored) -> Stack:
        return Stack.read(stored)

    def smallest(self, spec: DesignSpec) -> Stack:
        return self.planner.smallest(spec)

    def expected(self, spec: DesignSpec) -> Stack:
        plan = first_plan(self.planner, spec.able_to_hold(self.smallest(spec)))
        return Stack(typical(self.space), plan)

    def scores_shape(self, spec: DesignSpec) -> tuple[int, ...]:
        return 2, len(self.space.edges), len(self.space.operations)

    def supernet(self, spec: DesignSpec, dataset: Dataset, device: "torch.device") -> "Supernet":
        from pipeline.search.cells.supernet import CellSupernet
        from pipeline.search.supernet import Size

        plan, held = (self.expected(spec).plan, spec.able_to_hold(self.smallest(spec)))

        def size_of(genotype: Genotype) -> Size:
            cost = held.cost(Stack(genotype, plan))
            return Size(cost.params, held.budget.usage(cost))

        supernet = CellSupernet(self.space, plan, size_of, self.settings, dataset, device)
        supernet.architecture.alpha.detach()[..., self._slow(spec)] = BARRED
        return supernet

    def decoded(self, scores: Scores, spec: DesignSpec) -> Decoded:
        planner, cells = self.planner, self.expected(spec).plan.cells
        if cells < MIN_CELLS:  # The search had only the reductions, so it learned no normal cell.
            planner = Planner(self.space, cells, self.settings.channels)
        scores = scores.copy()
        scores[..., self._slow(spec)] = BARRED
        return Decoded(planner, scores, self.settings.search.convolution_share)

    def macros(
        self, spec: DesignSpec, photos: ImageSize, meter: Meter | None = None
    ) -> list[MacroArchitecture]:
        """More pixels, if the photos have them; and fewer, if those cost anything."""
        if not self.settings.search.input_sizes:
            return []
        own, most = spec.shape.size, self.largest_input(photos).side
        scales = (*LARGER, *(SMALLER if spec.budget.on_pixels.limits else ()))
        sizes = (ImageSize(*(round(scale * side) for side in own)) for scale in scales)
        return [MacroArchitecture(size) for size in sizes if LEAST_SIDE <= size.side <= most]

    def largest_input(self, photos: ImageSize) -> ImageSize:
        return ImageSize.of(min(round(photos.side), MOST_SIDE))

    def other_shapes(
        self, known: Sequence[Candidate], scores: Scores, spec: DesignSpec
    ) -> list[Stack]:
        """The same cells, one or two more or fewer of them, behind a finer or a coarser stem.

        At one size, the shape that computes more tends to learn more.
        """
        settings, shapes = self.settings, []
        if settings.cells and settings.channels:
            return []
        for stack in cast(Sequence[Stack], known):
            cells, stride = stack.plan.cells, stack.plan.stem_stride
            depths = range(max(self.space.fewest_cells, cells - 2), min(cells + 2, MAX_CELLS) + 1)
            # Two cells have no normal one, so the search learned none to add.
            depths = range(cells, cells + 1) if settings.cells or cells < MIN_CELLS else depths
            strides = [stride] if spec.plan.stem_stride else [stride, stride // 2, 2 * stride]
            for depth, own in product(depths, filter(None, strides)):
                family = Given(Planner(self.space, depth, settings.channels), stack.genotype)
                plan = spec.plan.model_copy(update={"stem_stride": own})
                shapes.append(fit(family, replace(spec, plan=plan)))
        useful = min(
            USEFUL_CHANNELS, *(stack.plan.channels for stack in cast(Sequence[Stack], known))
        )
        fitting = (s for s in shapes if spec.fits(s) and s.plan.channels >= useful)
        return sorted(fitting, key=lambda stack: -spec.cost(stack).macs)

    def given(self, genotype: Stored) -> Given:
        return Given(self.planner, from_json(genotype))

    def _slow(self, spec: DesignSpec) -> list[int]:
        """Columns of α."""
        operations = enumerate(self.space.operations.values())
        return [i for i, layers in operations if any(map(spec.cost_model.is_slow, layers(8, 8, 1)))]
