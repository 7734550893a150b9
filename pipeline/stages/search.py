"""The search stage: learn α, then fit the genotype and the plan to the budget."""

import csv
import io
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import torch

from pipeline.console import say, warn
from pipeline.latency import latency_model
from pipeline.planning import planner_for
from pipeline.presets import Values
from pipeline.run_folder import read_json
from pipeline.search.constraint import Size
from pipeline.search.decoder import Scores
from pipeline.search.planner import NothingFitsError, Planner
from pipeline.search.trainer import UPDATES, Search
from pipeline.space.cost import Budget
from pipeline.space.genotype import Genotype, from_json
from pipeline.space.layout import Plan
from pipeline.stages.context import Context
from pipeline.stages.models import Candidate, Description, describe_cells
from pipeline.stages.verify import verified
from pipeline.training import checkpoint
from pipeline.training.loop import run_steps
from profiling.errors import InputError
from profiling.files import write_json, write_text

HISTORY_COLUMNS = "step", "params", "update", "priority_changed", "train_loss", "val_loss"
SCORES_FILE = "scores.safetensors"
LEAST_ALPHA_MOVEMENT = 0.01
"""Ten times the noise that α starts with."""


def search(context: Context) -> None:
    run, settings = context.run, context.settings
    folder = run.folder / "search"
    pricing = context.inputs("space", "cells", "channels", "plan") | context.pricing_inputs()
    learning: Values = {"method": None if settings.genotype else settings.method}
    if learning["method"]:
        learning |= context.inputs("seed", "space")
    if learning["method"] not in (None, "random"):
        learning |= pricing | context.inputs("search", "augment", "train.class_weights")
        for unused in ("plan.fill", "search.convolution_share", "augment.cutout"):
            del learning[unused]
    fitting = learning | pricing | context.inputs("search.convolution_share")
    fitting["genotype"] = context.run.record["genotype"]

    with run.stage("search"):
        learned = [folder / "history.csv", folder / SCORES_FILE]
        if not run.is_done("search", learning, learned, keep=folder):
            with run.task("search", learning):
                _learn_scores(context, folder)
            checkpoint.discard(folder)
            context.compute.release()
        if not run.is_done("search/fit", fitting, [folder / "genotype.json", folder / "plan.json"]):
            with run.task("search/fit", fitting):
                _fit(context, folder)


def found_network(context: Context) -> Description:
    folder = context.run.folder / "search"
    stored = read_json(folder / "plan.json")
    return {"genotype": read_json(folder / "genotype.json"), "plan": stored["plan"]}


def _blank_scores(planner: Planner) -> Scores:
    return np.zeros((2, len(planner.space.edges), len(planner.space.operations)))


def _learn_scores(context: Context, folder: Path) -> None:
    settings = context.settings
    planner = planner_for(settings, context.dataset.shape)
    scores = _blank_scores(planner)
    history: list[Sequence[object]] = []
    if settings.genotype or settings.method == "random":
        # The control: scores by chance, which go through the same decoder and planner.
        # A given genotype needs none.
        scores = np.random.default_rng(settings.seed).normal(size=scores.shape)
    else:
        trainer = _train_supernet(context, planner, folder)
        scores, history = trainer.architecture.read().scores(), _history(trainer)
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([HISTORY_COLUMNS, *history])
    write_text(folder / "history.csv", text.getvalue())
    checkpoint.save_tensors(folder / SCORES_FILE, {"scores": torch.from_numpy(scores)})


def _train_supernet(context: Context, planner: Planner, folder: Path) -> Search:
    planner = planner.able_to_hold()
    plan = planner.first_plan()

    def size_of(genotype: Genotype) -> Size:
        cost = planner.cost(genotype, plan)
        return Size(cost.params, planner.budget.usage(cost))

    trainer = Search(context.settings, context.dataset, plan, size_of, context.compute)
    run_steps(trainer, "Searching", folder, context.compute, context.run.save)
    if (
        trainer.architecture.read().alpha - trainer.initial.alpha
    ).abs().max() < LEAST_ALPHA_MOVEMENT:
        warn(
            "α hardly moved, so the search has not told the operations apart. "
            "Raise search.steps or search.alpha_learning_rate."
        )
    return trainer


def _history(trainer: Search) -> list[Sequence[object]]:
    history: list[Sequence[object]] = []
    for row, (train, val) in zip(trainer.history.tolist(), trainer.losses.tolist(), strict=True):
        params, _, update, lowered = map(int, row)
        losses = f"{train:.5f}", f"{val:.5f}" if update else ""
        history.append((len(history) + 1, params, UPDATES[update], lowered, *losses))
    return history


def _fit(context: Context, folder: Path) -> None:
    settings = context.settings
    planner = planner_for(settings, context.dataset.shape)
    given = from_json(context.run.record["genotype"]) if settings.genotype else None
    if not given:
        planner = planner.as_searched()
    scores = _blank_scores(planner)
    try:
        checkpoint.load_tensors(folder / SCORES_FILE, {"scores": torch.from_numpy(scores)})
    except ValueError as error:
        raise InputError(
            f"{folder / SCORES_FILE} is damaged ({error}). Put back a copy, or delete it to "
            "search again."
        ) from error

    def propose(budget: Budget) -> Candidate:
        fitter = replace(planner, budget=budget)
        try:
            if given:
                genotype, plan = given, fitter.plan_for(given)
            else:
                genotype, plan = fitter.fit(scores, settings.search.convolution_share)
        except NothingFitsError:  # Tightened past the smallest network, so that is the one to try.
            genotype, plan = given or planner.cheapest, planner.smallest_plan
        return describe_cells(genotype, plan), planner.cost(genotype, plan)

    description, cost = verified(propose, settings.budget, settings, context.dataset)
    latency = latency_model(settings)
    stored = {"plan": description["plan"], "expected": asdict(cost)}
    write_json(folder / "genotype.json", description["genotype"])
    write_json(folder / "plan.json", stored | {"target": latency.target if latency else None})
    plan = Plan(**description["plan"])
    say(f"Chose {plan.cells} cells of {plan.channels} channels: {cost.params:,} parameters.")
