"""Classification: each image has one label, which is the number of its class, or NO_LABEL."""

from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from pipeline.data.dataset import NO_LABEL, Dataset
from pipeline.data.manifest import DataSummary
from pipeline.layers import Classify
from pipeline.tasks.checks import Examination
from pipeline.tasks.classify.checks import ClassifierChecks, checked
from pipeline.tasks.classify.evaluation import ClassifierEvaluation
from pipeline.tasks.classify.findings import ClassifierFindings
from pipeline.tasks.task import Labels, Task
from profiling.runtimes.runner import Floats

if TYPE_CHECKING:
    from torch import Tensor

MOST_MARGIN = 3.0
"""With a wider margin, label smoothing would hold a common class's logits too near a tie."""


def balanced(logits: "Tensor", weights: "Tensor") -> tuple["Tensor", "Tensor"]:
    """Turn the classes' weights into margins to win by, and return what is left of the weights too.

    Either counts each class equally while a network is still learning. But a network soon memorises
    the few images of a rare class, and then only a margin has any effect (Menon et al. 2021).
    """
    margins = weights.log()
    share = MOST_MARGIN / (margins.max() - margins.min()).clamp(min=MOST_MARGIN)
    return logits - share * margins, weights ** (1 - share)


class Classification(Task):
    output = Classify
    score_name = "accuracy"
    can_be_audited = True
    checks = ClassifierChecks
    evaluation = ClassifierEvaluation

    def label_weights(self, dataset: Dataset) -> Floats:
        labels = dataset.train.labels
        counts = np.bincount(labels[labels != NO_LABEL], minlength=len(dataset.classes))
        return np.asarray(counts.mean() / counts.clip(min=1), np.float32)

    def loss(
        self, outputs: "Tensor", labels: "Tensor", weights: "Tensor | None", smoothing: float = 0.0
    ) -> "Tensor":
        from torch.nn.functional import cross_entropy

        each_loss = partial(cross_entropy, target=labels, ignore_index=NO_LABEL, reduction="none")
        if weights is None:
            return each_loss(outputs, label_smoothing=smoothing).mean()
        # Smoothing takes no margin. It would otherwise hand every image to a very rare class.
        logits, weights = balanced(outputs, weights)
        each = (1 - smoothing) * each_loss(logits)
        each = each + smoothing * each_loss(outputs, label_smoothing=1.0)
        return (each * weights[labels]).mean()

    def score(self, outputs: Floats, labels: Labels, by_class: bool = False) -> float:
        weights = 1 / np.bincount(labels)[labels] if by_class else None
        return float(np.average(outputs.argmax(axis=1) == labels, weights=weights))

    def figures(self, outputs: Floats, labels: Labels, threshold: float | None) -> dict[str, Any]:
        by_class = self.score(outputs, labels, by_class=True)
        return {"accuracy": self.score(outputs, labels), "balanced_accuracy": by_class}

    def details(self, outputs: Floats, labels: Labels, threshold: float | None) -> dict[str, Any]:
        pairs = Counter(zip(labels.tolist(), outputs.argmax(axis=1).tolist(), strict=True))
        return {"confusion": sorted([*pair, count] for pair, count in pairs.items())}

    def checked(self, examination: Examination) -> ClassifierChecks:
        return checked(examination)

    def findings(
        self, file: Mapping[str, Any], data: DataSummary, is_weighted: bool
    ) -> ClassifierFindings:
        return ClassifierFindings(file, data, is_weighted)
