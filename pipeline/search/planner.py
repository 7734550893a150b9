"""Choosing depth, width and the stem's stride, so that a network fills its budget and fits it."""

import math
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice

from pipeline.data.dataset import Shape
from pipeline.search.decoder import Scores, likeliest, score_of, strongest
from pipeline.settings import PlanSettings
from pipeline.space.cost import Budget, Cost, Prices, amount, network_blocks
from pipeline.space.genotype import Genotype, typical
from pipeline.space.layout import MIN_CELLS, REDUCTIONS, Plan, lay_out
from pipeline.space.spaces import Edge, Space
from profiling.errors import InputError

FULL = 0.9
"""The share of its budget at which a network counts as filling it."""

WIDTH_STEP = 8
USEFUL_CHANNELS = 16
"""A narrower network runs no faster, since the runtime pads it to the vector size."""
REACH = 1.4
"""How far over budget a typical genotype may be, and cheaper operations still close the gap."""
MAX_CHANNELS = 512
MAX_CELLS = 40
SMALLEST_FEATURE_SIZE = 7
CHANNELS_WITHOUT_A_BUDGET = 32
PLANS_TO_FORCE = 4


class NothingFitsError(InputError):
    """Even the smallest network is over the budget."""


def allowed_strides(settings: PlanSettings, image_size: int, budget: Budget) -> list[int]:
    """The stem's strides to choose from, the preferred one first.

    A coarser stem saves only time, so only a budget on time or MACs may ask for one.
    """
    if settings.stem_stride:
        return [settings.stem_stride]
    found = [2 ** max(0, math.ceil(math.log2(image_size / settings.feature_size)))]
    while (budget.macs or budget.latency_ms) and image_size / (
        2 * found[-1]
    ) >= SMALLEST_FEATURE_SIZE:
        found.append(2 * found[-1])
    return found


