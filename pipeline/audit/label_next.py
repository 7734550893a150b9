"""Which unlabelled photos are most worth labelling."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from pipeline.teacher.head import standardised
from profiling.runtimes.runner import Floats

MOST_CONSIDERED = 4000
NEARNESS = 3.0
"""The larger, the closer a photo must be for another's label to speak for it."""


@torch.no_grad()
def worth_labelling(
    labelled: Floats, others: Floats, logits: Floats, count: int
) -> NDArray[np.intp]:
    """Places among `others`, best first. Each pick stands for as much of the teacher's doubt as it
    can, that no labelled photo or earlier pick stands for. So they spread over the kinds of photo.
    """
    first, second = torch.tensor(logits).softmax(dim=1).topk(2).values.T
    doubt, places = (1 - first + second).topk(min(MOST_CONSIDERED, len(others)))
    points = functional.normalize(standardised(np.concatenate([others[places], labelled])))
    own, known = points[: len(places)], points[len(places) :][:MOST_CONSIDERED]
    nearness, to_known = ((NEARNESS * (own @ each.T - 1)).exp() for each in (own, known))
    covered, picks = to_known.amax(dim=1), list[int]()
    for _ in range(min(count, len(places))):
        gains = doubt * ((nearness - covered).clamp_(min=0) @ doubt)
        gains[picks] = -1
        picks.append(int(gains.argmax()))
        covered = torch.maximum(covered, nearness[picks[-1]])
    chosen: NDArray[np.intp] = places[picks].numpy()
    return chosen
