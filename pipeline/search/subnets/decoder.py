"""Decode α to the likeliest subnet that fits a budget.

A subnet's score is the score of its ending, minus how far each block's width scores below that
block's best width. Its cost is a sum over its blocks. So decoding is a knapsack problem, which is
solved block by block for each width of the stem.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pipeline.budget import FULL
from pipeline.layers import size_after
from pipeline.networks.family import DesignSpec, Family
from pipeline.networks.pretrained.subnet import Subnet
from pipeline.search.space import Scores
from pipeline.search.subnets.choices import SKIP, Choices
from pipeline.targets.fitting import fit
from pipeline.tasks import task_of
from profiling.images import ImageSize

LEVELS = 200, 60, 25
"""The share of each limit is rounded to this many levels, for one, two, or more limits."""


@dataclass(frozen=True)
class _Paths:
    """Each row is one choice of widths for some blocks. `shares` has its share of each limit."""

    shares: NDArray[np.float64]
    scores: Scores
    columns: NDArray[np.int64]
    resident: NDArray[np.float64]
    """This part of each share stays in use while other blocks run. Except for RAM, it is all."""

    def where(self, rows: NDArray[np.bool_] | NDArray[np.intp]) -> "_Paths":
        return _Paths(self.shares[rows], self.scores[rows], self.columns[rows], self.resident[rows])

    def then(self, block: "_Paths") -> "_Paths":
        shares = np.maximum(
            self.shares[:, None] + block.resident, self.resident[:, None] + block.shares
        )
        rows, options = np.nonzero((shares <= 1).all(axis=2))
        columns = np.hstack([self.columns[rows], block.columns[options]])
        return _Paths(
            shares[rows, options],
            self.scores[rows] + block.scores[options],
            columns,
            self.resident[rows] + block.resident[options],
        )

    def likeliest_of_each_cost(self) -> "_Paths":
        order = np.argsort(-self.scores, kind="stable")
        levels = LEVELS[min(self.shares.shape[1], len(LEVELS)) - 1]
        _, firsts = np.unique(np.ceil(levels * self.shares[order]), axis=0, return_index=True)
        return self.where(order[firsts])


@dataclass(frozen=True)
class DecodedSubnets(Family[Subnet]):
    choices: Choices
    scores: Scores
    searched_ram_bytes: float | None = None
    """This is the limit on RAM under which the scores were learned."""

    def smallest(self, design: DesignSpec) -> Subnet:
        return self.choices.smallest(design)

    def candidates(self, design: DesignSpec) -> Iterator[list[Subnet]]:
        """Yield the likeliest subnet that fills the budget. If none does, yield the fullest."""
        if not design.budget.limits:
            yield [self.choices.strongest(self.scores)]
            return
        found = [paths for paths in self._whole_paths(design) if len(paths.scores)]
        found = self._deep_enough(found, design)
        least = FULL if design.plan.fill else 0
        filling = [paths.where(paths.shares.max(axis=1) >= least) for paths in found]
        if filling := [paths for paths in filling if len(paths.scores)]:
            best = max(filling, key=lambda paths: paths.scores.max())
            yield [self.choices.subnet(best.columns[best.scores.argmax()].tolist())]
        if design.plan.fill:
            yield [self.choices.subnet(p.columns[p.shares.max(1).argmax()].tolist()) for p in found]

    def _deep_enough(self, found: list[_Paths], design: DesignSpec) -> list[_Paths]:
        """If measuring has tightened the limit on RAM, end at no smaller a stride than before.

        Otherwise a subnet of only the first few blocks can win, because it fills the RAM and has
        few blocks that lose score by being narrowed.
        """
        searched = self.searched_ram_bytes
        if not searched or (design.budget.ram_bytes or math.inf) >= searched:
            return found
        before = fit(self, design.limited_to(design.budget.changed({"ram_bytes": searched})))
        stride_at = self.choices.backbone.stride_at
        least = stride_at(len(before.widths) - 1)
        return [paths for paths in found if stride_at(paths.columns.shape[1] - 1) >= least] or found

    def _whole_paths(self, design: DesignSpec) -> Iterator[_Paths]:
        choices = self.choices
        stems = self._options(design, 0, design.shape.channels, design.shape.size, ends=False)
        for row in range(len(stems.scores)):
            paths = stems.where(np.array([row]))
            channels = stem = int(choices.widths[0, paths.columns[0, 0]])
            size = size_after(choices.backbone.blocks[0].main, design.shape.size)
            for index, block in enumerate(choices.backbone.blocks[1:], 1):
                if index in choices.endings:
                    yield paths.then(self._options(design, index, channels, size, True, stem))
                if index == choices.endings[-1]:
                    break
                paths = paths.then(self._options(design, index, channels, size, False, stem))
                paths, size = paths.likeliest_of_each_cost(), size_after(block.main, size)
                channels = channels if block.can_be_skipped else block.widths[-1]

    def _options(
        self,
        design: DesignSpec,
        index: int,
        inputs: int,
        size: ImageSize,
        ends: bool,
        stem: int | None = None,
    ) -> _Paths:
        """Return a path for each width of one block. `stem` is the width chosen for block 0."""
        choices, limits = self.choices, design.budget.limits
        columns = [c for c in np.flatnonzero(choices.allowed[index]) if c != SKIP or not ends]
        shares, resident = [], []
        for width in choices.widths[index, columns].tolist():
            block, _ = choices.backbone.block_at(index, inputs, width, ends, stem or width)
            blocks = list(block.with_sizes(size)) if width else []
            if ends:
                head = task_of(design.shape).head(width, 0)
                blocks.append((head, size_after(block.main, size)))
            cost = design.cost_model.predict(blocks)
            shares.append([getattr(cost, name) / limit for name, limit in limits.items()])
            staying = replace(cost, ram_bytes=cost.resident_bytes)
            resident.append([getattr(staying, name) / limit for name, limit in limits.items()])
        table, endings = choices.split(self.scores)
        scores = table[index, columns] - table[index, columns].max() + ends * endings[index]
        return _Paths(np.array(shares), scores, np.array(columns)[:, None], np.array(resident))
