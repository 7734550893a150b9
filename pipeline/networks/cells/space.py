"""What the spaces of cells share. Each says how its cells are wired, and what an edge may do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from pipeline.networks.layers import Block, Layers
from profiling.images import ImageSize

if TYPE_CHECKING:
    from torch import Tensor

Operation = Callable[[int, int, int], Layers]
"""The layers on an edge, from its input width, output width and stride."""

Edge = tuple[str, int]
"""An operation's name, and the state that it reads: the cell's inputs, then its nodes."""

NONE = "none"
REDUCTIONS = 2
MIN_CELLS = REDUCTIONS + 1
"""The fewest that include a normal cell."""


class State(NamedTuple):
    """What the stem or a cell passes on."""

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
    """How far ahead α puts a normal and a reduction cell when a search starts."""

    inputs: ClassVar[int]
    """How many of the cells before it a cell reads."""
    stem_multiplier: ClassVar[int]
    fewest_cells: ClassVar[int]
    """Where time or memory is short."""
    pools_in_stem: ClassVar[bool]

    @property
    @abstractmethod
    def columns(self) -> tuple[str, ...]:
        """The columns of α."""

    @property
    @abstractmethod
    def concat(self) -> tuple[int, ...]:
        """The states that make a cell's output."""

    @abstractmethod
    def after_stem(self, width: int) -> Layers: ...

    @abstractmethod
    def prepare(
        self, older: State, newer: State, width: int, after_reduction: bool
    ) -> tuple[tuple[Block, ...], int]:
        """What each input of a cell of `width` goes through, and the width that it then has."""

    @abstractmethod
    def joins(self, width: int) -> list[Layers]:
        """The layers of `finish_node` and `finish_cell`, for pricing."""

    @abstractmethod
    def finish_node(self, terms: "list[Tensor]") -> "Tensor": ...

    @abstractmethod
    def finish_cell(self, states: "list[Tensor]") -> "Tensor": ...

    @cached_property
    def convolutions(self) -> tuple[str, ...]:
        """The operations that β covers: those with weights even at stride 1."""
        return tuple(
            name
            for name, operation in self.operations.items()
            if any(layer.params for layer in operation(8, 8, 1))
        )

    @cached_property
    def edges(self) -> tuple[tuple[int, int], ...]:
        """The rows of α, as (node, source state)."""
        return tuple((n, source) for n in range(self.nodes) for source in range(self.inputs + n))

    @cached_property
    def edges_per_node(self) -> tuple[int, ...]:
        """How many edges each node keeps."""
        return tuple(min(2, self.inputs + node) for node in range(self.nodes))

    @cached_property
    def node_rows(self) -> tuple[slice, ...]:
        """Each node's rows of α."""
        starts = [self.edges.index((node, 0)) for node in range(self.nodes)]
        return tuple(slice(row, row + self.inputs + n) for n, row in enumerate(starts))
