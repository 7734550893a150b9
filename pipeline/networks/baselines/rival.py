"""What the matched rivals share: a 3x3 stem and three stages, the last two of half the size."""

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
    """Halving by a max pool in place of a stride, as `edge` does."""

    name: ClassVar[str]
    width_step: ClassVar[int]
    """The first stage's width at which each convolution has 8 channels."""

    gains_by_pooling: ClassVar[bool]
    """Between stages: docs/method.md has the figures."""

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

    def smallest(self, spec: DesignSpec) -> Rival:
        return min(self._least_of_each_design(spec), key=spec.usage)

    def candidates(self, spec: DesignSpec) -> Iterator[list[Rival]]:
        """Like the searched model, a rival takes the first design that leaves it a useful width,
        and does not give that width up to fill the budget.
        """
        fitting: list[Rival] = []
        for least in self._least_of_each_design(spec):
            grown = list(_grown(least, spec))
            if useful := [rival for rival in grown if rival.widths[0] > self.kind.width_step]:
                fitting = useful
                break
            fitting = grown or fitting
        yield fitting

    def _least_of_each_design(self, spec: DesignSpec) -> Iterator[Rival]:
        """Where time is short, a rival gives things up in the order that `edge` does: the stage at
        full size, then its pools, and then resolution.
        """
        step, pooled = self.kind.width_step, spec.plan.pooled_stem
        for stride in spec.stem_strides:
            pools = pooled, pooled and self.kind.gains_by_pooling
            yield (least := self.kind((1, 1, 1), (step, 2 * step, 3 * step), stride, *pools))
            if spec.budget.on_pixels.limits:
                yield (least := replace(least, depths=(0, 1, 1)))
                yield (least := replace(least, pooled_stages=False))
                yield replace(least, pooled_stem=False)

    def shape_penalty(self, member: Rival, spec: DesignSpec) -> float:
        """Both kinds double in width at each stage, and gain depth with width."""
        proportion = member.widths[0] / (sum(member.depths) / 3) / 16
        growth = member.widths[2] / member.widths[1] / 2
        off_vector_size = member.widths[0] % (2 * self.kind.width_step) != 0
        return abs(math.log(proportion)) + abs(math.log(growth)) + off_vector_size


def _grown(least: Rival, spec: DesignSpec) -> Iterator[Rival]:
    """Every deeper and wider rival of this design that fits."""
    for depth, first, second, growth in product(range(1, 7), (0, 1), (0, 1), (3, 4, 5, 6)):
        depths = (depth + first) * least.depths[0], depth + second, depth
        for width in range(least.width_step, 512, least.width_step):
            rival = replace(least, depths=depths, widths=(width, 2 * width, growth * width))
            if not spec.fits(rival):
                break
            yield rival
