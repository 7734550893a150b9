"""What Algorithm 1 can be run on. Only `supernet` may import PyTorch, since `plan` needs none."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from pipeline.budget import Cost
from pipeline.data.dataset import Dataset, Shape
from pipeline.networks.candidate import Candidate, Stored
from pipeline.networks.family import DesignSpec, Family
from pipeline.search.macro import MacroArchitecture
from profiling.errors import InputError
from profiling.images import ImageSize

if TYPE_CHECKING:
    import torch

    from pipeline.search.supernet import Supernet

Scores = NDArray[np.float64]
"""What a search learns: a log-probability for each operation on each edge."""
Meter = Callable[[Candidate, Shape], Cost]
"""A network's cost on a real file."""


class SearchSpace(ABC):
    """With a search's scores, or with a genotype, it becomes a family.

    Its candidates are stored under the keys `genotype`, for what the search chose, and `plan`.
    """

    @property
    def source_files(self) -> Sequence[str]:
        """What `save_source` writes."""
        return ()

    @abstractmethod
    def read(self, stored: Stored) -> Candidate: ...

    @abstractmethod
    def smallest(self, spec: DesignSpec) -> Candidate: ...

    @abstractmethod
    def expected(self, spec: DesignSpec) -> Candidate:
        """What stands in for the search's result before there is one."""

    @abstractmethod
    def scores_shape(self, spec: DesignSpec) -> tuple[int, ...]: ...

    @abstractmethod
    def supernet(
        self, spec: DesignSpec, dataset: Dataset, device: "torch.device"
    ) -> "Supernet": ...

    @abstractmethod
    def decoded(self, scores: Scores, spec: DesignSpec) -> Family[Any]:
        """The networks that `scores` favour, from a search in `spec`."""

    def macros(
        self, spec: DesignSpec, photos: ImageSize, meter: Meter | None = None
    ) -> Iterable[MacroArchitecture]:
        """Those to try beside the run's own, the most promising first."""
        return ()

    def within(self, macro: MacroArchitecture | None) -> "SearchSpace":
        return self

    def largest_input(self, photos: ImageSize) -> ImageSize:
        """No outline's is larger."""
        return photos

    def other_shapes(
        self, known: Sequence[Candidate], scores: Scores, spec: DesignSpec
    ) -> Iterable[Candidate]:
        """Finalists beside the `known` ones, the most promising first."""
        return ()

    def given(self, genotype: Stored) -> Family[Any]:
        raise InputError("--genotype works only in a space of cells.")

    def whole(self) -> Candidate:
        """The network that its candidates are subnets of."""
        raise InputError("The baseline `source` is the whole of a --pretrained network: give one.")

    def input_size(
        self, spec: Callable[[], DesignSpec], photos: Callable[[], ImageSize], meter: Meter | None
    ) -> ImageSize | None:
        """The size that it wants of photos of this size. None takes the data's own default."""
        return None

    def warning_about(self, found: Candidate, spec: DesignSpec) -> str | None:
        """What the user should hear about `found` before it is trained."""
        return None

    def fetch(self) -> None:  # noqa: B027
        """Get what it needs from outside, or refuse, before a run is made."""

    def save_source(self, folder: Path) -> None:  # noqa: B027
        """Put that in the run."""

    def inherit_weights(  # noqa: B027
        self, candidate: Candidate, body: "torch.nn.Module", dataset: Dataset
    ) -> None:
        """Give a candidate's module the weights that it inherits."""
