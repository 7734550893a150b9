"""A cell space says how its cells are wired, and which operations an edge may have."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from pipeline.layers import Block, Layers
from profiling.images import ImageSize

if TYPE_CHECKING:
    from torch import Tensor

Operation = Callable[[int, int, int], Layers]
"""An operation returns an edge's layers, given the input width, the output width and the stride."""

Edge = tuple[str, int]
"""An edge is an operation's name and the index of the state that it reads.

The states are the cell's inputs, followed by its nodes.
"""

NONE = "none"
REDUCTIONS = 2
MIN_CELLS = REDUCTIONS + 1
"""A network needs this many cells to include a normal cell."""


class State(NamedTuple):
    """A state is the feature map that the stem or a cell passes on."""

    width: int
    size: ImageSize


@dataclass(frozen=True, eq=False)
class CellSpace(ABC):
    name: str
    operations: Mapping[str, Operation]
    nodes: int
    typical_normal: tuple[Edge, ...]
    typical_reduce: tuple[Edge, ...]
    head_starts: tuple[tuple[float, tuple[Edge, ...], tuple[Edge, ...]], ...] = ()
    """Each entry is a lead, and the normal and reduction cells to which α first gives that lead."""

    inputs: ClassVar[int]
    """A cell reads this many of the cells before it."""
    stem_multiplier: ClassVar[int]
    fewest_cells: ClassVar[int]
    """Under a limit on MACs, latency or RAM, a network may have as few cells as this."""
    pools_in_stem: ClassVar[bool]

    @property
    @abstractmethod
    def columns(self) -> tuple[str, ...]:
        """Return the names of α's columns."""

    @property
    @abstractmethod
    def concat(self) -> tuple[int, ...]:
        """Return the indices of the states that are concatenated into a cell's output."""

    @abstractmethod
    def after_stem(self, width: int) -> Layers: ...

    @abstractmethod
    def prepare(
        self, older: State, newer: State, width: int, after_reduction: bool
    ) -> tuple[tuple[Block, ...], int]:
        """Return the block that prepares each input of a cell, and the inputs' width afterwards."""

    @abstractmethod
    def joins(self, width: int) -> list[Layers]:
        """Return the layers that `finish_node` and `finish_cell` compute, for the cost model."""

    @abstractmethod
    def finish_node(self, terms: "list[Tensor]") -> "Tensor": ...

    @abstractmethod
    def finish_cell(self, states: "list[Tensor]") -> "Tensor": ...

    @cached_property
    def convolutions(self) -> tuple[str, ...]:
        """Return the operations that β covers, which are those with weights even at stride 1."""
        return tuple(
            name
            for name, operation in self.operations.items()
            if any(layer.params for layer in operation(8, 8, 1))
        )

    @cached_property
    def edges(self) -> tuple[tuple[int, int], ...]:
        """Return the rows of α, as (node, source state)."""
        return tuple((n, source) for n in range(self.nodes) for source in range(self.inputs + n))

    @cached_property
    def edges_per_node(self) -> tuple[int, ...]:
        """Return how many edges each node keeps."""
        return tuple(min(2, self.inputs + node) for node in range(self.nodes))

    @cached_property
    def node_rows(self) -> tuple[slice, ...]:
        """Return the rows of α that belong to each node."""
        starts = [self.edges.index((node, 0)) for node in range(self.nodes)]
        return tuple(slice(row, row + self.inputs + n) for n, row in enumerate(starts))
