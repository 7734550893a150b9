"""A run's trainers, made from its settings."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from pipeline.config.schema import TrainRecipe
from pipeline.console import info
from pipeline.data.dataset import Dataset
from pipeline.networks.candidate import Candidate
from pipeline.networks.family import Family
from pipeline.networks.model import Model, pad_with_black
from pipeline.networks.tensor_files import load_or_refuse, save_tensors
from pipeline.runs.context import Context
from pipeline.runs.setup import Setup
from pipeline.search.algorithm import Search
from pipeline.search.macro import MacroArchitecture
from pipeline.search.supernet import Supernet
from pipeline.stages.teacher import training_set
from pipeline.store.folder import WEIGHTS_FILE
from pipeline.training.compute import Compute
from pipeline.training.loop import run_steps
from pipeline.training.retrain import Retraining


def seeded_supernet(
    setup: Setup, dataset: Dataset, compute: Compute, macro: MacroArchitecture | None
) -> Supernet:
    compute.seed(setup.settings.seed)
    return setup.space.within(macro).supernet(setup.spec(dataset.shape), dataset, compute.device)


def search_trainer(
    setup: Setup, dataset: Dataset, compute: Compute, macro: MacroArchitecture | None = None
) -> Search:
    settings, supernet = setup.settings, seeded_supernet(setup, dataset, compute, macro)
    recipes = settings.search, settings.augment, settings.train.class_weights
    return Search(supernet, dataset, *recipes, compute, settings.seed)


def unsearched(context: Context) -> Family[Candidate]:
    """What α decodes to before its first step."""
    supernet = seeded_supernet(context.run.setup, context.dataset, context.compute, context.macro)
    return context.space.decoded(supernet.read().scores(), context.spec)


def starting_model(context: Context, network: Candidate) -> Model:
    context.compute.seed(context.settings.seed)
    model = Model.of(network, context.dataset)
    if network.origin:
        with torch.random.fork_rng([]):  # It draws numbers only if it has no ranking at hand.
            context.space.inherit_weights(network, model.body, context.dataset)
    if context.settings.train.black_padding:
        pad_with_black(model)
    return model


def retraining(
    context: Context,
    model: Model,
    network: Candidate,
    recipe: TrainRecipe | None = None,
    teacher: Model | None = None,
) -> Retraining:
    settings = context.settings
    how = recipe or settings.train, settings.augment, context.compute, settings.seed
    return Retraining(model, training_set(context), *how, bool(network.origin), teacher)


def train(
    trainer: Retraining, name: str, folder: Path, on_save: Callable[[], None]
) -> dict[str, Any]:
    """Train to the end, and store the best weights. Gives the curves."""
    run_steps(trainer, f"Training {name}", folder, trainer.compute, on_save)
    save_tensors(folder / WEIGHTS_FILE, trainer.final_weights())
    training = trainer.metrics()
    info(f"{name}: {training['val_accuracy']:.1%} on the validation split.")
    return training


def load_weights(model: Model, path: Path) -> Model:
    load_or_refuse(path, model.state_dict())
    return model.eval()
