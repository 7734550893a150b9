"""In the paper's space, a cell reads the two previous cells and concatenates its nodes."""

from functools import partial
from typing import TYPE_CHECKING, Literal

from pipeline.layers import (
    Block,
    FactorisedReduce,
    Join,
    Layers,
    Norm,
    Pool,
    Relu,
    conv_norm,
    depthwise,
)
from pipeline.networks.cells.space import MIN_CELLS, NONE, CellSpace, State

if TYPE_CHECKING:
    from torch import Tensor


class DartsSpace(CellSpace):
    inputs = 2
    stem_multiplier = 3
    fewest_cells = MIN_CELLS
    pools_in_stem = False

    @property
    def columns(self) -> tuple[str, ...]:
        return *self.operations, NONE

    @property
    def concat(self) -> tuple[int, ...]:
        return tuple(range(self.inputs, self.inputs + self.nodes))

    def after_stem(self, width: int) -> Layers:
        return ()

    def prepare(
        self, older: State, newer: State, width: int, after_reduction: bool
    ) -> tuple[tuple[Block, ...], int]:
        first = _factorised_reduce if after_reduction else _pointwise
        layers = first(older.width, width), _pointwise(newer.width, width)
        return ((layers[0], older.size), (layers[1], newer.size)), width

    def joins(self, width: int) -> list[Layers]:
        return [*[(Join("add", width),)] * self.nodes, (Join("concat", self.nodes * width),)]

    def finish_node(self, terms: "list[Tensor]") -> "Tensor":
        return sum(terms[1:], terms[0])

    def finish_cell(self, states: "list[Tensor]") -> "Tensor":
        import torch

        return torch.cat(states[self.inputs :], dim=1)


def _pointwise(inputs: int, outputs: int) -> Layers:
    return Relu(inputs), *conv_norm(inputs, outputs)


def _pool(kind: Literal["max", "average"], inputs: int, outputs: int, stride: int) -> Layers:
    return (Pool(kind, inputs, stride),)


def _factorised_reduce(inputs: int, outputs: int) -> Layers:
    return Relu(inputs), FactorisedReduce(inputs, outputs), Norm(outputs)


def _skip(inputs: int, outputs: int, stride: int) -> Layers:
    return () if stride == 1 else _factorised_reduce(inputs, outputs)


def _dilated(kernel: int, inputs: int, outputs: int, stride: int, dilation: int = 2) -> Layers:
    return Relu(inputs), depthwise(inputs, kernel, stride, dilation), *conv_norm(inputs, outputs)


def _separable(kernel: int, inputs: int, outputs: int, stride: int) -> Layers:
    return *_dilated(kernel, inputs, inputs, stride, 1), *_dilated(kernel, inputs, outputs, 1, 1)


_LIGHT_NODE, _POOL = (("dil_conv_3x3", 0), ("skip_connect", 1)), ("max_pool_3x3", 1)
DARTS = DartsSpace(
    name="darts",
    operations={
        "max_pool_3x3": partial(_pool, "max"),
        "avg_pool_3x3": partial(_pool, "average"),
        "skip_connect": _skip,
        "sep_conv_3x3": partial(_separable, 3),
        "sep_conv_5x5": partial(_separable, 5),
        "dil_conv_3x3": partial(_dilated, 3),
        "dil_conv_5x5": partial(_dilated, 5),
    },
    nodes=4,
    typical_normal=2 * (("sep_conv_3x3", 0), ("sep_conv_3x3", 1), *_LIGHT_NODE),
    typical_reduce=2 * (("sep_conv_3x3", 0), _POOL, ("dil_conv_3x3", 0), _POOL),
)
