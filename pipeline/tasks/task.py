"""What the search, the training and the export ask of a task, without knowing which one it is."""

from typing import TYPE_CHECKING, Any, Protocol

from numpy.typing import NDArray

from pipeline.data.dataset import Dataset, Shape
from pipeline.layers import Layers
from profiling.runtimes.runner import Floats

if TYPE_CHECKING:
    from torch import Tensor

Labels = NDArray[Any]
"""The labels of some images, in the task's own form."""


class Task(Protocol):
    def head(self, features: int, channels: int, shape: Shape) -> Layers:
        """The layers that end every network. They read a map of `features` channels, and first
        widen it to `channels` unless that is 0.
        """

    def label_weights(self, dataset: Dataset) -> Floats:
        """The weights for `loss` that make each class count equally."""

    def loss(
        self, outputs: "Tensor", labels: "Tensor", weights: "Tensor | None", smoothing: float = 0.0
    ) -> "Tensor":
        """The mean loss of a batch. It runs inside a CUDA graph, so it never waits for the GPU."""

    def decode(self, outputs: Floats) -> Labels:
        """The model's answers, in the same form as the labels."""

    def score(self, outputs: Floats, labels: Labels, by_class: bool = False) -> float:
        """How good the answers are, from 0 to 1. With `by_class`, each class counts equally."""

    def details(self, outputs: Floats, labels: Labels) -> dict[str, Any]:
        """More figures on the test split, for metrics.json and the report."""
