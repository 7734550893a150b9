"""Choosing between a teacher's two kinds of features, by how well each tells the classes apart.

The last blocks' features, pooled over the image, know what a photo shows but not where. If the
label is a position or a shape, as on a dial or a digit, a middle block on a grid does far better.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pipeline.data.dataset import Dataset, Split
from pipeline.networks.model import Model
from pipeline.tasks import task_of
from pipeline.teacher.features import features_of
from pipeline.teacher.head import fit_head
from pipeline.training.compute import Compute
from profiling.images import ImageSize
from profiling.runtimes.runner import Floats

if TYPE_CHECKING:
    from pipeline.networks.pretrained.hub import TimmModel

MOST_TRAINED, MOST_SCORED = 600, 300
"""The choice is made on at most this many training photos, and this many validation photos."""
GOOD_ENOUGH = 0.9
"""Pooled features that score this much are used without a look at the others."""
LEAST_LEAD = 0.03
"""The grid must lead by this much, because it carries over less well to a view that has moved."""


class Features(NamedTuple):
    parts: list[Floats]
    size: ImageSize
    """The size at which the teacher saw the photos."""
    on_a_grid: bool


def best_features(
    source: "TimmModel",
    photos: ImageSize,
    side: int,
    dataset: Dataset,
    parts: list[Split],
    compute: Compute,
) -> Features:
    """Return the features of `parts`, of the kind that suits the classes of `dataset`."""
    from pipeline.teacher.network import extractor, on_a_grid  # timm is slow to import.

    pooled, size = extractor(source, photos, side)
    train, val = dataset.train[:MOST_TRAINED], dataset.val[:MOST_SCORED]

    def score(model: Model) -> float:
        """Validation images count for half, since cross-validation can be far too hopeful."""
        features = np.concatenate(features_of(model, size, [train, val], compute))
        head = fit_head(features, train.labels, len(dataset.classes), len(val), train.groups)
        held_out = (head.held_out, train), (head.logits[len(train) :], val)
        return sum(task_of(dataset.shape).score(x, own.labels, True) for x, own in held_out) / 2

    grid = on_a_grid(pooled)
    if grid and (usual := score(pooled)) < GOOD_ENOUGH and score(grid) >= usual + LEAST_LEAD:
        return Features(features_of(grid, size, parts, compute), size, True)
    return Features(features_of(pooled, size, parts, compute), size, False)
