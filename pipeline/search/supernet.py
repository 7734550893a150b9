"""Define what Algorithm 1 needs from a supernet."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from torch import Tensor, nn

from pipeline.networks.model import Normalise
from pipeline.search.space import Scores

Learning = Literal["weights", "alpha", "beta"]
"""This names what a pass trains. β is the part of α that belongs to operations with weights."""


@dataclass(frozen=True)
class Size:
    """`params` is the paper's M, and `usage` is the network's share of the tightest limit."""

    params: int
    usage: float

    @property
    def over_budget(self) -> bool:
        return self.usage > 1

    @property
    def excess(self) -> float:
        """Return M − Mc. For a budget in other units, convert the overshoot to parameters."""
        return self.params * (1 - 1 / self.usage)


class Snapshot(ABC):
    """A snapshot is a copy of the architecture weights on the host."""

    alpha: Tensor

    @abstractmethod
    def scores(self) -> Scores: ...


class Supernet(ABC):
    network: nn.Module
    """This module holds the paper's weights, w."""
    normalise: Normalise
    architecture_weights: list[Tensor]
    """The first of these tensors is α."""

    @abstractmethod
    def loss(
        self, images: Tensor, criterion: Callable[[Tensor], Tensor], learning: Learning
    ) -> Tensor:
        """Return the loss on normalised `images`. `criterion` turns logits into a loss.

        Only the weights that `learning` names need a gradient.
        """

    @abstractmethod
    def read(self) -> Snapshot:
        """Copy the architecture weights to the host.

        Nothing else in a step waits for the device.
        """

    @abstractmethod
    def size(self, scores: Scores) -> Size:
        """Return the size of the network that `scores` decode to when the budget is ignored."""

    @abstractmethod
    def change_priority(self, alpha: Tensor, generator: np.random.Generator) -> bool:
        """Lower a random edge's leading operation in a snapshot's α. Return True if one was."""
