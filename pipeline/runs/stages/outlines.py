"""The search's first level: the source, the input's size and the depth, by brief training."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from pipeline.budget import Cost
from pipeline.console import say
from pipeline.networks.candidate import Candidate, Stored
from pipeline.runs.context import Context
from pipeline.runs.measuring import fitted, latency_meter, measured
from pipeline.runs.stages.trainers import unsearched
from pipeline.runs.stages.trials import discard_trials, run_trials, trial
from pipeline.runs.state import inputs
from pipeline.runs.state.folder import OUTLINE_FILE, OUTLINES_FOLDER, read_json
from pipeline.runs.state.tasks import Task
from pipeline.search.outline import Outline, with_outline
from pipeline.targets.fitting import NothingFitsError, fit
from profiling.files import write_json


def choose_outline(context: Context) -> Outline | None:
    if not (setup := context.run.setup).has_outlines:
        discard_trials(context, OUTLINES_FOLDER)
        return Outline.of(setup.carried)
    settings, path = context.settings, context.run.folder / OUTLINE_FILE
    choices = inputs.Outlining(context.decoding, settings.other_sources, settings.search)
    needs = replace(context.training(choices), teacher=settings.frozen_teacher)
    task = Task(context.run, "search/outline", needs, [path], spared=[path])
    task.clear_if_stale()
    if not task.was_begun:
        discard_trials(context, OUTLINES_FOLDER)

    def choose() -> None:
        with context.compute.sparing_a_core():
            won, tried = run_trials(context, OUTLINES_FOLDER, "Outline", lambda: _trials(context))
        if (outline := Outline.of(won)) and not _fits_when_measured(context.within(outline)):
            outline, tried = None, [each | {"won": each is tried[0]} for each in tried]
        write_json(path, with_outline({"tried": tried}, outline))
        if tried[1:]:
            best = next(each for each in tried if each["won"])
            say(f"Of {len(tried)} outlines, the best is {best['network']}, on {best['input']}.")

    task.ensure(choose)
    return Outline.of(read_json(path))


def _fits_when_measured(context: Context) -> bool:
    """The run's own was measured when the run was made."""
    smallest, budget = context.space.smallest(context.spec), context.settings.budget
    return budget.fits(measured(context.target, context.dataset, smallest))


def _trials(context: Context) -> Iterator[Stored]:
    """Priced by prediction, and the winner is measured later. But latency is timed for each: one
    that the prices flatter would win with time that it must then give up.
    """
    meter = latency_meter(context.target)

    def held_to_budget(own: Context) -> tuple[Candidate, Cost]:
        if meter:
            return fitted(unsearched(own), own.spec, own.target, own.dataset)
        return (network := fit(unsearched(own), own.spec)), own.spec.cost(network)

    def distinct() -> Iterator[Stored]:
        seen = set()
        for outline in (None, *context.space.outlines(context.spec, context.photo_size, meter)):
            try:
                network, cost = held_to_budget(own := context.within(outline))
            except NothingFitsError:
                if not outline:
                    raise
                continue
            blocks = network.origin, *network.blocks(own.spec.shape)
            if blocks not in seen and (not outline or own.spec.budget.fits(cost)):
                seen.add(blocks)
                origin = "another outline" if outline else "unsearched"
                yield trial(origin, own, network, cost) | {"is_timed": bool(meter)}

    return islice(distinct(), context.settings.search.outlines)
