"""Successive halving on real training: a few networks begin, and one goes on.

A step depends only on its number, so a trial's checkpoint is just what the network's own training
would have reached by then.
"""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from pipeline.budget import Cost
from pipeline.networks.candidate import Candidate, Stored
from pipeline.networks.tensor_files import read_tensors, save_tensors
from pipeline.runs.context import Context
from pipeline.search import halving
from pipeline.search.macro import MacroArchitecture, with_macro
from pipeline.stages.teacher import training_set
from pipeline.stages.trainers import retraining, starting_model
from pipeline.store.folder import FINALISTS_FOLDER, MACRO_TRIALS_FOLDER
from pipeline.training import checkpoint
from pipeline.training.loop import run_steps
from profiling.errors import InputError
from profiling.files import write_json

LIST_FILE = "finalists.json"
_FOLDERS = FINALISTS_FOLDER, MACRO_TRIALS_FOLDER


def trial(origin: str, context: Context, network: Candidate, cost: Cost) -> Stored:
    stored = with_macro(network.to_json(), context.macro)
    return {"origin": origin, "network": stored, "expected": asdict(cost), "losses": {}}


def run_trials(
    context: Context, place: Path, label: str, make: Callable[[], Iterable[Stored]]
) -> tuple[Stored, list[Stored]]:
    """The winner, with its expected cost; and for the report, how each did."""
    folder = context.run.folder / place
    # A shape may rest on a timing, so a resumed run keeps those that it began with.
    try:
        trials = json.loads((path := folder / LIST_FILE).read_bytes())
    except (FileNotFoundError, ValueError):
        shutil.rmtree(folder, ignore_errors=True)
        write_json(path, trials := list(make()))
    contexts = [context.within(MacroArchitecture.of(each["network"])) for each in trials]
    networks = [own.space.read(each["network"]) for own, each in zip(contexts, trials, strict=True)]
    if networks[0].origin and not trials[0].get("is_probed"):
        # They were stored with losses of another kind, so the rounds are scored again.
        trials = [each | {"losses": {}, "is_probed": True} for each in trials]
    steps = context.settings.train.total_steps(training_set(context).training_images)
    last_step = steps * context.settings.search.trial_share

    def handicap(index: int, step: int) -> float:
        if networks[index].origin:
            own, first = (trials[i]["expected"]["params"] for i in (index, 0))
            return halving.tuning_handicap(own, first, step / last_step)
        own, first = (len(list(networks[i].blocks(context.spec.shape))) for i in (index, 0))
        return halving.handicap(own, first)

    def loss_at(index: int, step: int) -> float:
        losses, network = trials[index]["losses"], networks[index]
        if str(step) not in losses:
            name = f"{label} {index + 1} of {len(trials)}"
            loss = _loss_at(contexts[index], network, folder, name, step)
            losses[str(step)] = handicap(index, step) * loss
            write_json(path, trials)
            context.compute.release()
        return float(losses[str(step)])

    work = [each["expected"]["macs"] for each in trials]
    best = halving.winner(work, last_step, loss_at)
    results = [
        {
            "origin": each["origin"],
            "network": networks[index].in_detail(),
            "input": str(contexts[index].spec.shape.size),
            **{key: each["expected"][key] for key in ("params", "macs", "ram_bytes", "latency_ms")},
            "losses": each["losses"],
            "won": index == best,
        }
        for index, each in enumerate(trials)
    ]
    return trials[best]["network"] | {"expected": trials[best]["expected"]}, results


def timed_trial(context: Context) -> Stored | None:
    """The outline's, if its real file was held to the budget. Timed again, it would come out a
    little wider or narrower, and lose what it has learned.
    """
    with suppress(FileNotFoundError, ValueError):
        trials = json.loads((context.run.folder / MACRO_TRIALS_FOLDER / LIST_FILE).read_bytes())
        own = (each for each in trials if MacroArchitecture.of(each["network"]) == context.macro)
        return next((each for each in own if each.get("is_timed")), None)
    return None


def copy_trial_checkpoint(
    context: Context, network: Candidate, folder: Path, most_steps: float = float("inf")
) -> None:
    """If `network` had a trial, its training in `folder` starts from where that stopped."""
    if any((folder / name).exists() for name in checkpoint.NAMES):
        return
    reached = {}
    for place in _FOLDERS:
        path = context.run.folder / place / _name_of(context, network) / checkpoint.NAMES[0]
        # One that is damaged costs only its steps.
        with suppress(FileNotFoundError, ValueError, KeyError):
            if (steps := int((tensors := read_tensors(path))["steps_done"])) <= most_steps:
                reached[steps] = tensors
    if reached:
        save_tensors(folder / checkpoint.NAMES[0], reached[max(reached)])


def discard_trials(context: Context, *places: Path) -> None:
    for place in places or _FOLDERS:
        shutil.rmtree(context.run.folder / place, ignore_errors=True)


def _loss_at(context: Context, network: Candidate, folder: Path, label: str, step: int) -> float:
    trainer = retraining(context, starting_model(context, network), network)
    copy_trial_checkpoint(context, network, own := folder / _name_of(context, network), step)
    try:
        done = checkpoint.restore(own, trainer.state)
    except InputError:  # One that is damaged costs only its steps.
        checkpoint.discard(own)
        done = 0
    if done < step:
        run_steps(trainer, label, own, context.compute, context.run.save, until=step)
    return trainer.loss_after(step)


def _name_of(context: Context, network: Candidate) -> str:
    stored = with_macro(network.to_json(), context.macro)
    return hashlib.sha256(json.dumps(stored).encode()).hexdigest()[:16]
