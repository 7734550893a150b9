"""Decode architecture weights to a genotype, either as DARTS does or exactly under a budget.

A genotype's score is the sum of its edges' log-probabilities. Its cost is the skeleton's cost plus
a term for each edge. So finding the likeliest genotype under a budget is a knapsack problem over
the nodes. Scores have the shape (normal and reduction cell, edges, operations), without `none`.
"""

import math
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np
from numpy.typing import NDArray

from pipeline.budget import QUANTITIES, Cost
from pipeline.networks.cells.genotype import Genotype
from pipeline.networks.cells.skeleton import Plan, skeleton_of
from pipeline.networks.cells.space import CellSpace, Edge
from pipeline.networks.cells.stack import Stack
from pipeline.networks.family import DesignSpec
from pipeline.search.space import Scores

_UNITS_OF_A_MILLISECOND = 1e6


def strongest(space: CellSpace, scores: Scores) -> Genotype:
    """Decode as DARTS does: take each edge's best operation, then each node's strongest edges."""
    names = list(space.operations)

    def cell(table: Scores) -> tuple[Edge, ...]:
        edges: list[Edge] = []
        for rows, kept in zip(space.node_rows, space.edges_per_node, strict=True):
            sources = np.argsort(-table[rows].max(axis=1), kind="stable")[:kept]
            edges += [(names[table[rows][s].argmax()], int(s)) for s in sorted(sources)]
        return tuple(edges)

    return Genotype(space, cell(scores[0]), cell(scores[1]))


def score_of(genotype: Genotype, scores: Scores) -> float:
    space, names = genotype.space, list(genotype.space.operations)
    return sum(
        float(scores[int(reduction)][rows][source, names.index(name)])
        for reduction in (False, True)
        for rows, node in zip(space.node_rows, genotype.nodes(reduction), strict=True)
        for name, source in node
    )


@dataclass(frozen=True)
class _Choices:
    """Each row is one way to wire some nodes. The likeliest is first, and no two have equal costs.

    A row of `costs` has the limited quantities, followed by the number of convolutions. A row of
    `edges` has pairs of an operation's index and a source state.
    """

    costs: NDArray[np.int64]
    scores: Scores
    edges: NDArray[np.int8]

    def where(self, rows: NDArray[np.bool_] | NDArray[np.intp]) -> "_Choices":
        return _Choices(self.costs[rows], self.scores[rows], self.edges[rows])

    def likeliest_of_each_cost(self) -> "_Choices":
        order = np.lexsort((-self.scores, *self.costs.T))
        costs = self.costs[order]
        firsts = order[np.r_[True, (costs[1:] != costs[:-1]).any(axis=1)][: len(order)]]
        return self.where(firsts[np.argsort(-self.scores[firsts], kind="stable")])

    def then(self, node: "_Choices", spare: NDArray[np.int64]) -> "_Choices":
        costs = self.costs[:, None] + node.costs[None]
        mine, its = np.nonzero((costs[..., :-1] <= spare).all(axis=2))
        edges = np.hstack([self.edges[mine], node.edges[its]])
        joined = _Choices(costs[mine, its], self.scores[mine] + node.scores[its], edges)
        return joined.likeliest_of_each_cost()


def likeliest(
    space: CellSpace,
    scores: Scores,
    plan: Plan,
    design: DesignSpec,
    min_usage: float = 0.0,
    min_convolutions: int = 0,
) -> Genotype | None:
    """Return the best-scoring genotype that uses from `min_usage` to all of the budget, or None.

    Each cell must have at least `min_convolutions` convolutions. The knapsack costs each edge's RAM
    alone, though other tensors stay in memory while the edge runs. So as long as the whole network
    is over a limit on RAM, its most demanding edge is ruled out and the knapsack is solved again.
    """
    slots, edge_ram = skeleton_of(space, plan, design.shape).slots, math.inf
    while genotype := _knapsack(space, scores, plan, design, min_usage, min_convolutions, edge_ram):
        if not design.budget.ram_bytes or design.fits(Stack(genotype, plan)):
            break
        edge_ram = max(
            design.cost_model.predict(
                s.edge(*edge) for s in slots if s.reduction == reduction
            ).ram_bytes
            for reduction, cell in enumerate((genotype.normal, genotype.reduce))
            for edge in cell
        )
    return genotype


