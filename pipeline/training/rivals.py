"""A ResNet and a ShuffleNetV2 for small images, scaled to the searched model's budget.

Both have a 3x3 stem and three stages, of which the last two halve the image.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Literal

from pipeline.data.dataset import Shape
from pipeline.space.cost import Block, Budget, Prices
from pipeline.space.layers import (
    Classify,
    Join,
    Layers,
    Norm,
    Relu,
    conv_norm,
    depthwise,
    size_after,
    stem,
)

Family = Literal["resnet", "shufflenet"]
Unit = tuple[Layers, Layers, Layers]
"""A side branch (empty where the input passes as it is), the main branch, and how they join."""
_USEFUL = {"resnet": 16, "shufflenet": 32}
"""The first stage's width at which each convolution has 16 channels."""


def _residual(inputs: int, width: int, stride: int) -> Unit:
    main = *conv_norm(inputs, width, 3, stride), Relu(width), *conv_norm(width, width, 3)
    side = conv_norm(inputs, width, 1, stride) if stride > 1 or inputs != width else ()
    return side, main, (Join("add", width), Relu(width))


def _shuffle(inputs: int, width: int, stride: int) -> Unit:
    half = width // 2

    def spatial(channels: int) -> Layers:
        return (
            depthwise(channels, 3, stride),
            Norm(channels),
            *conv_norm(channels, half),
            Relu(half),
        )

    side = spatial(inputs) if stride > 1 or inputs != width else ()
    main = *conv_norm(inputs if side else half, half), Relu(half), *spatial(half)
    return side, main, (Join("shuffle", width),)


@dataclass(frozen=True)
class Rival:
    family: Family
    depths: tuple[int, ...]
    widths: tuple[int, ...]
    stem_stride: int

    def stem(self, shape: Shape) -> Layers:
        return *stem(shape.channels, self.widths[0], self.stem_stride), Relu(self.widths[0])

    def units(self) -> Iterator[Unit]:
        unit = _residual if self.family == "resnet" else _shuffle
        inputs = self.widths[0]
        for stage, (depth, width) in enumerate(zip(self.depths, self.widths, strict=True)):
            for index in range(depth):
                yield unit(inputs, width, 2 if stage and not index else 1)
                inputs = width

    def head(self, shape: Shape) -> Layers:
        width = self.widths[-1]
        if self.family == "resnet":
            return (Classify(width, shape.classes),)
        wide = 2 * width
        return *conv_norm(width, wide), Relu(wide), Classify(wide, shape.classes)

    def blocks(self, shape: Shape) -> Iterator[Block]:
        yield self.stem(shape), shape.image_size
        size = size_after(self.stem(shape), shape.image_size)
        for side, main, join in self.units():
            yield from ((side, size), (main, size))
            size = size_after(main, size)
            yield join, size
        yield self.head(shape), size


def scale_to(
    family: Family, budget: Budget, prices: Prices, shape: Shape, strides: list[int], full: float
) -> Rival | None:
    """The best-shaped rival that uses `full` of the budget or more, or else the fullest.

    Like the searched model, it takes the first of `strides` that leaves it a useful width, and
    does not give that width up to fill the budget.
    """
    usages: dict[Rival, float] = {}
    for stride in strides:
        usages = dict(_within(family, budget, prices, shape, stride))
        if useful := {r: usage for r, usage in usages.items() if r.widths[0] >= _USEFUL[family]}:
            usages = useful
            break
    filling = [rival for rival, usage in usages.items() if usage >= full]
    if filling:
        return min(filling, key=lambda rival: _misshape(rival) - usages[rival])
    return max(usages, key=lambda rival: usages[rival], default=None)


def _within(
    family: Family, budget: Budget, prices: Prices, shape: Shape, stride: int
) -> Iterator[tuple[Rival, float]]:
    # A ShuffleNet unit computes on half of its width.
    step = 8 if family == "resnet" else 16
    for depth, (first, second), growth in product(
        range(1, 7), product((0, 1), repeat=2), (3, 4, 5, 6)
    ):
        for width in range(step, 512, step):
            widths = width, 2 * width, growth * width
            rival = Rival(family, (depth + first, depth + second, depth), widths, stride)
            usage = budget.usage(prices.of(rival.blocks(shape)))
            if usage > 1:
                break
            yield rival, usage


def _is_aligned(rival: Rival) -> bool:
    return rival.widths[0] % _USEFUL[rival.family] == 0


def _misshape(rival: Rival) -> float:
    """Both families double in width at each stage, and gain depth with width."""
    proportion = rival.widths[0] / (sum(rival.depths) / 3) / 16
    growth = rival.widths[2] / rival.widths[1] / 2
    return abs(math.log(proportion)) + abs(math.log(growth)) + (not _is_aligned(rival))
