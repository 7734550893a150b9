"""List the depths, widths and stem strides at which a genotype may be stacked, and rank them."""

import math
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace

from pipeline.budget import Budget
from pipeline.config.schema import MAX_CHANNELS
from pipeline.networks.cells.genotype import Genotype, typical
from pipeline.networks.cells.skeleton import Plan, skeleton_of
from pipeline.networks.cells.space import MIN_CELLS, CellSpace, Edge
from pipeline.networks.cells.stack import Stack
from pipeline.networks.family import DesignSpec

WIDTH_STEP = 8
USEFUL_CHANNELS = 16
"""A network narrower than this runs no faster, because the runtime pads it to the vector size."""
REACH = 1.4
"""If a typical genotype uses up to this multiple of the budget, a cheaper one can still fit."""
CHANNELS_WITHOUT_A_BUDGET = 32
HEAD_WEIGHTS = 16
"""The head's 1x1 convolution has at most this many times the last cell's width squared in weights.

That is about as many weights as one more cell would have.
"""
PROPORTION_WEIGHT = 4.0
"""With this weight, a plan 1.65 times too deep or wide is as bad as a width off the vector size."""


@dataclass(frozen=True)
class Planner:
    """A planner chooses the depth and width, except where `cells` or `channels` fixes them."""

    space: CellSpace
    cells: int | None = None
    channels: int | None = None

    def stacks(
        self, genotype: Genotype, design: DesignSpec, max_cells: int, narrowest: int = WIDTH_STEP
    ) -> Iterator[Stack]:
        """Yield every stack of `genotype` that fits the budget."""
        least, widths = (self.least_useful(design), range(narrowest, MAX_CHANNELS + 1, WIDTH_STEP))
        for cells in [self.cells] if self.cells else range(least.cells, max_cells + 1):
            for channels in [self.channels] if self.channels else widths:
                stack = Stack(genotype, self._plan(design, cells, channels, least.stem_stride))
                if not design.fits(stack):
                    break
                yield stack
                if not (self.cells and self.channels):
                    yield from _with_head(stack, design)

    def without_a_budget(self, design: DesignSpec) -> Plan:
        channels = self.channels or CHANNELS_WITHOUT_A_BUDGET
        cells = max(MIN_CELLS, round(channels / design.plan.channels_per_cell))
        return self._plan(design, self.cells or cells, channels, design.stem_strides[0])

    def smallest(self, design: DesignSpec) -> Stack:
        """Return the stack that uses the least of the budget.

        A larger stem stride saves time but adds weights, so the tightest limit decides the stride.
        """
        genotype = self.cheapest(design)
        plans = (self._smallest_at(design, stride) for stride in design.stem_strides)
        return min((Stack(genotype, plan) for plan in plans), key=design.usage)

    def least_useful(self, design: DesignSpec) -> Plan:
        """Return the smallest plan of useful width, at the smallest stem stride that fits.

        Under a tight limit on MACs, latency or RAM, `edge` drops its normal cell before it gives up
        pooling or resolution. That cell reads the largest feature map and has the fewest weights.
        """
        timed = design.limited_to(design.budget.on_pixels)
        for stride in design.stem_strides:
            channels = self.channels or USEFUL_CHANNELS
            plan = self._plan(design, self.cells or MIN_CELLS, channels, stride)
            if not timed.fits(Stack(typical(self.space), plan)):
                plan = replace(plan, cells=self._smallest_at(design, stride).cells)
            if self.within_reach(plan, self.cheapest(design), timed):
                break
        return plan

    def within_reach(self, plan: Plan, cheapest: Genotype, design: DesignSpec) -> bool:
        near = design.usage(Stack(typical(self.space), plan)) <= REACH
        return near and design.fits(Stack(cheapest, plan))

    def cheapest(self, design: DesignSpec) -> Genotype:
        return self._extreme(design, 1)

    def dearest(self, design: DesignSpec) -> Genotype:
        return self._extreme(design, -1)

    def _extreme(self, design: DesignSpec, sign: int) -> Genotype:
        """Return the cheapest genotype at the smallest plan, or the costliest if `sign` is -1."""
        budget = design.budget if design.budget.limits else Budget(params=1)
        plan = self._smallest_at(design, design.stem_strides[-1])
        plan = replace(plan, cells=max(plan.cells, MIN_CELLS))
        slots = skeleton_of(self.space, plan, design.shape).slots

        def cell(reduction: bool) -> tuple[Edge, ...]:
            def rank(edge: Edge) -> float:
                blocks = (slot.edge(*edge) for slot in slots if slot.reduction == reduction)
                return sign * budget.usage(design.cost_model.predict(blocks))

            best = [
                min(((name, source) for name in self.space.operations), key=rank)
                for source in range(self.space.inputs + self.space.nodes - 1)
            ]
            return tuple(
                edge
                for node, kept in enumerate(self.space.edges_per_node)
                for edge in sorted(best[: self.space.inputs + node], key=rank)[:kept]
            )

        return Genotype(self.space, cell(False), cell(True))

    def _smallest_at(self, design: DesignSpec, stride: int) -> Plan:
        cells = self.space.fewest_cells if design.budget.on_pixels.limits else MIN_CELLS
        return self._plan(design, self.cells or cells, self.channels or WIDTH_STEP, stride)

    def _plan(self, design: DesignSpec, cells: int, channels: int, stride: int) -> Plan:
        pooled = design.plan.pooled_stem and self.space.pools_in_stem
        return Plan(cells, channels, stride, pooled_stem=pooled)


def _with_head(stack: Stack, design: DesignSpec) -> Iterator[Stack]:
    """Yield the stack with the widest final 1x1 convolution that fits, if any does.

    One more cell, or 8 more channels, is a coarse step in cost. This convolution gives fine steps.
    Without it, only a few lucky depths would fill a given budget.
    """
    plan = stack.plan
    features = 4 * plan.channels  # This is the last cell's width.
    step = plan.channels if plan.channels <= 2 * WIDTH_STEP else 4 * WIDTH_STEP
    widest = HEAD_WEIGHTS * features // len(stack.genotype.space.concat)
    widths = range(features, widest + 1, step)
    heads = [Stack(stack.genotype, replace(plan, head_channels=width)) for width in widths]
    if fitting := bisect_right(heads, 1.0, key=design.usage):
        yield heads[fitting - 1]


def shape_penalty(plan: Plan, design: DesignSpec) -> float:
    """Score how far a plan is from the preset's proportions, and from widths that run fast."""
    proportion = plan.channels / plan.cells / design.plan.channels_per_cell
    off_vector_size = 0.0 if plan.channels % 16 == 0 else 1.0
    too_deep = 10.0 * (plan.cells > design.plan.max_cells)
    return PROPORTION_WEIGHT * math.log(proportion) ** 2 + off_vector_size + too_deep