def _knapsack(
    space: CellSpace,
    scores: Scores,
    plan: Plan,
    design: DesignSpec,
    min_usage: float,
    min_convolutions: int,
    edge_ram: float,
) -> Genotype | None:
    """Solve the knapsack, using only edges that need less RAM than `edge_ram`."""
    budget, skeleton = design.budget, skeleton_of(space, plan, design.shape)
    limited = {q: limit for q, limit in budget.limits.items() if QUANTITIES[q].adds_up}
    peaks = budget.changed(dict.fromkeys(limited))
    limited = limited or {"params": 2.0**40}
    # Costs are scaled to integers, so that equal sums compare as equal.
    scale = np.array([_UNITS_OF_A_MILLISECOND if q == "latency_ms" else 1 for q in limited])
    limits = np.array(list(limited.values())) * scale

    def vector(cost: Cost, too_much: float = math.inf) -> NDArray[np.int64]:
        # RAM is a maximum and not a sum, so a part that is over that limit is ruled out by itself.
        if not peaks.fits(cost) or cost.ram_bytes >= too_much:
            return np.array(limits + 1, np.int64)
        return np.array(np.ceil(scale * [getattr(cost, name) for name in limited]), np.int64)

    fixed = vector(design.cost_model.predict(skeleton.blocks))
    spare = np.floor(limits).astype(np.int64) - fixed
    enough = min_usage * limits - fixed

    cells = []
    for reduction in (False, True):
        slots = [s for s in skeleton.slots if s.reduction == reduction]
        costs = np.array(
            [
                [
                    [
                        *vector(
                            design.cost_model.predict(s.edge(name, source) for s in slots), edge_ram
                        ),
                        int(name in space.convolutions),
                    ]
                    for name in space.operations
                ]
                for source in range(space.inputs + space.nodes - 1)
            ]
        )
        cells.append(_cell_choices(space, scores[int(reduction)], costs, spare))
    normal, reduce = (cell.where(cell.costs[:, -1] >= min_convolutions) for cell in cells)
    if not len(reduce.scores):
        return None

    best, best_score = None, -np.inf
    for costs, score, edges in zip(normal.costs, normal.scores, normal.edges, strict=True):
        # Both lists are sorted by score, so only the first rows of `reduce` can still beat the
        # best.
        rivals = np.searchsorted(-reduce.scores, score - best_score)
        if not rivals:
            break
        totals = costs[:-1] + reduce.costs[:rivals, :-1]
        fits = (totals <= spare).all(axis=1) & (totals >= enough).any(axis=1)
        if fits.any():
            row = fits.argmax()
            best, best_score = (edges, reduce.edges[row]), score + reduce.scores[row]
    return Genotype(space, _edges(space, best[0]), _edges(space, best[1])) if best else None


def _cell_choices(
    space: CellSpace, scores: Scores, costs: NDArray[np.int64], spare: NDArray[np.int64]
) -> _Choices:
    cell = _Choices(np.zeros((1, costs.shape[2]), np.int64), np.zeros(1), np.zeros((1, 0), np.int8))
    for rows, kept in zip(space.node_rows, space.edges_per_node, strict=True):
        ways = np.array(
            [
                list(zip(operations, sources, strict=True))
                for sources in combinations(range(rows.stop - rows.start), kept)
                for operations in product(range(len(space.operations)), repeat=kept)
            ],
            dtype=np.int8,
        )
        picked = ways[..., 1], ways[..., 0]
        node = _Choices(
            costs[picked].sum(axis=1), scores[rows][picked].sum(axis=1), ways.reshape(len(ways), -1)
        )
        cell = cell.then(node.likeliest_of_each_cost(), spare)
    return cell


def _edges(space: CellSpace, row: NDArray[np.int8]) -> tuple[Edge, ...]:
    names = list(space.operations)
    return tuple((names[operation], int(source)) for operation, source in row.reshape(-1, 2))
