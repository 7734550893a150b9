"""Training on from the weights of the run that was given as --from."""

import math

import torch

from pipeline.config.schema import TrainRecipe
from pipeline.networks.model import Model, classifier_name
from pipeline.networks.tensor_files import read_tensors
from pipeline.store.folder import (
    EARLIER_FOLDER,
    FROM_AGAIN,
    WEIGHTS_FILE,
    Run,
)
from pipeline.store.record import EarlierRun
from profiling.errors import InputError

SHARE_OF_STEPS = 0.5


def shortened(recipe: TrainRecipe, earlier: EarlierRun, labelled: int, images: int) -> TrainRecipe:
    """Weights that were carried over train for fewer steps, unless the user gave a length."""
    if recipe.total_steps(labelled) != earlier.steps_to_shorten:
        return recipe
    steps = math.ceil(SHARE_OF_STEPS * recipe.total_steps(images))
    return recipe.model_copy(update={"steps": steps, "epochs": None})


@torch.no_grad()
def carry_weights(run: Run, earlier: EarlierRun, model: Model) -> None:
    """Each class keeps its own weights, by name. A new class starts from their mean."""
    path = run.folder / EARLIER_FOLDER / WEIGHTS_FILE
    try:
        tensors = read_tensors(path)
    except (ValueError, FileNotFoundError) as error:
        raise InputError(f"{path} is missing or damaged ({error}). {FROM_AGAIN}") from error
    before = {name: row for row, name in enumerate(earlier.classes)}
    rows = [before.get(name, -1) for name in run.record.data.classes]
    for key in (f"{classifier_name(model)}.{part}" for part in ("weight", "bias")):
        tensors[key] = torch.cat([tensors[key], tensors[key].mean(dim=0, keepdim=True)])[rows]
    for name, tensor in model.state_dict().items():
        tensor.copy_(tensors[name][tuple(map(slice, tensor.shape))])
