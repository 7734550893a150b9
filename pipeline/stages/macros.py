"""The search's first level: the source, the input's size and the depth, by brief training."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from pipeline.budget import Cost
from pipeline.console import info
from pipeline.networks.candidate import Candidate, Stored
from pipeline.runs.context import Context
from pipeline.runs.measuring import fitted, latency_meter, measured
from pipeline.search.macro import MacroArchitecture, with_macro
from pipeline.stages.trainers import unsearched
from pipeline.stages.trials import discard_trials, run_trials, trial
from pipeline.store import inputs
from pipeline.store.folder import MACRO_FILE, MACRO_TRIALS_FOLDER, read_json
from pipeline.store.jobs import Job
from pipeline.targets.fitting import NothingFitsError, fit
from profiling.files import write_json


def choose_macro(context: Context) -> MacroArchitecture | None:
    if not (setup := context.run.setup).has_macros:
        discard_trials(context, MACRO_TRIALS_FOLDER)
        return MacroArchitecture.of(setup.carried)
    settings, path = context.settings, context.run.folder / MACRO_FILE
    choices = inputs.Outlining(context.decoding, settings.other_sources, settings.search)
    needs = replace(context.training(choices), teacher=settings.frozen_teacher)
    task = Job(context.run, "search/outline", needs, [path], spared=[path])
    task.clear_if_stale()
    if not task.was_begun:
        discard_trials(context, MACRO_TRIALS_FOLDER)

    def choose() -> None:
        with context.compute.sparing_a_core():
            won, tried = run_trials(
                context, MACRO_TRIALS_FOLDER, "Outline", lambda: _trials(context)
            )
        if (macro := MacroArchitecture.of(won)) and not _fits_when_measured(context.within(macro)):
            macro, tried = None, [each | {"won": each is tried[0]} for each in tried]
        write_json(path, with_macro({"tried": tried}, macro))
        if tried[1:]:
            best = next(each for each in tried if each["won"])
            info(f"Of {len(tried)} outlines, the best is {best['network']}, on {best['input']}.")

    task.ensure(choose)
    return MacroArchitecture.of(read_json(path))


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
        for macro in (None, *context.space.macros(context.spec, context.photo_size, meter)):
            try:
                network, cost = held_to_budget(own := context.within(macro))
            except NothingFitsError:
                if not macro:
                    raise
                continue
            blocks = network.origin, *network.blocks(own.spec.shape)
            if blocks not in seen and (not macro or own.spec.budget.fits(cost)):
                seen.add(blocks)
                origin = "another outline" if macro else "unsearched"
                yield trial(origin, own, network, cost) | {"is_timed": bool(meter)}

    return islice(distinct(), context.settings.search.outlines)
