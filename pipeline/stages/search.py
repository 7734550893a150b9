"""The search stage: from a budget to a genotype and a plan that fit it."""

import csv
import io
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from pipeline.console import say, warn
from pipeline.latency import latency_model
from pipeline.planning import planner_for
from pipeline.run_folder import read_json
from pipeline.search.constraint import Size
from pipeline.search.decoder import Scores
from pipeline.search.planner import Planner
from pipeline.search.trainer import UPDATES, Search
from pipeline.space.cost import Budget
from pipeline.space.genotype import Genotype, from_json, load_genotype
from pipeline.space.layout import Plan
from pipeline.stages.context import Context
from pipeline.stages.models import Candidate, Description, describe_cells
from pipeline.stages.verify import verified
from pipeline.training import checkpoint
from pipeline.training.loop import run_steps
from profiling.errors import InputError
from profiling.files import write_json, write_text

HISTORY_COLUMNS = "step", "params", "update", "priority_changed", "train_loss", "val_loss"
LEAST_ALPHA_MOVEMENT = 0.01
"""Ten times the noise that α starts with."""


def search(context: Context) -> None:
    run, settings = context.run, context.settings
    folder = run.folder / "search"
    inputs = context.inputs("space", "cells", "channels", "plan")
    inputs["size_precision"] = settings.smallest_precision if settings.max_size else None
    inputs["latency"] = (
        context.inputs("target", "profile.threads") if settings.max_latency else None
    )
    inputs["genotype"] = _given_genotype(context)
    inputs["method"] = None if settings.genotype else settings.method
    if not settings.genotype:
        inputs |= context.inputs("seed", "search.convolution_share")
    if not settings.genotype and settings.method != "random":
        inputs |= context.inputs("search", "augment.flip", "augment.crop", "train.class_weights")
    outputs = [folder / name for name in ("genotype.json", "plan.json", "history.csv")]
    with run.stage("search"):
        if run.is_done("search", inputs, outputs):
            return
        with run.task("search", inputs, keep=folder):
            given = from_json(inputs["genotype"]) if settings.genotype else None
            _find_network(context, given, folder)
        checkpoint.discard(folder)


def found_network(context: Context) -> Description:
    folder = context.run.folder / "search"
    stored = read_json(folder / "plan.json")
    return {"genotype": read_json(folder / "genotype.json"), "plan": stored["plan"]}


def _given_genotype(context: Context) -> object:
    """A run that was moved still has its genotype, even where the user's file is gone."""
    name = context.settings.genotype
    stored = context.run.record["tasks"].get("search", {}).get("inputs", {}).get("genotype")
    if name and stored and Path(name).is_absolute() and not Path(name).exists():
        return stored
    return load_genotype(name).to_json() if name else None


def _find_network(context: Context, given: Genotype | None, folder: Path) -> None:
    settings = context.settings
    planner = planner_for(settings, context.dataset.shape)
    choose: Callable[[Planner], tuple[Genotype, Plan]]
    history: list[tuple[object, ...]] = []
    if given:
        choose = lambda fitter: (given, fitter.plan_for(given))  # noqa: E731
    else:
        scores, history = (
            _random(context, planner)
            if settings.method == "random"
            else _searched(context, planner, folder)
        )
        choose = lambda fitter: fitter.fit(scores, settings.search.convolution_share)  # noqa: E731

    def propose(budget: Budget) -> Candidate | None:
        fitter = replace(planner, budget=budget)
        try:
            genotype, plan = choose(fitter)
        except InputError:  # Tightened past the smallest network, which is then the one to try.
            genotype, plan = given or planner.cheapest, planner.smallest_plan
        return describe_cells(genotype, plan), planner.cost(genotype, plan)

    description, cost = verified(propose, settings.budget, settings, context.dataset)
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([HISTORY_COLUMNS, *history])
    write_text(folder / "history.csv", text.getvalue())
    write_json(folder / "genotype.json", description["genotype"])
    latency = latency_model(settings)
    stored = {"plan": description["plan"], "expected": asdict(cost)}
    write_json(folder / "plan.json", stored | {"target": latency.target if latency else None})
    plan = Plan(**description["plan"])
    say(f"Chose {plan.cells} cells of {plan.channels} channels: {cost.params:,} parameters.")


def _random(context: Context, planner: Planner) -> tuple[Scores, list[tuple[object, ...]]]:
    """The control: scores by chance, which then go through the same decoder and planner."""
    size = 2, len(planner.space.edges), len(planner.space.operations)
    return np.random.default_rng(context.settings.seed).normal(size=size), []


def _searched(
    context: Context, planner: Planner, folder: Path
) -> tuple[Scores, list[tuple[object, ...]]]:
    plan = planner.first_plan()

    def size_of(genotype: Genotype) -> Size:
        cost = planner.cost(genotype, plan)
        return Size(cost.params, planner.budget.usage(cost))

    trainer = Search(context.settings, context.dataset, plan, size_of, context.compute)
    run_steps(trainer, "Searching", folder, context.compute)
    final = trainer.architecture.read()
    checkpoint.save_tensors(folder / "alpha.safetensors", {"alpha": final.alpha})
    if (final.alpha - trainer.initial.alpha).abs().max() < LEAST_ALPHA_MOVEMENT:
        warn(
            "α hardly moved, so the search has not told the operations apart. "
            "Raise search.steps or search.alpha_learning_rate."
        )
    history: list[tuple[object, ...]] = []
    for row, (train, val) in zip(trainer.history.tolist(), trainer.losses.tolist(), strict=True):
        params, _, update, lowered = map(int, row)
        losses = f"{train:.5f}", f"{val:.5f}" if update else ""
        history.append((len(history) + 1, params, UPDATES[update], lowered, *losses))
    return final.scores(), history
