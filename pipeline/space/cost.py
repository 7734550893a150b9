"""What a network costs, in closed form, and the budget that it must fit."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import astuple, dataclass, fields, replace
from functools import lru_cache
from typing import Any

from pipeline.data.dataset import Shape
from pipeline.space.genotype import Genotype
from pipeline.space.layers import (
    Classify,
    Conv,
    FactorisedReduce,
    Join,
    Layer,
    Layers,
    Norm,
    Relu,
    macs,
    size_after,
)
from pipeline.space.layout import Plan, Slot, lay_out
from pipeline.space.spaces import Space

Block = tuple[Layers, int]
"""Layers that run in a row, and the side of the image that the first one reads."""


@dataclass(frozen=True)
class Cost:
    """`params` and `macs` are exact. The others are estimates, checked later on a real file."""

    params: int = 0
    macs: int = 0
    file_bytes: int = 0
    latency_ms: float = 0.0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            self.params + other.params,
            self.macs + other.macs,
            self.file_bytes + other.file_bytes,
            self.latency_ms + other.latency_ms,
        )


UNITS = {"params": "parameters", "macs": "MACs", "file_bytes": "bytes", "latency_ms": "ms"}


def amount(quantity: str, value: float) -> str:
    number = f"{value:.3g}" if quantity == "latency_ms" else f"{round(value):,}"
    return f"{number} {UNITS[quantity]}"


@dataclass(frozen=True)
class Budget:
    """Upper limits on the fields of `Cost`. All that are given hold at once."""

    params: int | None = None
    macs: int | None = None
    file_bytes: int | None = None
    latency_ms: float | None = None

    @property
    def limits(self) -> dict[str, float]:
        given = zip((field.name for field in fields(self)), astuple(self), strict=True)
        return {quantity: limit for quantity, limit in given if limit is not None}

    def changed(self, limits: Mapping[str, Any]) -> "Budget":
        return replace(self, **limits)

    def usage(self, cost: Cost) -> float:
        """The share used of the tightest limit: over 1 is over budget, and 0 if there is none."""
        shares = (getattr(cost, quantity) / limit for quantity, limit in self.limits.items())
        return max(shares, default=0.0)

    def __str__(self) -> str:
        return ", ".join(amount(*limit) for limit in self.limits.items()) or "none"


@dataclass(frozen=True)
class Prices:
    """Prices blocks, for files of one precision and, if `latency_ms` is given, for one device."""

    precision: str = "fp32"
    latency_ms: Callable[[Layers, int], float] | None = None

    def of(self, blocks: Iterable[Block]) -> Cost:
        return sum((_price(self, *block) for block in blocks), Cost())


@lru_cache(maxsize=100_000)
def _price(prices: Prices, layers: Layers, size: int) -> Cost:
    cost = Cost(latency_ms=prices.latency_ms(layers, size) if prices.latency_ms and layers else 0.0)
    for layer in layers:
        cost += Cost(layer.params, macs(layer, size), _file_bytes(layer, prices.precision))
        size = size_after((layer,), size)
    return cost


# In an ONNX file: the bytes for a weight, for a filter (its bias, and its scale in int8), and for
# the nodes and names of a layer with weights. BatchNorm is folded into the filters before it.
_BYTES = {"fp32": (4, 4, 80), "fp16": (2, 2, 80), "int8": (1, 9, 280)}
_BYTES_OF_A_NODE = 30


def _file_bytes(layer: Layer, precision: str) -> int:
    weight, each_filter, nodes = _BYTES[precision]
    match layer:
        case Conv():
            return weight * layer.params + each_filter * layer.outputs + nodes
        case FactorisedReduce():
            return weight * layer.params + 5 * each_filter * layer.outputs + 5 * nodes
        case Classify():
            return weight * layer.params + each_filter * layer.classes + 5 * nodes
        case Norm():
            return 0
    return _BYTES_OF_A_NODE


def skeleton_blocks(space: Space, plan: Plan, shape: Shape) -> list[Block]:
    """All of a network but the operations on its edges."""
    layout = lay_out(space, plan, shape)
    blocks = [(layout.stem, shape.image_size), (layout.head, layout.slots[-1].output_size)]
    for slot in layout.slots:
        blocks += [*slot.prepare, *((join, slot.output_size) for join in _joins(slot))]
    return blocks


def _joins(slot: Slot) -> list[Layers]:
    add = Join("add", slot.width)
    if slot.space.dense:
        return [*[(add,)] * slot.space.nodes, (Join("concat", slot.output_width),)]
    return [(*[add] * (kept - 1), Relu(slot.width)) for kept in slot.space.kept]


def network_blocks(genotype: Genotype, plan: Plan, shape: Shape) -> list[Block]:
    """The whole network. Its parameters are the paper's M."""
    edges = [
        slot.edge(*edge)
        for slot in lay_out(genotype.space, plan, shape).slots
        for edge in (genotype.reduce if slot.reduction else genotype.normal)
    ]
    return skeleton_blocks(genotype.space, plan, shape) + edges
