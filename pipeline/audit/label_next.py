"""Which unlabelled photos are most worth labelling."""

import numpy as np
import torch
from numpy.typing import NDArray

from pipeline.teacher.head import PENALTY, standardised
from profiling.runtimes.runner import Floats

MOST_CONSIDERED = 3000
"""Of the labelled photos, and of the most doubtful others."""


@torch.no_grad()
def worth_labelling(
    labelled: Floats, others: Floats, logits: Floats, count: int
) -> NDArray[np.intp]:
    """Places among `others`, best first.

    The teacher's head is a Gaussian process. Each pick takes as much as any could off the variance
    that is left at the others, weighted by their rank in doubt. So the picks spread over the kinds
    of photo, and pass over odd ones that would teach it of nothing else.
    """
    first, second = torch.tensor(logits).softmax(dim=1).topk(2).values.T
    places = (second - first).topk(size := min(MOST_CONSIDERED, len(others))).indices.numpy()
    points = standardised(np.concatenate([others[places], labelled[:MOST_CONSIDERED]]))
    kernel = (points @ points.T).sub_(1).exp_()
    among, between = kernel[size:, size:], kernel[size:, :size]
    explained = between.T @ torch.linalg.solve(among + PENALTY * torch.eye(len(among)), between)
    left, doubt = kernel[:size, :size] - explained, torch.linspace(1, 1 / size, size)
    picks: list[int] = []
    for _ in range(min(count, size)):
        gains = left.square() @ doubt / (left.diag() + PENALTY)
        gains[picks] = -1
        picks.append(pick := int(gains.argmax()))
        left = left - left[pick].outer(left[pick]) / (left[pick, pick] + PENALTY)
    chosen: NDArray[np.intp] = places[picks]
    return chosen
