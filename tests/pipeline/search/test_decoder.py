from dataclasses import replace
from itertools import combinations, product

import numpy as np
import pytest

from pipeline.data.dataset import Shape
from pipeline.search.decoder import likeliest, score_of, strongest
from pipeline.space.cost import Budget, Prices, network_blocks
from pipeline.space.genotype import Genotype
from pipeline.space.layout import Plan
from pipeline.space.spaces import DARTS

SHAPE, PLAN = Shape(10, 16, 3), Plan(4, 8)
SMALL = replace(
    DARTS,
    nodes=2,
    operations={name: DARTS.operations[name] for name in ("skip_connect", "sep_conv_5x5")},
)


def random_scores(space, seed):
    return np.random.default_rng(seed).normal(size=(2, len(space.edges), len(space.operations)))


@pytest.fixture(scope="module")
def every_network():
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
    return [(g, Prices().of(network_blocks(g, PLAN, SHAPE))) for g in genotypes]


@pytest.mark.parametrize("seed", range(24))
def test_the_knapsack_equals_brute_force(every_network, seed):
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
    assert likeliest(SMALL, scores, PLAN, SHAPE, budget, Prices(), floor, fewest) == best


@pytest.mark.parametrize("seed", range(3))
def test_with_room_to_spare_the_knapsack_decodes_as_darts_does(seed):
    scores = random_scores(DARTS, seed)
    assert likeliest(DARTS, scores, PLAN, SHAPE, Budget(10**9), Prices()) == strongest(
        DARTS, scores
    )


def test_a_budget_under_the_skeleton_decodes_to_nothing():
    assert likeliest(DARTS, random_scores(DARTS, 0), PLAN, SHAPE, Budget(100), Prices()) is None