@dataclass(frozen=True)
class Planner:
    """`cells` and `channels`, where given, stay as they are."""

    space: Space
    shape: Shape
    budget: Budget
    settings: PlanSettings
    prices: Prices
    cells: int | None = None
    channels: int | None = None

    def cost(self, genotype: Genotype, plan: Plan) -> Cost:
        return self.prices.of(network_blocks(genotype, plan, self.shape))

    def usage(self, genotype: Genotype, plan: Plan) -> float:
        return self.budget.usage(self.cost(genotype, plan))

    def first_plan(self) -> Plan:
        """The plan that the search prices its genotypes at: one that a typical genotype fills."""
        self.refuse_over(self.floor())
        plan = self._best_plan(typical(self.space)) or self.smallest_plan
        useful = self._least_useful
        if plan.channels < useful.channels and self._within_reach(useful, self.budget):
            return useful
        return plan

    def plan_for(self, genotype: Genotype) -> Plan:
        """The plan for a genotype that must stay as it is."""
        self.refuse_over(self.floor(genotype))
        return self._best_plan(genotype) or self.smallest_plan

    def fit(self, scores: Scores, convolution_share: float = 0.0) -> tuple[Genotype, Plan]:
        """The network that a search ends with.

        Decode at the first plan. Then spend what is left on depth and width, and only if that
        leaves the budget unfilled, on operations that the search liked less.
        """
        plan = self.first_plan()
        for fewest in range(math.ceil(convolution_share * sum(self.space.kept)), -1, -1):
            if genotype := self._decode(scores, plan, 0.0, fewest):
                break
        genotype = genotype or self.cheapest
        if not self.settings.fill or not self.budget.limits:
            return genotype, plan
        # A deep network of 8 channels fills any budget, but learns far less, so it comes last.
        for narrowest in dict.fromkeys((min(plan.channels, USEFUL_CHANNELS), WIDTH_STEP)):
            plan = self._best_plan(genotype, narrowest) or plan
            if self.usage(genotype, plan) >= FULL:
                break
            if forced := self._forced(scores, fewest, narrowest):
                return forced
        if self.usage(genotype, plan) < FULL and fewest > 1:
            return self._forced(scores, 1, WIDTH_STEP) or (genotype, plan)
        return genotype, plan

    @cached_property
    def cheapest(self) -> Genotype:
        return self._extreme(1)

    def floor(self, genotype: Genotype | None = None) -> Cost:
        """The cost of the smallest network, of this genotype or of any."""
        return self.cost(genotype or self.cheapest, self.smallest_plan)

    def able_to_hold(self, genotype: Genotype | None = None) -> "Planner":
        """With estimated limits raised to the smallest network's, for when that was seen to fit."""
        floor, limits = self.floor(genotype), self.budget.limits
        estimated = limits.keys() & {"file_bytes", "latency_ms"}
        raised = {
            quantity: max(limits[quantity], getattr(floor, quantity)) for quantity in estimated
        }
        return replace(self, budget=self.budget.changed(raised))

    def as_searched(self) -> "Planner":
        """Held to the reductions if the search had only those, and so learned no normal cell."""
        cells = self.able_to_hold().first_plan().cells
        return replace(self, cells=cells) if cells < MIN_CELLS else self

    def refuse_over(self, floor: Cost) -> None:
        if self.budget.usage(floor) <= 1:
            return
        needs = [
            amount(quantity, getattr(floor, quantity) * (1.01 if quantity == "latency_ms" else 1))
            for quantity, limit in self.budget.limits.items()
            if getattr(floor, quantity) > limit
        ]
        plan = self.smallest_plan
        fixed = ", or lower --cells or --channels" if self.cells or self.channels else ""
        raise NothingFitsError(
            f"No network meets the budget of {self.budget}. The smallest, with {plan.cells} cells "
            f"of {plan.channels} channels and {self.shape.classes} classes, needs "
            f"{' and '.join(needs)}. Raise the budget to that{fixed}."
        )

    def _decode(self, scores: Scores, plan: Plan, usage: float, fewest: int) -> Genotype | None:
        plain = strongest(self.space, scores)
        convolutions = sum(name in self.space.convolutions for name, _ in plain.normal)
        if usage <= self.usage(plain, plan) <= 1 and convolutions >= fewest:
            return plain
        return likeliest(
            self.space, scores, plan, self.shape, self.budget, self.prices, usage, fewest
        )

    def _forced(self, scores: Scores, fewest: int, narrowest: int) -> tuple[Genotype, Plan] | None:
        """The likeliest network that fills the budget, among a few well-shaped plans."""
        dearest = self._extreme(-1)
        plans = self._plans_within(self.cheapest, MAX_CELLS, narrowest)
        filling = (
            (genotype, plan)
            for plan in sorted(plans, key=self._misshape)
            if self.usage(dearest, plan) >= FULL
            and (genotype := self._decode(scores, plan, FULL, fewest))
        )
        return max(
            islice(filling, PLANS_TO_FORCE),
            key=lambda network: score_of(network[0], scores),
            default=None,
        )

    def _extreme(self, sign: int) -> Genotype:
        """Each node's cheapest edges at the smallest plan or, with `sign` -1, its dearest."""
        budget = self.budget if self.budget.limits else Budget(params=1)
        plan = self._smallest_at(self._strides[-1])
        plan = replace(plan, cells=max(plan.cells, MIN_CELLS))
        slots = lay_out(self.space, plan, self.shape).slots

        def cell(reduction: bool) -> tuple[Edge, ...]:
            def rank(edge: Edge) -> float:
                blocks = (slot.edge(*edge) for slot in slots if slot.reduction == reduction)
                return sign * budget.usage(self.prices.of(blocks))

            best = [
                min(((name, source) for name in self.space.operations), key=rank)
                for source in range(self.space.inputs + self.space.nodes - 1)
            ]
            return tuple(
                edge
                for node, kept in enumerate(self.space.kept)
                for edge in sorted(best[: self.space.inputs + node], key=rank)[:kept]
            )

        return Genotype(self.space, cell(False), cell(True))

    @cached_property
    def _strides(self) -> list[int]:
        return allowed_strides(self.settings, self.shape.image_size, self.budget)

    @cached_property
    def _least_useful(self) -> Plan:
        """The smallest plan of useful width, at the finest stride that time and MACs allow.

        Where they are short, `edge` gives up its normal cell before its pools or its resolution:
        that cell reads the largest map with the fewest weights.
        """
        timed = replace(self.budget, params=None, file_bytes=None)
        for stride in self._strides:
            plan = self._plan(self.cells or MIN_CELLS, self.channels or USEFUL_CHANNELS, stride)
            if timed.usage(self.cost(typical(self.space), plan)) > 1:
                plan = replace(plan, cells=self.smallest_plan.cells)
            if self._within_reach(plan, timed):
                break
        return plan

    def _within_reach(self, plan: Plan, budget: Budget) -> bool:
        return (
            budget.usage(self.cost(typical(self.space), plan)) <= REACH
            and budget.usage(self.cost(self.cheapest, plan)) <= 1
        )

    @cached_property
    def smallest_plan(self) -> Plan:
        """A coarser stem saves time but has more weights, so the tightest limit decides."""
        plans = map(self._smallest_at, self._strides)
        return min(plans, key=lambda plan: self.usage(self.cheapest, plan))

    def _smallest_at(self, stride: int) -> Plan:
        timed = self.budget.macs or self.budget.latency_ms
        cells = REDUCTIONS if timed and not self.space.dense else MIN_CELLS
        return self._plan(self.cells or cells, self.channels or WIDTH_STEP, stride)

    def _plan(self, cells: int, channels: int, stride: int) -> Plan:
        pooled = self.settings.pooled_stem and not self.space.dense
        return Plan(cells, channels, stride, pooled_stem=pooled)

    def _best_plan(self, genotype: Genotype, narrowest: int = WIDTH_STEP) -> Plan | None:
        """The best-shaped plan that fills the budget or, failing that, the fullest."""
        if not self.budget.limits:
            channels = self.channels or CHANNELS_WITHOUT_A_BUDGET
            cells = max(MIN_CELLS, round(channels / self.settings.channels_per_cell))
            return self._plan(self.cells or cells, channels, self._least_useful.stem_stride)
        plans = self._plans_within(genotype, self.settings.max_cells, narrowest)
        usages = {plan: self.usage(genotype, plan) for plan in plans}
        full = [plan for plan, usage in usages.items() if usage >= FULL]
        if full:
            return min(full, key=lambda plan: self._misshape(plan) - usages[plan])
        return max(usages, key=lambda plan: usages[plan], default=None)

    def _plans_within(self, genotype: Genotype, max_cells: int, narrowest: int) -> Iterator[Plan]:
        least, widths = self._least_useful, range(narrowest, MAX_CHANNELS + 1, WIDTH_STEP)
        for cells in [self.cells] if self.cells else range(least.cells, max_cells + 1):
            for channels in [self.channels] if self.channels else widths:
                plan = self._plan(cells, channels, least.stem_stride)
                if self.usage(genotype, plan) > 1:
                    break
                yield plan
                if not self.space.dense and not (self.cells and self.channels):
                    yield from self._with_head(genotype, plan)

    def _with_head(self, genotype: Genotype, plan: Plan) -> Iterator[Plan]:
        """A cell of plain convolutions is a coarse step; a last 1x1 convolution is a fine one."""
        features = 4 * plan.channels
        step = plan.channels if plan.channels <= 2 * WIDTH_STEP else 4 * WIDTH_STEP
        heads = [replace(plan, head_channels=n) for n in range(features, 6 * features + 1, step)]
        if fitting := bisect_right(heads, 1.0, key=partial(self.usage, genotype)):
            yield heads[fitting - 1]

    def _misshape(self, plan: Plan) -> float:
        """How far a plan is from the preset's proportions, and from widths that run well."""
        proportion = plan.channels / plan.cells / self.settings.channels_per_cell
        off_vector_size = 0.0 if plan.channels % 16 == 0 else 1.0 if plan.channels < 48 else 3.0
        too_deep = 10.0 * (plan.cells > self.settings.max_cells)
        return abs(math.log(proportion)) + off_vector_size + too_deep
