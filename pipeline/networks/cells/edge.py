"""In this space for fast inference, a cell reads the previous cell and outputs its last node."""

from typing import TYPE_CHECKING

from pipeline.layers import (
    Block,
    Join,
    Layers,
    Norm,
    Pool,
    Relu,
    conv_norm,
    conv_pool,
    depthwise,
)
from pipeline.networks.cells.space import REDUCTIONS, CellSpace, State

if TYPE_CHECKING:
    from torch import Tensor


class EdgeSpace(CellSpace):
    inputs = 1
    stem_multiplier = 1
    fewest_cells = REDUCTIONS
    pools_in_stem = True

    @property
    def columns(self) -> tuple[str, ...]:
        """Return the operations. Every edge is kept, so `none` is not among them."""
        return tuple(self.operations)

    @property
    def concat(self) -> tuple[int, ...]:
        return (self.inputs + self.nodes - 1,)

    def after_stem(self, width: int) -> Layers:
        return (Relu(width),)

    def prepare(
        self, older: State, newer: State, width: int, after_reduction: bool
    ) -> tuple[tuple[Block, ...], int]:
        return (((), newer.size),), newer.width

    def joins(self, width: int) -> list[Layers]:
        return [(*[Join("add", width)] * (kept - 1), Relu(width)) for kept in self.edges_per_node]

    def finish_node(self, terms: "list[Tensor]") -> "Tensor":
        return sum(terms[1:], terms[0]).relu()

    def finish_cell(self, states: "list[Tensor]") -> "Tensor":
        return states[-1]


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

EDGE = EdgeSpace(
    name="edge",
    operations={
        "skip_connect": _shortcut,
        "max_pool": _pooled_shortcut,
        "conv_3x3": _plain,
        "conv_pool_3x3": conv_pool,
        "inverted_3x3": _inverted,
        "depthwise_3x3": _light,
    },
    nodes=2,
    typical_normal=_PLAIN_BLOCK,
    typical_reduce=_POOLING_BLOCK,
    # The strided ResNet block ranks second, so a budget too tight for pooling falls back on it.
    head_starts=((0.4, _PLAIN_BLOCK, _PLAIN_BLOCK), (0.5, _PLAIN_BLOCK, _POOLING_BLOCK)),
)
