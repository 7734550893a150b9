"""The search stage learns α, and then fits the genotype and the plan to the budget."""

import csv
import io
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from pipeline.budget import Cost
from pipeline.console import info, warn
from pipeline.networks.tensor_files import load_or_refuse, save_tensors
from pipeline.planning.measuring import fitted
from pipeline.planning.setup import Setup
from pipeline.search.algorithm import UPDATES, Search
from pipeline.search.macro import with_macro
from pipeline.search.space import Scores
from pipeline.stages import teacher
from pipeline.stages.finalists import finalists
from pipeline.stages.macros import choose_macro
from pipeline.stages.training import Training, search_trainer
from pipeline.stages.trials import discard_trials, run_trials
from pipeline.store import inputs
from pipeline.store.folder import FINALISTS_FOLDER, SOURCE_FOLDER, Run
from pipeline.store.jobs import Job
from pipeline.training import checkpoint
from pipeline.training.loop import run_steps
from profiling.files import write_json, write_text

HISTORY_COLUMNS = "step", "params", "update", "priority_changed", "train_loss", "val_loss"
SCORES_FILE = "scores.safetensors"
LEAST_ALPHA_MOVEMENT = 0.01
"""If α moves less than this, the search warns. It is ten times the noise that α starts with."""

History = list[Sequence[object]]
Learning = inputs.NoSearch | inputs.RandomScores | inputs.Searching


def search(setup: Setup, training: Training) -> None:
    run, folder = training.run, training.run.folder / "search"
    learned = folder / "history.csv", folder / SCORES_FILE
    chosen = folder / "genotype.json", folder / "plan.json"
    with run.stage("search"):
        _keep_sources(run, setup)
        if setup.spec.teacher and teacher.JOB in run.record.jobs:
            # The report reads the teacher's files, so they are mended even if no model trains.
            training.teach()
        setup = setup.within(choose_macro(setup, training))
        learning = _learning_inputs(setup)
        job = Job(run, "search", learning, learned, keep=folder, spared=learned)
        job.ensure(lambda: _learn(setup, training, folder))
        checkpoint.discard(folder)
        fitting = _fitting_inputs(setup, training, learning)
        job = Job(run, "search/fit", fitting, chosen, spared=chosen)
        job.clear_if_stale()
        if not job.was_begun:
            discard_trials(run, FINALISTS_FOLDER)
        job.ensure(lambda: _fit(setup, training, folder))


def _keep_sources(run: Run, setup: Setup) -> None:
    """Copy the backbones, and a teacher that was given as a folder, into the run."""
    folder = run.folder / SOURCE_FOLDER
    if outputs := [folder / name for name in setup.space.source_files]:
        needs = inputs.Pretrained(setup.spec.pretrained, setup.spec.other_sources)
        job = Job(run, "search/source", needs, outputs, keep=folder)
        job.ensure(partial(setup.space.save_source, folder))
    teacher.keep_copy(run, setup.spec.teacher)


def _learning_inputs(setup: Setup) -> Learning:
    spec = setup.spec
    if setup.is_given:
        return inputs.NoSearch()
    if not setup.searches:
        return inputs.RandomScores(spec.method, spec.seed, spec.space, spec.pretrained)
    space, recipes = inputs.Decoding.of(setup).searched_space, (spec.search, spec.augment)
    weighs_classes = spec.train.class_weights
    return inputs.Searching(spec.method, spec.seed, space, *recipes, weighs_classes, setup.macro)


def _fitting_inputs(setup: Setup, training: Training, learning: Learning) -> inputs.Inputs:
    settings, decoding = setup.spec.search, inputs.Decoding.of(setup)
    count = settings.finalists if setup.has_finalists else 1
    fitting = inputs.Fitting(learning, decoding, setup.genotype, count, settings.trial_share)
    return fitting if count == 1 else training.inputs(fitting)


def _learn(setup: Setup, training: Training, folder: Path) -> None:
    if setup.searches:
        with training.compute.sparing_a_core():
            scores, history = _train_supernet(setup, training, folder)
        training.compute.release()
    else:
        # `--method random` sends random scores through the same decoder and fitter. If the user
        # gave a network, the scores are written but never used.
        shape = setup.space.scores_shape(setup.design(training.run.shape))
        scores, history = np.random.default_rng(setup.spec.seed).normal(size=shape), []
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([HISTORY_COLUMNS, *history])
    write_text(folder / "history.csv", text.getvalue())
    save_tensors(folder / SCORES_FILE, {"scores": torch.from_numpy(scores)})


def _train_supernet(setup: Setup, training: Training, folder: Path) -> tuple[Scores, History]:
    trainer = search_trainer(setup, training.data_for(setup).dataset, training.compute)
    run_steps(trainer, "Searching", folder, training.compute, training.run.save)
    learned = trainer.supernet.read()
    if (learned.alpha - trainer.initial.alpha).abs().max() < LEAST_ALPHA_MOVEMENT:
        warn(
            "α hardly moved, so the search has not told the operations apart. "
            "Raise search.steps or search.alpha_learning_rate."
        )
    return learned.scores(), _history(trainer)


def _history(trainer: Search) -> History:
    history: History = []
    for row, (train, val) in zip(trainer.history.tolist(), trainer.losses.tolist(), strict=True):
        params, _, update, lowered = map(int, row)
        losses = f"{train:.5f}", f"{val:.5f}" if update else ""
        history.append((len(history) + 1, params, UPDATES[update], lowered, *losses))
    return history


def _fit(setup: Setup, training: Training, folder: Path) -> None:
    space, design = setup.space, setup.design(training.run.shape)
    scores = np.zeros(space.scores_shape(design))
    if not setup.is_given:
        load_or_refuse(folder / SCORES_FILE, {"scores": torch.from_numpy(scores)})
    if setup.has_finalists:
        trials = islice(finalists(setup, training, scores), setup.spec.search.finalists)
        with training.compute.sparing_a_core():
            stored, results = run_trials(setup, training, FINALISTS_FOLDER, trials)
        network, cost = space.read(stored), Cost(**stored["expected"])
        stored |= {"finalists": results}
    else:
        family = setup.given() or space.decoded(scores, design)
        network, cost = fitted(family, design, setup.target, training.data_for(setup).dataset)
        stored = with_macro(network.to_json(), setup.macro) | {"expected": asdict(cost)}
    stored["target"] = setup.target.calibrated_on
    if warning := space.warning_about(network, design):
        stored["warning"] = warning
    write_json(folder / "genotype.json", stored.pop("genotype"))
    write_json(folder / "plan.json", stored)
    info(f"The network is {network}, on {design.shape.size} pixels: {cost.params:,} parameters.")
    if warning:
        warn(warning)
    if design.plan.fill and 0 < (usage := design.budget.usage(cost)) < 0.75:
        info(f"That is only {usage:.0%} of the budget, because no larger network was found to fit.")
