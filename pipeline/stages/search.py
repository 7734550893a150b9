"""The search stage: learn α, then fit the genotype and the plan to the budget."""

import csv
import io
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from pipeline.budget import Cost
from pipeline.console import info, warn
from pipeline.networks.candidate import Candidate
from pipeline.networks.tensor_files import load_or_refuse, save_tensors
from pipeline.runs.context import Context
from pipeline.runs.measuring import fitted
from pipeline.search.algorithm import UPDATES, Search
from pipeline.search.macro import MacroArchitecture, with_macro
from pipeline.search.space import Scores
from pipeline.stages.finalists import train_finalists
from pipeline.stages.macros import choose_macro
from pipeline.stages.teacher import keep_teacher, teach
from pipeline.stages.trainers import search_trainer
from pipeline.stages.trials import discard_trials
from pipeline.store import inputs
from pipeline.store.folder import FINALISTS_FOLDER, SOURCE_FOLDER, Run, read_json
from pipeline.store.jobs import Job
from pipeline.training import checkpoint
from pipeline.training.loop import run_steps
from profiling.files import write_json, write_text

HISTORY_COLUMNS = "step", "params", "update", "priority_changed", "train_loss", "val_loss"
SCORES_FILE = "scores.safetensors"
LEAST_ALPHA_MOVEMENT = 0.01
"""Ten times the noise that α starts with."""

Learning = inputs.NoSearch | inputs.RandomScores | inputs.Searching


def search(context: Context) -> None:
    run, folder = context.run, context.run.folder / "search"
    learned = folder / "history.csv", folder / SCORES_FILE
    chosen = folder / "genotype.json", folder / "plan.json"
    with run.stage("search"):
        _keep_sources(context)
        teach(context)
        context = context.within(choose_macro(context))
        learning = _learning_inputs(context)
        task = Job(run, "search", learning, learned, keep=folder, spared=learned)
        task.ensure(lambda: _learn(context, folder))
        checkpoint.discard(folder)
        task = Job(run, "search/fit", _fitting_inputs(context, learning), chosen, spared=chosen)
        task.clear_if_stale()
        if not task.was_begun:
            discard_trials(context, FINALISTS_FOLDER)
        task.ensure(lambda: _fit(context, folder))


def found_network(run: Run) -> tuple[Candidate, MacroArchitecture | None]:
    folder = run.folder / "search"
    genotype = {"genotype": read_json(run.intact(folder / "genotype.json"))}
    stored = read_json(run.intact(folder / "plan.json")) | genotype
    return run.setup.read(stored), MacroArchitecture.of(stored)


def _keep_sources(context: Context) -> None:
    """So that from here on the run needs no network, nor any file of the user's but the data."""
    run, folder = context.run, context.run.folder / SOURCE_FOLDER
    if outputs := [folder / name for name in run.setup.space.source_files]:
        needs = inputs.Pretrained(run.settings.pretrained, run.settings.other_sources)
        task = Job(run, "search/source", needs, outputs, keep=folder)
        task.ensure(partial(run.setup.space.save_source, folder))
    keep_teacher(context)


def _learning_inputs(context: Context) -> Learning:
    settings = context.settings
    if context.run.setup.is_given:
        return inputs.NoSearch()
    if not context.run.setup.searches:
        return inputs.RandomScores(
            settings.method, settings.seed, settings.space, settings.pretrained
        )
    recipes = settings.search, settings.augment, settings.train.class_weights
    return inputs.Searching(
        settings.method, settings.seed, context.decoding.searched_space, *recipes, context.macro
    )


def _fitting_inputs(context: Context, learning: Learning) -> inputs.Inputs:
    settings, setup = context.settings, context.run.setup
    finalists = settings.search.finalists if setup.has_finalists else 1
    fitting = inputs.Fitting(
        learning, context.decoding, setup.genotype, finalists, settings.search.trial_share
    )
    if finalists == 1:
        return fitting
    return replace(context.training(fitting), teacher=settings.frozen_teacher)


def _learn(context: Context, folder: Path) -> None:
    setup = context.run.setup
    if setup.searches:
        with context.compute.sparing_a_core():
            scores, history = _train_supernet(context, folder)
        context.compute.release()
    else:
        # The control: scores by chance, which go through the same decoder and fitter.
        # A given genotype needs none.
        generator = np.random.default_rng(context.settings.seed)
        scores, history = generator.normal(size=context.space.scores_shape(context.spec)), []
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([HISTORY_COLUMNS, *history])
    write_text(folder / "history.csv", text.getvalue())
    save_tensors(folder / SCORES_FILE, {"scores": torch.from_numpy(scores)})


def _train_supernet(context: Context, folder: Path) -> tuple[Scores, list[Sequence[object]]]:
    trainer = search_trainer(context.run.setup, context.dataset, context.compute, context.macro)
    run_steps(trainer, "Searching", folder, context.compute, context.run.save)
    learned = trainer.supernet.read()
    if (learned.alpha - trainer.initial.alpha).abs().max() < LEAST_ALPHA_MOVEMENT:
        warn(
            "α hardly moved, so the search has not told the operations apart. "
            "Raise search.steps or search.alpha_learning_rate."
        )
    return learned.scores(), _history(trainer)


def _history(trainer: Search) -> list[Sequence[object]]:
    history: list[Sequence[object]] = []
    for row, (train, val) in zip(trainer.history.tolist(), trainer.losses.tolist(), strict=True):
        params, _, update, lowered = map(int, row)
        losses = f"{train:.5f}", f"{val:.5f}" if update else ""
        history.append((len(history) + 1, params, UPDATES[update], lowered, *losses))
    return history


def _fit(context: Context, folder: Path) -> None:
    setup, space, spec = context.run.setup, context.space, context.spec
    scores = np.zeros(space.scores_shape(spec))
    if not setup.is_given:
        load_or_refuse(folder / SCORES_FILE, {"scores": torch.from_numpy(scores)})
    if setup.has_finalists:
        with context.compute.sparing_a_core():
            stored, finalists = train_finalists(context, scores)
        network, cost = space.read(stored), Cost(**stored["expected"])
        stored |= {"finalists": finalists}
    else:
        family = setup.given() or space.decoded(scores, spec)
        network, cost = fitted(family, spec, context.target, context.dataset)
        stored = with_macro(network.to_json(), context.macro) | {"expected": asdict(cost)}
    stored["target"] = context.target.calibrated_on
    write_json(folder / "genotype.json", stored.pop("genotype"))
    write_json(folder / "plan.json", stored)
    info(f"Chose {network}, on {spec.shape.size} pixels: {cost.params:,} parameters.")
    if warning_about := space.warning_about(network, spec):
        warn(warning_about)
    if spec.plan.fill and 0 < spec.budget.usage(cost) < 0.75:
        info(
            f"That is {spec.budget.usage(cost):.0%} of the budget: nothing larger was found to fit."
        )
