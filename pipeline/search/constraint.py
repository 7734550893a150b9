"""The size constraint of MC-DARTS: how far α is over budget, and the change of α's priority."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pipeline.space.spaces import Space

MAX_DRAWS = 20


@dataclass(frozen=True)
class Size:
    """M, and the share of the tightest budget that the same network uses."""

    params: int
    usage: float

    @property
    def over_budget(self) -> bool:
        return self.usage > 1

    @property
    def excess(self) -> float:
        """M − Mc. For a budget in other units, the parameters that its overshoot stands for."""
        return self.params * (1 - 1 / self.usage)


def change_priority(space: Space, alpha: Tensor, generator: np.random.Generator) -> bool:
    """In each cell, lower a random edge's leading convolution to the edge's Nth largest weight.

    N is one more than the number of convolutions, so at least one other operation passes it.
    `none` counts as an operation here. Says whether any weight was lowered.
    """
    lowered = False
    for cell in alpha:
        for _ in range(MAX_DRAWS):
            edge = cell[int(generator.integers(len(cell)))]
            top = int(edge.argmax())
            if space.columns[top] in space.convolutions:
                nth = edge.topk(len(space.convolutions) + 1).values[-1]
                edge[top] = torch.nextafter(nth, nth - 1)  # It loses the tie.
                lowered = True
                break
    return lowered
