"""The end of the search: the networks that α favours, against the one that it began from."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import Any

from pipeline.budget import FULL, Cost
from pipeline.networks.candidate import Stored
from pipeline.networks.family import Family
from pipeline.networks.fixed import FixedNetwork
from pipeline.networks.layers import Block
from pipeline.runs.context import Context
from pipeline.runs.measuring import fitted
from pipeline.search.space import Scores
from pipeline.stages.trainers import unsearched
from pipeline.stages.trials import run_trials, timed_trial, trial
from pipeline.store.folder import FINALISTS_FOLDER
from pipeline.targets.fitting import NothingFitsError, fit

MOST_MACS = 1.25
"""Of another shape, as a multiple of those of the network that the search starts from."""
ANOTHER = "another shape"


def train_finalists(context: Context, scores: Scores) -> tuple[Stored, list[Stored]]:
    def make() -> Iterator[Stored]:
        return islice(_finalists(context, scores), context.settings.search.finalists)

    return run_trials(context, FINALISTS_FOLDER, "Finalist", make)


def _finalists(context: Context, scores: Scores) -> Iterator[Stored]:
    seen: set[tuple[Block, ...]] = set()
    most_macs = math.inf
    for origin, family in _families(context, scores):
        try:
            if not seen and (start := timed_trial(context)):
                network, cost = context.space.read(start["network"]), Cost(**start["expected"])
            else:
                network, cost = fitted(family, context.spec, context.target, context.dataset)
        except NothingFitsError:
            if not seen:
                raise
            continue
        most_macs = most_macs if seen else MOST_MACS * cost.macs  # Measuring may have shrunk it.
        if origin == ANOTHER and cost.macs > most_macs:
            continue
        if (blocks := tuple(network.blocks(context.spec.shape))) not in seen:
            seen.add(blocks)
            yield trial(origin, context, network, cost)


def _families(context: Context, scores: Scores) -> Iterator[tuple[str, Family[Any]]]:
    space, spec = context.space, context.spec
    start, decoded = unsearched(context), space.decoded(scores, spec)
    yield "the outline's start" if context.macro else "unsearched", start
    yield "decoded from α", decoded
    known = fit(start, spec), fit(decoded, spec)
    least, most_macs = (min(FULL, *map(spec.usage, known)), MOST_MACS * spec.cost(known[0]).macs)
    for network in space.other_shapes(known, scores, spec) if spec.plan.fill else ():
        if spec.usage(network) >= least and spec.cost(network).macs <= most_macs:
            yield ANOTHER, FixedNetwork(network)
