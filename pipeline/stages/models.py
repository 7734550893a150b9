"""A model's description on disk (network.json), and the PyTorch module that it stands for."""

from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from pipeline.data.batches import to_unit_range
from pipeline.data.dataset import Dataset, Shape
from pipeline.planning import planner_for
from pipeline.search.planner import FULL, allowed_strides
from pipeline.settings import Settings
from pipeline.space.cost import Budget, Cost
from pipeline.space.genotype import Genotype, from_json
from pipeline.space.layout import Plan
from pipeline.space.network import Network
from pipeline.training import baselines
from pipeline.training.retrain import Model
from pipeline.training.rivals import Family, Rival, scale_to

Description = dict[str, Any]
Candidate = tuple[Description, Cost]

IMAGES_TO_SETTLE = 8
_FAMILIES: dict[str, Family] = {"resnet-matched": "resnet", "shufflenet-matched": "shufflenet"}


def describe_cells(genotype: Genotype, plan: Plan) -> Description:
    return {"genotype": genotype.to_json(), "plan": asdict(plan)}


def propose_rival(name: str, settings: Settings, shape: Shape, budget: Budget) -> Candidate | None:
    """The matched baseline `name`, scaled to `budget`, if it can be."""
    prices = planner_for(settings, shape).prices
    strides = allowed_strides(settings.plan, shape.image_size, budget)
    rival = scale_to(_FAMILIES[name], budget, prices, shape, strides, FULL)
    return ({"rival": asdict(rival)}, prices.of(rival.blocks(shape))) if rival else None


def describe_stock(name: str) -> Description:
    return {"stock": name}


def build_model(description: Description, dataset: Dataset) -> Model:
    body: nn.Module
    if "stock" in description:
        body = baselines.stock(description["stock"], dataset.shape)
    elif "rival" in description:
        body = baselines.matched(Rival(**description["rival"]), dataset.shape)
    else:
        body = Network(
            from_json(description["genotype"]), Plan(**description["plan"]), dataset.shape
        )
    return Model(body, dataset.mean, dataset.std)


def sample_images(dataset: Dataset) -> NDArray[np.uint8]:
    rows = np.linspace(0, len(dataset.train) - 1, IMAGES_TO_SETTLE).astype(int)
    return np.array(dataset.train.images[rows])


@torch.no_grad()
def untrained_model(description: Description, dataset: Dataset) -> Model:
    """A model to size or time, whose file is as a trained one's would be.

    New BatchNorm layers are all alike, so the exporter would store them once, and they do not
    scale, so a deep network's activations would overflow or vanish.
    """
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        model = build_model(description, dataset)
        for norm in model.modules():
            if isinstance(norm, nn.BatchNorm2d):
                norm.momentum = 0.9
                norm.weight.uniform_(0.5, 1)
                norm.bias.uniform_(0, 0.1)
    model.train()(to_unit_range(torch.from_numpy(sample_images(dataset))).contiguous())
    return model.eval()
