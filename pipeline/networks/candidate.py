"""A candidate is a network that could be built, described as plain data."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pipeline.data.dataset import Shape
from pipeline.layers import Block

if TYPE_CHECKING:
    from torch import nn

Stored = dict[str, Any]
"""This type is the content of a network.json."""


@dataclass(frozen=True)
class Arc:
    source: int
    operation: str
    has_weights: bool


@dataclass(frozen=True)
class Wiring:
    """This drawing shows a cell.

    Each node is the sum of some arcs from the inputs or earlier nodes.
    """

    title: str
    inputs: Sequence[str]
    nodes: Sequence[Sequence[Arc]]
    output: str


@dataclass(frozen=True)
class Bars:
    """This drawing has a bar for each name, which shows how much is `kept` of the `whole`."""

    title: str
    names: Sequence[str]
    kept: Sequence[int]
    whole: Sequence[int]


Drawing = Wiring | Bars
Statistics = tuple[tuple[float, ...], tuple[float, ...]]
"""Statistics are the mean and the standard deviation of each channel of the pixels."""


@dataclass(frozen=True)
class Origin:
    """An origin identifies the pretrained network that a candidate's weights come from."""

    name: str
    licence: str


class Candidate(ABC):
    """Every candidate is a frozen dataclass, so it can be compared and costed without PyTorch."""

    @abstractmethod
    def blocks(self, shape: Shape) -> Iterable[Block]:
        """Return all of the network's layers, grouped into blocks."""

    @abstractmethod
    def build(self, shape: Shape) -> "nn.Module":
        """Build a module from normalised images to logits. Only this method may import PyTorch."""

    @abstractmethod
    def to_json(self) -> Stored:
        """Return the data from which the family's `read` recreates this candidate."""

    @property
    def origin(self) -> Origin | None:
        """Return the pretrained network that the weights start from, or None if from scratch."""
        return None

    def statistics(self, channels: int) -> Statistics | None:
        """Return the statistics that normalise the input, or None to use the training set's."""
        return None

    def trimmed(self) -> Sequence["Candidate"]:
        """Return variants with fewer and fewer channels in the last layer before the classifier."""
        return ()

    def in_detail(self) -> str:
        """Describe the network in more detail than `str` does, for `pipeline plan`."""
        return str(self)

    def drawings(self) -> Sequence[Drawing]:
        """Return the drawings that the report shows if this is the searched model."""
        return ()
