"""The terms of a classifier's loss. A new one is a class here, and a line in OBJECTIVES.

Their methods run inside a CUDA graph, so they keep to fixed shapes and never wait for the device.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pipeline.config.schema import AugmentSettings, TrainRecipe
from pipeline.data.augment.outliers import outliers_like, varied_widely
from pipeline.data.dataset import NO_LABEL, Dataset
from pipeline.networks.model import AuxiliaryNetwork, Model, classifier_name

TEACHER_SHARE = 0.7
TEMPERATURE = 2.0
FEATURE_WEIGHT = 4.0
OUTLIER_WEIGHT = 0.2
UNKNOWN_WEIGHT = 0.2


@dataclass(frozen=True)
class TrainingJob:
    """What is being trained, and how."""

    model: Model
    dataset: Dataset
    recipe: TrainRecipe
    augment: AugmentSettings
    device: torch.device
    teacher: Model | None
    """One that was fine-tuned. A frozen one's answers are the dataset's targets."""


class Batch(NamedTuple):
    pixels: Tensor
    """Augmented, from 0 to 1."""
    labels: Tensor
    """NO_LABEL for an image that has none."""
    targets: Tensor
    """As in `Targets`."""
    unknown: Tensor
    """The pixels of some photos of no class."""


class Outputs(NamedTuple):
    logits: Tensor
    """Of the batch."""
    added_logits: Tensor
    """Of the images that this objective added."""
    intermediate: Tensor | None
    """Features from part of the way up, for the batch and then all that was added."""


class Objective(ABC):
    def __init__(self, job: TrainingJob) -> None:
        self.job = job
        self.modules: dict[str, nn.Module] = {}
        """That train with the model. Checkpoints hold them under these names."""

    @staticmethod
    @abstractmethod
    def weight(job: TrainingJob) -> float:
        """In the sum. At 0 it is not made at all."""

    def added_images(self, batch: Batch) -> Tensor:
        """Pixels that go through the network with the batch."""
        return batch.pixels[:0]

    @abstractmethod
    def loss(self, batch: Batch, outputs: Outputs) -> Tensor: ...


def class_weights(dataset: Dataset, device: torch.device) -> Tensor:
    """Weights that give each class an equal say."""
    labels = dataset.train.labels
    counts = np.bincount(labels[labels != NO_LABEL], minlength=len(dataset.classes))
    return torch.tensor(counts.mean() / counts, dtype=torch.float32, device=device)


class CrossEntropy(Objective):
    def __init__(self, job: TrainingJob) -> None:
        super().__init__(job)
        self.by_class = class_weights(job.dataset, job.device) if job.recipe.class_weights else None

    @staticmethod
    def weight(job: TrainingJob) -> float:
        return 1 - TEACHER_SHARE if job.teacher or job.dataset.targets else 1

    def loss(self, batch: Batch, outputs: Outputs) -> Tensor:
        each = functional.cross_entropy(
            outputs.logits,
            batch.labels,
            ignore_index=NO_LABEL,
            reduction="none",
            label_smoothing=self.job.recipe.label_smoothing,
        )
        return (each if self.by_class is None else each * self.by_class[batch.labels]).mean()


class Distillation(CrossEntropy):
    """Towards a teacher's softened answers (Hinton et al. 2015)."""

    @staticmethod
    def weight(job: TrainingJob) -> float:
        return TEACHER_SHARE if job.teacher or job.dataset.targets else 0

    def loss(self, batch: Batch, outputs: Outputs) -> Tensor:
        teacher, logits = self.job.teacher, outputs.logits.float() / TEMPERATURE
        with torch.no_grad():
            answers = teacher(batch.pixels) if teacher else batch.targets[:, : logits.shape[1]]
            wanted = (answers.float() / TEMPERATURE).softmax(dim=1)
        if self.by_class is not None and not teacher:
            wanted = wanted * self.by_class[wanted.argmax(dim=1), None]
        return TEMPERATURE**2 * functional.cross_entropy(logits, wanted)


class FeatureMatching(Objective):
    """A linear map of the pooled features learns to point as a frozen teacher's do."""

    def __init__(self, job: TrainingJob) -> None:
        super().__init__(job)
        assert job.dataset.targets
        linear = job.model.get_submodule(classifier_name(job.model))
        linear.register_forward_pre_hook(lambda _, inputs: setattr(self, "pooled", inputs[0]))
        self.pooled, self.classes = torch.zeros(0), len(job.dataset.classes)
        width, wanted = cast(nn.Linear, linear).in_features, job.dataset.targets.train.shape[1]
        self.modules["projection"] = nn.Sequential(
            nn.BatchNorm1d(width), nn.Linear(width, wanted - self.classes)
        )

    @staticmethod
    def weight(job: TrainingJob) -> float:
        return FEATURE_WEIGHT if job.dataset.targets else 0

    def loss(self, batch: Batch, outputs: Outputs) -> Tensor:
        found = self.modules["projection"](self.pooled[: len(batch.labels)]).float()
        return 1 - functional.cosine_similarity(found, batch.targets[:, self.classes :]).mean()


class AuxiliaryHead(CrossEntropy):
    """A second classifier, two thirds of the way up. It is never counted or exported."""

    def __init__(self, job: TrainingJob) -> None:
        super().__init__(job)
        assert isinstance(job.model.body, AuxiliaryNetwork)
        self.modules["auxiliary"] = nn.Sequential(
            *(nn.ReLU(), nn.AdaptiveAvgPool2d(2)),
            nn.Conv2d(job.model.body.intermediate_width, 128, 1, bias=False),
            *(nn.BatchNorm2d(128), nn.ReLU()),
            *(nn.Conv2d(128, 768, 2, bias=False), nn.BatchNorm2d(768), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(768, len(job.dataset.classes))),
        )

    @staticmethod
    def weight(job: TrainingJob) -> float:
        return job.recipe.auxiliary_weight if isinstance(job.model.body, AuxiliaryNetwork) else 0

    def loss(self, batch: Batch, outputs: Outputs) -> Tensor:
        logits = self.modules["auxiliary"](outputs.intermediate)[: len(batch.labels)]
        return super().loss(batch, outputs._replace(logits=logits))


class OutlierExposure(Objective):
    """Even probabilities for drawn images of no class (Hendrycks et al. 2019)."""

    @staticmethod
    def weight(job: TrainingJob) -> float:
        return OUTLIER_WEIGHT if job.augment.outliers else 0

    def added_images(self, batch: Batch) -> Tensor:
        return outliers_like(batch.pixels)

    def loss(self, batch: Batch, outputs: Outputs) -> Tensor:
        return -outputs.added_logits.float().log_softmax(dim=1).mean()


class UnknownExposure(OutlierExposure):
    """The same for the user's own photos of no class."""

    @staticmethod
    def weight(job: TrainingJob) -> float:
        return UNKNOWN_WEIGHT if job.dataset.unknown else 0

    def added_images(self, batch: Batch) -> Tensor:
        return varied_widely(batch.unknown)


OBJECTIVES: list[type[Objective]] = [
    CrossEntropy,
    Distillation,
    FeatureMatching,
    AuxiliaryHead,
    OutlierExposure,
    UnknownExposure,
]
"""The loss curve shows the first or, with a frozen teacher, the sum."""
