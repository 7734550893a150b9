"""A network's skeleton: its stem, its head, and the widths and sizes that each cell sees."""

from dataclasses import dataclass
from functools import lru_cache

from pipeline.data.dataset import Shape
from pipeline.space.layers import Classify, Layers, Relu, conv_norm, size_after, stem
from pipeline.space.spaces import Space, factorised_reduce

REDUCTIONS = 2
MIN_CELLS = REDUCTIONS + 1
"""The fewest that include a normal cell."""


@dataclass(frozen=True)
class Plan:
    """Depth and width. `head_channels` is the width of a last 1x1 convolution, or 0 for none."""

    cells: int
    channels: int
    stem_stride: int = 1
    head_channels: int = 0
    pooled_stem: bool = False


@dataclass(frozen=True)
class Slot:
    """The place of one cell. `size` and `input_width` are its inputs', once prepared."""

    space: Space
    reduction: bool
    prepare: tuple[tuple[Layers, int], ...]
    """For each input: the layers that bring it to the cell's width, and the size they read."""
    input_width: int
    width: int
    size: int

    @property
    def output_size(self) -> int:
        return -(-self.size // 2) if self.reduction else self.size

    @property
    def output_width(self) -> int:
        return self.width * len(self.space.concat)

    def stride(self, source: int) -> int:
        return 2 if self.reduction and source < self.space.inputs else 1

    def edge(self, operation: str, source: int) -> tuple[Layers, int]:
        """The layers of an operation on state `source`, and the size that they read."""
        layers = self.space.operations[operation]
        if source < self.space.inputs:
            return layers(self.input_width, self.width, self.stride(source)), self.size
        return layers(self.width, self.width, 1), self.output_size


@dataclass(frozen=True)
class Layout:
    stem: Layers
    slots: tuple[Slot, ...]
    head: Layers


@lru_cache(maxsize=256)
def lay_out(space: Space, plan: Plan, shape: Shape) -> Layout:
    stem_width = space.stem_multiplier * plan.channels
    first = stem(shape.channels, stem_width, plan.stem_stride, plan.pooled_stem)
    if not space.dense:
        first = *first, Relu(stem_width)

    # The width and size of the last two outputs.
    older = newer = stem_width, size_after(first, shape.image_size)
    slots: list[Slot] = []
    width = plan.channels
    for index in range(plan.cells):
        reduction = index in (plan.cells // 3, 2 * plan.cells // 3)
        width *= 2 if reduction else 1
        if space.dense:
            after_reduction = bool(slots) and slots[-1].reduction
            prepare = _prepare(*older, width, after_reduction), _prepare(*newer, width, False)
            slot = Slot(space, reduction, prepare, width, width, newer[1])
        else:
            slot = Slot(space, reduction, (((), newer[1]),), newer[0], width, newer[1])
        slots.append(slot)
        older, newer = newer, (slot.output_width, slot.output_size)

    features = newer[0]
    head: Layers = ()
    if plan.head_channels:
        head = *conv_norm(features, plan.head_channels), Relu(plan.head_channels)
    classify = Classify(plan.head_channels or features, shape.classes)
    return Layout(first, tuple(slots), (*head, classify))


def _prepare(inputs: int, size: int, width: int, halve: bool) -> tuple[Layers, int]:
    if halve:
        return factorised_reduce(inputs, width), size
    return (Relu(inputs), *conv_norm(inputs, width)), size
