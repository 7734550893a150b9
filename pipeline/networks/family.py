"""A family makes candidates at any scale. `targets.fitting` picks the one for a budget."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Generic, Protocol, TypeVar

from pipeline.budget import Budget, Cost
from pipeline.config.schema import PlanSettings, TrainSettings
from pipeline.data.dataset import Shape
from pipeline.networks.candidate import Candidate, Stored
from pipeline.networks.layers import Block, Layer

SMALLEST_FEATURE_SIZE = 7

Member = TypeVar("Member", bound=Candidate)


class CostModel(Protocol):
    def predict(self, blocks: Iterable[Block]) -> Cost: ...

    def is_slow(self, layer: Layer) -> bool: ...


@dataclass(frozen=True)
class DesignSpec:
    """What a network must fit: the data's shape, and a budget at one target's prices."""

    shape: Shape
    budget: Budget
    cost_model: CostModel
    plan: PlanSettings

    def cost(self, candidate: Candidate) -> Cost:
        return self.cost_model.predict(candidate.blocks(self.shape))

    def usage(self, candidate: Candidate) -> float:
        return self.budget.usage(self.cost(candidate))

    def fits(self, candidate: Candidate) -> bool:
        return self.budget.fits(self.cost(candidate))

    def limited_to(self, budget: Budget) -> "DesignSpec":
        return replace(self, budget=budget)

    def able_to_hold(self, candidate: Candidate) -> "DesignSpec":
        """With estimated limits raised to `candidate`'s, for when its real file was seen to fit."""
        cost, limits = self.cost(candidate), self.budget.limits
        estimated = limits.keys() - self.budget.counted.limits.keys()
        raised = {name: max(limits[name], getattr(cost, name)) for name in estimated}
        return self.limited_to(self.budget.changed(raised))

    @property
    def stem_strides(self) -> list[int]:
        """Those to choose from, the preferred one first.

        A coarser stem saves no weights, so only a limit that grows with pixels may ask for one.
        """
        if self.plan.stem_stride:
            return [self.plan.stem_stride]
        side = self.shape.size.side
        found = [2 ** max(0, math.ceil(math.log2(side / self.plan.feature_size)))]
        while self.budget.on_pixels.limits and side / (2 * found[-1]) >= SMALLEST_FEATURE_SIZE:
            found.append(2 * found[-1])
        return found


class Family(ABC, Generic[Member]):
    @abstractmethod
    def smallest(self, spec: DesignSpec) -> Member:
        """The member that uses least of the budget, even if that is more than all of it."""

    @abstractmethod
    def candidates(self, spec: DesignSpec) -> Iterator[Iterable[Member]]:
        """Rounds of members. A round is asked for only if none before it filled the budget."""

    def shape_penalty(self, member: Member, spec: DesignSpec) -> float:
        """How far from well proportioned. 0.1 weighs as much as a tenth of the budget unused."""
        return 0.0


class Baseline(Family[Member]):
    """A family to compare with."""

    scales = True
    """False for a family of one size, which is compared with whether or not it fits."""

    @abstractmethod
    def read(self, stored: Stored) -> Member: ...

    def is_trained(self, settings: TrainSettings) -> bool:
        """One that is not trained is still timed."""
        return True
