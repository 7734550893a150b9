"""These families stack one given genotype, or the genotypes that a search's scores favour."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from pipeline.budget import FULL
from pipeline.config.schema import MAX_CELLS
from pipeline.networks.cells.genotype import Genotype, typical
from pipeline.networks.cells.skeleton import Plan
from pipeline.networks.cells.stack import Stack
from pipeline.networks.family import DesignSpec, Family
from pipeline.search.cells.decoder import likeliest, score_of, strongest
from pipeline.search.cells.planner import USEFUL_CHANNELS, WIDTH_STEP, Planner, shape_penalty
from pipeline.search.space import Scores
from pipeline.targets.fitting import fit

PLANS_TO_FORCE = 4


@dataclass(frozen=True)
class _Stacks(Family[Stack]):
    planner: Planner

    def shape_penalty(self, member: Stack, design: DesignSpec) -> float:
        return shape_penalty(member.plan, design)


@dataclass(frozen=True)
class Given(_Stacks):
    """This family varies the depth and width, and never changes its genotype."""

    genotype: Genotype

    def smallest(self, design: DesignSpec) -> Stack:
        return Stack(self.genotype, self.planner.smallest(design).plan)

    def candidates(self, design: DesignSpec) -> Iterator[Iterable[Stack]]:
        if design.budget.limits:
            yield self.planner.stacks(self.genotype, design, design.plan.max_cells)
        else:
            yield [Stack(self.genotype, self.planner.without_a_budget(design))]


def first_plan(planner: Planner, design: DesignSpec) -> Plan:
    """Return the plan at which the search costs genotypes, sized for a typical genotype."""
    plan = fit(Given(planner, typical(planner.space)), design).plan
    useful = planner.least_useful(design)
    too_narrow = plan.channels < useful.channels
    return (
        useful
        if too_narrow and planner.within_reach(useful, planner.cheapest(design), design)
        else plan
    )


@dataclass(frozen=True)
class Decoded(_Stacks):
    """This family holds the networks that a search may end with."""

    scores: Scores
    convolution_share: float

    def smallest(self, design: DesignSpec) -> Stack:
        return self.planner.smallest(design)

    def candidates(self, design: DesignSpec) -> Iterator[Iterable[Stack]]:
        """Decode at the first plan, and then spend the rest of the budget on depth and width.

        Operations that the search ranked lower come in only if the budget is still not filled.
        """
        if not design.fits(self.smallest(design)):
            return
        plan = first_plan(self.planner, design)
        wanted = math.ceil(self.convolution_share * sum(self.planner.space.edges_per_node))
        for fewest in range(wanted, -1, -1):
            if genotype := self._decode(design, plan, 0.0, fewest):
                break
        decoded = Stack(genotype or self.planner.cheapest(design), plan)
        if not design.plan.fill or not design.budget.limits:
            yield [decoded]
            return
        # A deep network of 8 channels can fill any budget but learns far less, so it is tried last.
        for narrowest in dict.fromkeys((min(plan.channels, USEFUL_CHANNELS), WIDTH_STEP)):
            stacks = self.planner.stacks(decoded.genotype, design, design.plan.max_cells, narrowest)
            yield list(stacks) or [decoded]
            yield self._forced(design, fewest, narrowest)
        if fewest > 1:
            yield self._forced(design, 1, WIDTH_STEP)

    def _decode(self, design: DesignSpec, plan: Plan, usage: float, fewest: int) -> Genotype | None:
        space = self.planner.space
        plain = strongest(space, self.scores)
        cells = plain.normal, plain.reduce
        convolutions = min(sum(name in space.convolutions for name, _ in cell) for cell in cells)
        if usage <= design.usage(Stack(plain, plan)) <= 1 and convolutions >= fewest:
            return plain
        return likeliest(space, self.scores, plan, design, usage, fewest)

    def _forced(self, design: DesignSpec, fewest: int, narrowest: int) -> list[Stack]:
        """Return the likeliest network that fills the budget, among a few well-shaped plans."""
        dearest = self.planner.dearest(design)
        stacks = self.planner.stacks(self.planner.cheapest(design), design, MAX_CELLS, narrowest)
        filling = (
            Stack(genotype, plan)
            for plan in sorted(
                (stack.plan for stack in stacks), key=lambda p: shape_penalty(p, design)
            )
            if design.usage(Stack(dearest, plan)) >= FULL
            and (genotype := self._decode(design, plan, FULL, fewest))
        )
        few = islice(filling, PLANS_TO_FORCE)
        return sorted(few, key=lambda stack: -score_of(stack.genotype, self.scores))[:1]
