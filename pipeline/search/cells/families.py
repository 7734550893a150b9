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

    def shape_penalty(self, member: Stack, spec: DesignSpec) -> float:
        return shape_penalty(member.plan, spec)


@dataclass(frozen=True)
class Given(_Stacks):
    """This family varies the depth and width, and never changes its genotype."""

    genotype: Genotype

    def smallest(self, spec: DesignSpec) -> Stack:
        return Stack(self.genotype, self.planner.smallest(spec).plan)

    def candidates(self, spec: DesignSpec) -> Iterator[Iterable[Stack]]:
        if spec.budget.limits:
            yield self.planner.stacks(self.genotype, spec, spec.plan.max_cells)
        else:
            yield [Stack(self.genotype, self.planner.without_a_budget(spec))]


def first_plan(planner: Planner, spec: DesignSpec) -> Plan:
    """Return the plan at which the search costs genotypes. A typical one fills the budget there."""
    plan = fit(Given(planner, typical(planner.space)), spec).plan
    useful = planner.least_useful(spec)
    too_narrow = plan.channels < useful.channels
    return (
        useful
        if too_narrow and planner.within_reach(useful, planner.cheapest(spec), spec)
        else plan
    )


@dataclass(frozen=True)
class Decoded(_Stacks):
    """This family holds the networks that a search may end with."""

    scores: Scores
    convolution_share: float

    def smallest(self, spec: DesignSpec) -> Stack:
        return self.planner.smallest(spec)

    def candidates(self, spec: DesignSpec) -> Iterator[Iterable[Stack]]:
        """Decode at the first plan, and then spend the rest of the budget on depth and width.

        Operations that the search ranked lower come in only if the budget is still not filled.
        """
        if not spec.fits(self.smallest(spec)):
            return
        plan = first_plan(self.planner, spec)
        wanted = math.ceil(self.convolution_share * sum(self.planner.space.edges_per_node))
        for fewest in range(wanted, -1, -1):
            if genotype := self._decode(spec, plan, 0.0, fewest):
                break
        decoded = Stack(genotype or self.planner.cheapest(spec), plan)
        if not spec.plan.fill or not spec.budget.limits:
            yield [decoded]
            return
        # A deep network of 8 channels can fill any budget but learns far less, so it is tried last.
        for narrowest in dict.fromkeys((min(plan.channels, USEFUL_CHANNELS), WIDTH_STEP)):
            stacks = self.planner.stacks(decoded.genotype, spec, spec.plan.max_cells, narrowest)
            yield list(stacks) or [decoded]
            yield self._forced(spec, fewest, narrowest)
        if fewest > 1:
            yield self._forced(spec, 1, WIDTH_STEP)

    def _decode(self, spec: DesignSpec, plan: Plan, usage: float, fewest: int) -> Genotype | None:
        space = self.planner.space
        plain = strongest(space, self.scores)
        cells = plain.normal, plain.reduce
        convolutions = min(sum(name in space.convolutions for name, _ in cell) for cell in cells)
        if usage <= spec.usage(Stack(plain, plan)) <= 1 and convolutions >= fewest:
            return plain
        return likeliest(space, self.scores, plan, spec, usage, fewest)

    def _forced(self, spec: DesignSpec, fewest: int, narrowest: int) -> list[Stack]:
        """Return the likeliest network that fills the budget, among a few well-shaped plans."""
        dearest = self.planner.dearest(spec)
        stacks = self.planner.stacks(self.planner.cheapest(spec), spec, MAX_CELLS, narrowest)
        filling = (
            Stack(genotype, plan)
            for plan in sorted(
                (stack.plan for stack in stacks), key=lambda p: shape_penalty(p, spec)
            )
            if spec.usage(Stack(dearest, plan)) >= FULL
            and (genotype := self._decode(spec, plan, FULL, fewest))
        )
        few = islice(filling, PLANS_TO_FORCE)
        return sorted(few, key=lambda stack: -score_of(stack.genotype, self.scores))[:1]
