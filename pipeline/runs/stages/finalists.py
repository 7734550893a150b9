"""The end of the search, by successive halving: a few networks begin to train, and one goes on.

A step depends only on its number, so a finalist's checkpoint is just what its own training would
have reached by then.
"""

import hashlib
import json
import math
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

from pipeline.budget import FULL
from pipeline.networks.candidate import Candidate, Stored
from pipeline.networks.family import Family
from pipeline.networks.fixed import FixedNetwork
from pipeline.networks.layers import Block
from pipeline.networks.tensor_files import read_tensors, save_tensors
from pipeline.runs.context import Context
from pipeline.runs.measuring import fitted
from pipeline.runs.setup import Setup
from pipeline.runs.stages.teacher import training_set
from pipeline.runs.stages.trainers import retraining, starting_model, unsearched
from pipeline.runs.state.folder import FINALISTS_FOLDER
from pipeline.search import halving
from pipeline.search.space import Scores
from pipeline.targets.fitting import NothingFitsError, fit
from pipeline.training import checkpoint
from pipeline.training.loop import run_steps
from profiling.errors import InputError
from profiling.files import write_json

MOST_MACS = 1.25
"""Of another shape, as a multiple of those of the network that the search starts from."""
ANOTHER = "another shape"
FINALISTS_FILE = "finalists.json"


def has_finalists(setup: Setup) -> bool:
    settings = setup.settings
    return setup.searches and settings.search.finalists > 1 and bool(settings.budget.limits)


def train_finalists(context: Context, scores: Scores) -> tuple[Stored, list[Stored]]:
    """The winner, with its expected cost; and for the report, how each finalist did."""
    folder, space = context.run.folder / FINALISTS_FOLDER, context.run.setup.space
    # A shape may rest on a timing, so a resumed run keeps those that it began with.
    try:
        finalists = json.loads((path := folder / FINALISTS_FILE).read_bytes())
    except (FileNotFoundError, ValueError):
        discard_finalists(context)
        finalists = list(islice(_finalists(context, scores), context.settings.search.finalists))
        write_json(path, finalists)
    networks = [space.read(finalist["network"]) for finalist in finalists]
    depths = [len(list(network.blocks(context.spec.shape))) for network in networks]

    def loss_at(index: int, step: int) -> float:
        finalist, network = finalists[index], networks[index]
        if str(step) not in finalist["losses"]:
            trainer = retraining(context, starting_model(context, network), network)
            label, own = f"Finalist {index + 1} of {len(finalists)}", _folder_of(context, network)
            try:
                checkpoint.restore(own, trainer.state)
            except InputError:  # One that is damaged costs only its steps.
                checkpoint.discard(own)
            run_steps(trainer, label, own, context.compute, context.run.save, until=step)
            handicap = 1.0 if network.origin else halving.handicap(depths[index], depths[0])
            finalist["losses"][str(step)] = handicap * trainer.loss_after(step)
            write_json(path, finalists)
            del trainer
            context.compute.release()
        return float(finalist["losses"][str(step)])

    steps = context.settings.train.total_steps(training_set(context).training_images)
    best = halving.winner([finalist["expected"]["macs"] for finalist in finalists], steps, loss_at)
    results = [
        {
            "origin": finalist["origin"],
            "network": networks[index].in_detail(),
            **{key: finalist["expected"][key] for key in ("params", "macs")},
            "losses": finalist["losses"],
            "won": index == best,
        }
        for index, finalist in enumerate(finalists)
    ]
    return finalists[best]["network"] | {"expected": finalists[best]["expected"]}, results


def copy_finalist_checkpoint(context: Context, network: Candidate, folder: Path) -> None:
    """If `network` was a finalist, its training in `folder` starts from where that stopped."""
    reached = _folder_of(context, network) / checkpoint.NAMES[0]
    if reached.exists() and not any((folder / name).exists() for name in checkpoint.NAMES):
        with suppress(ValueError):  # One that is damaged costs only its steps.
            save_tensors(folder / reached.name, read_tensors(reached))


def discard_finalists(context: Context) -> None:
    shutil.rmtree(context.run.folder / FINALISTS_FOLDER, ignore_errors=True)


def _folder_of(context: Context, network: Candidate) -> Path:
    digest = hashlib.sha256(json.dumps(network.to_json()).encode()).hexdigest()
    return context.run.folder / FINALISTS_FOLDER / digest[:16]


def _finalists(context: Context, scores: Scores) -> Iterator[Stored]:
    seen: set[tuple[Block, ...]] = set()
    most_macs = math.inf
    for origin, family in _families(context, scores):
        try:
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
            yield {
                "origin": origin,
                "network": network.to_json(),
                "expected": asdict(cost),
                "losses": {},
            }


def _families(context: Context, scores: Scores) -> Iterator[tuple[str, Family[Any]]]:
    space, spec = context.run.setup.space, context.spec
    start, decoded = unsearched(context), space.decoded(scores, spec)
    yield "unsearched", start
    yield "decoded from α", decoded
    known = fit(start, spec), fit(decoded, spec)
    least, most_macs = (min(FULL, *map(spec.usage, known)), MOST_MACS * spec.cost(known[0]).macs)
    for network in space.other_shapes(known, scores, spec) if spec.plan.fill else ():
        if spec.usage(network) >= least and spec.cost(network).macs <= most_macs:
            yield ANOTHER, FixedNetwork(network)
