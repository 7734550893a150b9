"""The terms of a network's loss. To add a term, write a class here and list it in OBJECTIVES.

The methods run inside a CUDA graph. So they must keep to fixed shapes, never wait for the device,
and keep no tensor with an autograd graph after the step.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from pipeline.config.schema import AugmentSettings, TrainRecipe
from pipeline.data.augment.outliers import outliers_like, varied_widely
from pipeline.data.dataset import Dataset
from pipeline.networks.model import AuxiliaryNetwork, Model, classifier_name
from pipeline.tasks import task_of
from pipeline.tasks.classify import balanced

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


class Batch(NamedTuple):
    pixels: Tensor
    """The augmented images, with values from 0 to 1."""
    labels: Tensor
    """An image without a label has NO_LABEL here."""
    targets: Tensor
    """The teacher's logits and then its features for each image, as in `Targets`."""
    unknown: Tensor
    """The pixels of some photos that belong to no class."""


class Outputs(NamedTuple):
    logits: Tensor
    """The logits of the batch's own images."""
    added_logits: Tensor
    """The logits of the images that this objective added."""
    intermediate: Tensor | None
    """A middle layer's features, for the batch's images and then for all the added images."""


class Objective(ABC):
    def __init__(self, job: TrainingJob) -> None:
        self.job = job
        self.modules: dict[str, nn.Module] = {}
        """Modules that train along with the model. Checkpoints hold them under these names."""

    @staticmethod
    @abstractmethod
    def weight(job: TrainingJob) -> float:
        """Return this term's weight in the total loss. A term of weight 0 is never built."""

    def added_images(self, batch: Batch) -> Tensor:
        """Return extra images, which go through the network together with the batch."""
        return batch.pixels[:0]

    @abstractmethod
    def loss(self, batch: Batch, outputs: Outputs) -> Tensor: ...


def class_weights(dataset: Dataset, device: torch.device) -> Tensor:
    """Return weights that make each class count equally in the loss."""
    return torch.tensor(task_of(dataset.shape).label_weights(dataset), device=device)


class Supervised(Objective):
    """The task's own loss on the labels."""

    def __init__(self, job: TrainingJob) -> None:
        super().__init__(job)
        self.by_class = class_weights(job.dataset, job.device) if job.recipe.class_weights else None

    @staticmethod
    def weight(job: TrainingJob) -> float:
        return 1 - TEACHER_SHARE * job.dataset.teacher_weight

    def loss(self, batch: Batch, outputs: Outputs) -> Tensor:
        task, smoothing = task_of(self.job.dataset.shape), self.job.recipe.label_smoothing
        return task.loss(outputs.logits, batch.labels, self.by_class, smoothing)


class Distillation(Supervised):
    """Trains the model towards a teacher's softened answers (Hinton et al. 2015)."""

    @staticmethod
    def weight(job: TrainingJob) -> float:
        return TEACHER_SHARE * job.dataset.teacher_weight

    def loss(self, batch: Batch, outputs: Outputs) -> Tensor:
        logits = outputs.logits.float()
        wanted = (batch.targets[:, : logits.shape[1]].float() / TEMPERATURE).softmax(dim=1)
        if self.by_class is not None:
            logits, weights = balanced(logits, self.by_class)
            wanted = wanted * weights[wanted.argmax(dim=1), None]
        return TEMPERATURE**2 * functional.cross_entropy(logits / TEMPERATURE, wanted)


class FeatureMatching(Objective):
    """Trains a linear map of the pooled features to point the same way as a teacher's features."""

    def __init__(self, job: TrainingJob) -> None:
        super().__init__(job)
        assert job.dataset.targets
        linear = job.model.get_submodule(classifier_name(job.model))
        linear.register_forward_pre_hook(self._keep_pooled)
        self.pooled: list[Tensor] = []
        self.classes = len(job.dataset.classes)
        width, wanted = cast(nn.Linear, linear).in_features, job.dataset.targets.train.shape[1]
        self.modules["projection"] = nn.Sequential(
            nn.BatchNorm1d(width), nn.Linear(width, wanted - self.classes)
        )

    @staticmethod
    def weight(job: TrainingJob) -> float:
        return FEATURE_WEIGHT * job.dataset.teacher_weight

    def loss(self, batch: Batch, outputs: Outputs) -> Tensor:
        # Features that outlived the step would keep its autograd graph alive, and the next step
        # could then not be captured as a CUDA graph.
        found = self.modules["projection"](self.pooled.pop()[: len(batch.labels)]).float()
        return 1 - functional.cosine_similarity(found, batch.targets[:, self.classes :]).mean()

    def _keep_pooled(self, _: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        """Validation also runs the classifier, but without gradients, and leaves nothing here."""
        self.pooled = [inputs[0]] if torch.is_grad_enabled() else []


class AuxiliaryHead(Supervised):
    """Trains a second classifier two thirds of the way up, which is never counted or exported."""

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
    """Trains towards equal probabilities on generated images (Hendrycks et al. 2019)."""

    @staticmethod
    def weight(job: TrainingJob) -> float:
        return OUTLIER_WEIGHT if job.augment.outliers else 0

    def added_images(self, batch: Batch) -> Tensor:
        return outliers_like(batch.pixels)

    def loss(self, batch: Batch, outputs: Outputs) -> Tensor:
        return -outputs.added_logits.float().log_softmax(dim=1).mean()


class UnknownExposure(OutlierExposure):
    """Trains towards equal probabilities on the user's photos that belong to no class."""

    @staticmethod
    def weight(job: TrainingJob) -> float:
        return UNKNOWN_WEIGHT if job.dataset.unknown else 0

    def added_images(self, batch: Batch) -> Tensor:
        return varied_widely(batch.unknown)


OBJECTIVES: list[type[Objective]] = [
    Supervised,
    Distillation,
    FeatureMatching,
    AuxiliaryHead,
    OutlierExposure,
    UnknownExposure,
]
"""The loss curve shows the first term or, if the run has a teacher, the sum of all the terms."""
