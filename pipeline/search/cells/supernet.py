"""Adapt the supernet of a cell space to the interface that Algorithm 1 uses."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from pipeline.config.schema import PARTIAL_CHANNELS, SearchSpec
from pipeline.data.dataset import Dataset
from pipeline.networks.cells.genotype import Genotype
from pipeline.networks.cells.skeleton import Plan
from pipeline.networks.cells.space import MIN_CELLS, CellSpace
from pipeline.networks.model import Normalise
from pipeline.search.cells import tuned
from pipeline.search.cells.architecture import Architecture
from pipeline.search.cells.decoder import strongest
from pipeline.search.cells.mixed import MixedNetwork
from pipeline.search.space import Scores
from pipeline.search.supernet import Learning, Size, Snapshot, Supernet

MAX_DRAWS = 20


class CellSupernet(Supernet):
    """`size_of` gives a genotype's size when stacked to `plan`.

    The supernet has the plan's stem.
    """

    network: MixedNetwork

    def __init__(
        self,
        space: CellSpace,
        plan: Plan,
        size_of: Callable[[Genotype], Size],
        spec: SearchSpec,
        dataset: Dataset,
        device: torch.device,
    ) -> None:
        self.space, self.size_of = space, lru_cache(1024)(size_of)
        partial_channels = spec.method in PARTIAL_CHANNELS
        cells = spec.search.cells if plan.cells >= MIN_CELLS else plan.cells
        plan = replace(plan, cells=cells, channels=spec.search.channels, head_channels=0)
        self.normalise = Normalise(dataset.mean, dataset.std).to(device)
        self.network = MixedNetwork(space, plan, dataset.shape, partial_channels).to(device)
        self.architecture = Architecture(space, partial_channels, device)
        self.architecture_weights = self.architecture.parameters

    def loss(
        self, images: Tensor, criterion: Callable[[Tensor], Tensor], learning: Learning
    ) -> Tensor:
        frozen = learning != "weights"
        with torch.set_grad_enabled(frozen):
            mixes = self.architecture.mixes(only_beta=learning == "beta")
        return criterion(tuned.forward(self.network, images, mixes, frozen))

    def read(self) -> Snapshot:
        return self.architecture.read()

    def size(self, scores: Scores) -> Size:
        return self.size_of(strongest(self.space, scores))

    def change_priority(self, alpha: Tensor, generator: np.random.Generator) -> bool:
        return change_priority(self.space, alpha, generator)


def change_priority(space: CellSpace, alpha: Tensor, generator: np.random.Generator) -> bool:
    """In each cell, lower a random edge's leading convolution to the edge's Nth largest weight.

    N is one more than the number of convolutions, so at least one other operation overtakes it.
    `none` counts as an operation here. Return whether any weight was lowered.
    """
    lowered = False
    for cell in alpha:
        for _ in range(MAX_DRAWS):
            edge = cell[int(generator.integers(len(cell)))]
            top = int(edge.argmax())
            if space.columns[top] in space.convolutions:
                nth = edge.topk(len(space.convolutions) + 1).values[-1]
                # Go just below the Nth weight, so that the convolution loses the tie.
                edge[top] = torch.nextafter(nth, nth - 1)
                lowered = True
                break
    return lowered
