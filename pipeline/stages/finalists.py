"""The search's finalists: the network that it started from, and the networks that α now favours."""

import math
from collections.abc import Iterator
from typing import Any

from pipeline.budget import FULL, Cost
from pipeline.layers import Block
from pipeline.networks.candidate import Stored
from pipeline.networks.family import Family
from pipeline.networks.fixed import FixedNetwork
from pipeline.planning.measuring import fitted
from pipeline.planning.setup import Setup
from pipeline.search.space import Scores
from pipeline.stages.training import Training
from pipeline.stages.trials import timed_trial, trial
from pipeline.targets.fitting import NothingFitsError, fit

MOST_MACS = 1.25
"""Another shape may have at most this many times the MACs of the search's starting network."""
ANOTHER = "another shape"


def finalists(setup: Setup, training: Training, scores: Scores) -> Iterator[Stored]:
    """Yield distinct networks that fit the budget. The first is the search's starting network."""
    seen: set[tuple[Block, ...]] = set()
    design, dataset = setup.design(training.run.shape), training.data_for(setup).dataset
    most_macs = math.inf
    for origin, family in _families(setup, training, scores):
        try:
            if not seen and (start := timed_trial(training.run, setup.macro)):
                network, cost = setup.space.read(start["network"]), Cost(**start["expected"])
            else:
                network, cost = fitted(family, design, setup.target, dataset)
        except NothingFitsError:
            if not seen:
                raise
            continue
        # The limit is set here, because measuring may have made the starting network smaller.
        most_macs = most_macs if seen else MOST_MACS * cost.macs
        if origin == ANOTHER and cost.macs > most_macs:
            continue
        if (blocks := tuple(network.blocks(design.shape))) not in seen:
            seen.add(blocks)
            yield trial(origin, setup, network, cost)


def _families(
    setup: Setup, training: Training, scores: Scores
) -> Iterator[tuple[str, Family[Any]]]:
    space, design = setup.space, setup.design(training.run.shape)
    start, decoded = training.unsearched(setup), space.decoded(scores, design)
    yield "the macro-architecture's start" if setup.macro else "unsearched", start
    yield "decoded from α", decoded
    known = fit(start, design), fit(decoded, design)
    least, most_macs = min(FULL, *map(design.usage, known)), MOST_MACS * design.cost(known[0]).macs
    for network in space.other_shapes(known, scores, design) if design.plan.fill else ():
        if design.usage(network) >= least and design.cost(network).macs <= most_macs:
            yield ANOTHER, FixedNetwork(network)
