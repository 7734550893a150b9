"""Classification: each image has one label, which is the number of its class, or NO_LABEL."""

from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np

from pipeline.data.dataset import NO_LABEL, Dataset, Shape
from pipeline.layers import Layers, head
from pipeline.tasks.task import Labels
from profiling.runtimes.runner import Floats

if TYPE_CHECKING:
    from torch import Tensor


class Classification:
    def head(self, features: int, channels: int, shape: Shape) -> Layers:
        return head(features, channels, shape.classes)

    def label_weights(self, dataset: Dataset) -> Floats:
        labels = dataset.train.labels
        counts = np.bincount(labels[labels != NO_LABEL], minlength=len(dataset.classes))
        return np.asarray(counts.mean() / counts.clip(min=1), np.float32)

    def loss(
        self, outputs: "Tensor", labels: "Tensor", weights: "Tensor | None", smoothing: float = 0.0
    ) -> "Tensor":
        from torch.nn.functional import cross_entropy  # `pipeline plan` must not import torch.

        each = cross_entropy(
            outputs, labels, ignore_index=NO_LABEL, reduction="none", label_smoothing=smoothing
        )
        return (each if weights is None else each * weights[labels]).mean()

    def decode(self, outputs: Floats) -> Labels:
        return np.asarray(outputs.argmax(axis=1))

    def score(self, outputs: Floats, labels: Labels, by_class: bool = False) -> float:
        weights = 1 / np.bincount(labels)[labels] if by_class else None
        return float(np.average(self.decode(outputs) == labels, weights=weights))

    def details(self, outputs: Floats, labels: Labels) -> dict[str, Any]:
        pairs = Counter(zip(labels.tolist(), self.decode(outputs).tolist(), strict=True))
        return {"confusion": sorted([*pair, count] for pair, count in pairs.items())}
