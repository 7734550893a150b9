"""A matched rival has a 3x3 stem and three stages, of which the last two halve the resolution."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from itertools import product
from typing import TYPE_CHECKING, ClassVar

from pipeline.data.dataset import Shape
from pipeline.layers import Block, Layers, Relu, stem
from pipeline.networks.candidate import Candidate, Stored
from pipeline.networks.family import Baseline, DesignSpec
from pipeline.networks.units import Unit, chained

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class Rival(Candidate):
    depths: tuple[int, ...]
    widths: tuple[int, ...]
    stem_stride: int
    pooled_stem: bool = False
    pooled_stages: bool = False
    """Whether a stage halves the resolution by a max pool instead of a stride, as `edge` does."""

    name: ClassVar[str]
    width_step: ClassVar[int]
    """The first stage's width at which each convolution has 8 channels."""

    gains_by_pooling: ClassVar[bool]
    """Whether pooling between stages makes this kind more accurate. See docs/method.md."""

    @abstractmethod
    def unit(self, inputs: int, width: int, stride: int) -> Unit: ...

    @abstractmethod
    def head(self, shape: Shape) -> Layers: ...

    def stem(self, shape: Shape) -> Layers:
        width = self.widths[0]
        return *stem(shape.channels, width, self.stem_stride, self.pooled_stem), Relu(width)

    def units(self) -> Iterator[Unit]:
        inputs = self.widths[0]
        for stage, (depth, width) in enumerate(zip(self.depths, self.widths, strict=True)):
            for index in range(depth):
                yield self.unit(inputs, width, 2 if stage and not index else 1)
                inputs = width

    def blocks(self, shape: Shape) -> Iterator[Block]:
        return chained(self.stem(shape), self.units(), self.head(shape), shape.size)

    def build(self, shape: Shape) -> "nn.Module":
        from pipeline.networks.modules import build_chain

        return build_chain(self.stem(shape), self.units(), self.head(shape))

    def to_json(self) -> Stored:
        return {"rival": {"family": self.name, **asdict(self)}}


@dataclass(frozen=True)
class Matched(Baseline[Rival]):
    """Rivals of one kind, scaled to the searched model's budget."""

    kind: type[Rival]

    def read(self, stored: Stored) -> Rival:
        fields = dict(stored["rival"])
        del fields["family"]
        return self.kind(tuple(fields.pop("depths")), tuple(fields.pop("widths")), **fields)

    def smallest(self, design: DesignSpec) -> Rival:
        return min(self._smallest_of_each_layout(design), key=design.usage)

    def candidates(self, design: DesignSpec) -> Iterator[list[Rival]]:
        """Like the searched model, a rival takes the first layout that leaves it a useful width,
        and does not give that width up to fill the budget.
        """
        fitting: list[Rival] = []
        for least in self._smallest_of_each_layout(design):
            grown = list(_grown(least, design))
            if useful := [rival for rival in grown if rival.widths[0] > self.kind.width_step]:
                fitting = useful
                break
            fitting = grown or fitting
        yield fitting

    def _smallest_of_each_layout(self, design: DesignSpec) -> Iterator[Rival]:
        """Yield the smallest rival of each layout, the preferred layout first.

        Under a limit on MACs, latency or RAM, a rival gives things up in the same order as `edge`:
        its full-resolution stage, then its pools, and then its resolution.
        """
        step, pooled = self.kind.width_step, design.plan.pooled_stem
        for stride in design.stem_strides:
            pools = pooled, pooled and self.kind.gains_by_pooling
            yield (least := self.kind((1, 1, 1), (step, 2 * step, 3 * step), stride, *pools))
            if design.budget.on_pixels.limits:
                yield (least := replace(least, depths=(0, 1, 1)))
                yield (least := replace(least, pooled_stages=False))
                yield replace(least, pooled_stem=False)

    def shape_penalty(self, member: Rival, design: DesignSpec) -> float:
        """Both kinds double in width at each stage, and gain depth with width."""
        proportion = member.widths[0] / (sum(member.depths) / 3) / 16
        growth = member.widths[2] / member.widths[1] / 2
        off_vector_size = member.widths[0] % (2 * self.kind.width_step) != 0
        return abs(math.log(proportion)) + abs(math.log(growth)) + off_vector_size


def _grown(least: Rival, design: DesignSpec) -> Iterator[Rival]:
    """Yield every deeper and wider rival with the same layout that fits the budget."""
    for depth, first, second, growth in product(range(1, 7), (0, 1), (0, 1), (3, 4, 5, 6)):
        depths = (depth + first) * least.depths[0], depth + second, depth
        for width in range(least.width_step, 512, least.width_step):
            rival = replace(least, depths=depths, widths=(width, 2 * width, growth * width))
            if not design.fits(rival):
                break
            yield rival
