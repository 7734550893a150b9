"""The search spaces: each is a table of operations and a few facts about its cells."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal

from pipeline.space.layers import (
    FactorisedReduce,
    Layers,
    Norm,
    Pool,
    Relu,
    conv_norm,
    conv_pool,
    depthwise,
)

Operation = Callable[[int, int, int], Layers]
"""The layers on an edge, from its input width, output width and stride."""

Edge = tuple[str, int]
"""An operation's name, and the state that it reads: the cell's inputs, then its nodes."""

NONE = "none"


@dataclass(frozen=True, eq=False)
class Space:
    """How cells are wired, and what an edge may compute.

    A `dense` cell is the paper's: it reads the two cells before it through 1x1 convolutions, and
    joins all its nodes along channels. Any other reads the cell before it directly, follows each
    node with a ReLU, and passes its last node on.
    """

    name: str
    operations: Mapping[str, Operation]
    dense: bool
    nodes: int
    stem_multiplier: int
    typical_normal: tuple[Edge, ...]
    typical_reduce: tuple[Edge, ...]
    head_starts: tuple[tuple[float, tuple[Edge, ...], tuple[Edge, ...]], ...] = ()
    """How far ahead α puts a normal and a reduction cell when a search starts."""

    @property
    def inputs(self) -> int:
        return 2 if self.dense else 1

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The columns of α. Only a dense cell drops edges, so only it has `none`."""
        return (*self.operations, NONE) if self.dense else tuple(self.operations)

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
    def kept(self) -> tuple[int, ...]:
        """How many edges each node keeps."""
        return tuple(min(2, self.inputs + node) for node in range(self.nodes))

    @cached_property
    def node_rows(self) -> tuple[slice, ...]:
        """Each node's rows of α."""
        starts = [self.edges.index((node, 0)) for node in range(self.nodes)]
        return tuple(slice(row, row + self.inputs + n) for n, row in enumerate(starts))

    @property
    def concat(self) -> tuple[int, ...]:
        """The states that make a cell's output."""
        nodes = tuple(range(self.inputs, self.inputs + self.nodes))
        return nodes if self.dense else nodes[-1:]


def _pool(kind: Literal["max", "average"], inputs: int, outputs: int, stride: int) -> Layers:
    return (Pool(kind, inputs, stride),)


def factorised_reduce(inputs: int, outputs: int) -> Layers:
    return Relu(inputs), FactorisedReduce(inputs, outputs), Norm(outputs)


def _darts_skip(inputs: int, outputs: int, stride: int) -> Layers:
    return () if stride == 1 else factorised_reduce(inputs, outputs)


def _dilated(kernel: int, inputs: int, outputs: int, stride: int, dilation: int = 2) -> Layers:
    return Relu(inputs), depthwise(inputs, kernel, stride, dilation), *conv_norm(inputs, outputs)


def _separable(kernel: int, inputs: int, outputs: int, stride: int) -> Layers:
    return *_dilated(kernel, inputs, inputs, stride, 1), *_dilated(kernel, inputs, outputs, 1, 1)


DARTS = Space(
    name="darts",
    operations={
        "max_pool_3x3": partial(_pool, "max"),
        "avg_pool_3x3": partial(_pool, "average"),
        "skip_connect": _darts_skip,
        "sep_conv_3x3": partial(_separable, 3),
        "sep_conv_5x5": partial(_separable, 5),
        "dil_conv_3x3": partial(_dilated, 3),
        "dil_conv_5x5": partial(_dilated, 5),
    },
    dense=True,
    nodes=4,
    stem_multiplier=3,
    typical_normal=(
        ("sep_conv_3x3", 0),
        ("sep_conv_3x3", 1),
        ("dil_conv_3x3", 0),
        ("skip_connect", 1),
    )
    * 2,
    typical_reduce=(
        ("sep_conv_3x3", 0),
        ("max_pool_3x3", 1),
        ("dil_conv_3x3", 0),
        ("max_pool_3x3", 1),
    )
    * 2,
)


def _shortcut(inputs: int, outputs: int, stride: int) -> Layers:
    return () if stride == 1 else conv_norm(inputs, outputs, 1, stride)


def _pooled_shortcut(inputs: int, outputs: int, stride: int) -> Layers:
    if stride == 1:
        return (Pool("max", inputs, 1),)
    return Pool("max", inputs, stride, 2), *conv_norm(inputs, outputs)


def _plain(inputs: int, outputs: int, stride: int) -> Layers:
    return conv_norm(inputs, outputs, 3, stride)


def _inverted(inputs: int, outputs: int, stride: int) -> Layers:
    wide = 2 * inputs
    expand = *conv_norm(inputs, wide), Relu(wide)
    return *expand, depthwise(wide, 3, stride), Norm(wide), Relu(wide), *conv_norm(wide, outputs)


def _light(inputs: int, outputs: int, stride: int) -> Layers:
    return depthwise(inputs, 3, stride), *conv_norm(inputs, outputs)


_PLAIN_BLOCK = ("conv_3x3", 0), ("skip_connect", 0), ("conv_3x3", 1)
_POOLING_BLOCK = ("conv_pool_3x3", 0), ("max_pool", 0), ("conv_3x3", 1)

EDGE = Space(
    name="edge",
    operations={
        "skip_connect": _shortcut,
        "max_pool": _pooled_shortcut,
        "conv_3x3": _plain,
        "conv_pool_3x3": conv_pool,
        "inverted_3x3": _inverted,
        "depthwise_3x3": _light,
    },
    dense=False,
    nodes=2,
    stem_multiplier=1,
    typical_normal=_PLAIN_BLOCK,
    typical_reduce=_POOLING_BLOCK,
    # The plain ResNet is second, so that a budget too tight for pooling falls back on it.
    head_starts=((0.4, _PLAIN_BLOCK, _PLAIN_BLOCK), (0.5, _PLAIN_BLOCK, _POOLING_BLOCK)),
)

SPACES = {space.name: space for space in (DARTS, EDGE)}
