from dataclasses import replace
from itertools import combinations, product

import numpy as np
import pytest

from pipeline.budget import Budget
from pipeline.data.dataset import Shape
from pipeline.networks.cells.darts import DARTS
from pipeline.networks.cells.edge import EDGE
from pipeline.networks.cells.genotype import Genotype
from pipeline.networks.cells.skeleton import Plan
from pipeline.networks.cells.stack import Stack
from pipeline.search.cells.decoder import likeliest, score_of, strongest

SHAPE, PLAN = Shape(10, 16, 16, 3), Plan(4, 8)
SMALL = replace(
    DARTS,
    nodes=2,
    operations={name: DARTS.operations[name] for name in ("skip_connect", "sep_conv_5x5")},
)


def random_scores(space, seed):
    return np.random.default_rng(seed).normal(size=(2, len(space.edges), len(space.operations)))


@pytest.fixture(scope="module")
def every_network(spec_for):
    nodes = [
        [
            tuple(zip(names, sources, strict=True))
            for sources in combinations(range(2 + node), 2)
            for names in product(SMALL.operations, repeat=2)
        ]
        for node in range(2)
    ]
    cells = [first + second for first, second in product(*nodes)]
    genotypes = [Genotype(SMALL, *pair) for pair in product(cells, cells)]
    spec = spec_for(SHAPE)
    return [(g, spec.cost(Stack(g, PLAN))) for g in genotypes]


@pytest.mark.parametrize("seed", range(24))
def test_the_knapsack_equals_brute_force(every_network, spec_for, seed):
    generator, scores = np.random.default_rng(seed), random_scores(SMALL, seed)
    first, second = (every_network[i][1] for i in generator.integers(len(every_network), size=2))
    budget = Budget(first.params - seed % 2, second.macs if seed % 3 else None)
    floor, fewest = generator.choice([0, 0.9, 0.999]), generator.integers(5)
    allowed = [
        genotype
        for genotype, cost in every_network
        if floor <= budget.usage(cost) <= 1
        and sum(name == "sep_conv_5x5" for name, _ in genotype.normal) >= fewest
        and sum(name == "sep_conv_5x5" for name, _ in genotype.reduce) >= fewest
    ]
    best = max(allowed, key=lambda genotype: score_of(genotype, scores), default=None)
    assert likeliest(SMALL, scores, PLAN, spec_for(SHAPE).limited_to(budget), floor, fewest) == best


@pytest.mark.parametrize("seed", range(3))
def test_with_room_to_spare_the_knapsack_decodes_as_darts_does(spec_for, seed):
    scores = random_scores(DARTS, seed)
    assert likeliest(DARTS, scores, PLAN, spec_for(SHAPE)) == strongest(DARTS, scores)


def test_a_budget_under_the_skeleton_decodes_to_nothing(spec_for):
    assert likeliest(DARTS, random_scores(DARTS, 0), PLAN, spec_for(SHAPE, max_params=100)) is None


def test_a_limit_on_memory_is_a_maximum_over_the_edges_and_not_their_sum(spec_for):
    scores = random_scores(EDGE, 0)
    scores[..., list(EDGE.operations).index("inverted_3x3")] += 10
    wanted, spec = strongest(EDGE, scores), spec_for(SHAPE, space="edge")
    peak = spec.cost(Stack(wanted, PLAN)).ram_bytes
    assert likeliest(EDGE, scores, PLAN, spec.limited_to(Budget(ram_bytes=peak))) == wanted
    leaner = likeliest(EDGE, scores, PLAN, spec.limited_to(Budget(ram_bytes=peak - 1)))
    assert spec.cost(Stack(leaner, PLAN)).ram_bytes < peak
