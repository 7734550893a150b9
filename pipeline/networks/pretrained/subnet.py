"""A subnet is a pretrained backbone's first blocks, each narrowed to a chosen width."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING

from pipeline.data.dataset import Shape
from pipeline.layers import Block, Layers, size_after
from pipeline.networks.candidate import Bars, Candidate, Origin, Statistics, Stored
from pipeline.networks.pretrained.backbone import Backbone, BackboneBlock
from pipeline.tasks import task_of

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class Subnet(Candidate):
    """A width of 0 skips its block. The last block stops at its widest features, its expansion."""

    backbone: Backbone
    widths: tuple[int, ...]

    def kept_blocks(self, shape: Shape) -> dict[int, BackboneBlock]:
        """Return the blocks that are not skipped, keyed by their indices in the backbone."""
        blocks, channels, stem = {}, shape.channels, self.widths[0]
        for index, width in enumerate(self.widths):
            if width:
                ends = index == len(self.widths) - 1
                blocks[index], channels = self.backbone.block_at(index, channels, width, ends, stem)
        return blocks

    def head(self, shape: Shape) -> Layers:
        return task_of(shape).head(self.widths[-1], 0)

    def blocks(self, shape: Shape) -> Iterator[Block]:
        size = shape.size
        for block in self.kept_blocks(shape).values():
            yield from block.with_sizes(size)
            size = size_after(block.main, size)
        yield self.head(shape), size

    def build(self, shape: Shape) -> "nn.Module":
        from pipeline.networks.pretrained.module import SubnetModule

        return SubnetModule(self.kept_blocks(shape), self.head(shape))

    def to_json(self) -> Stored:
        genotype: Stored = {"pretrained": self.origin.name, "widths": list(self.widths)}
        genotype |= {"pads_after": True} if self.backbone.is_repadded else {}
        return {"genotype": genotype, "plan": {"blocks": self._blocks_kept}}

    @property
    def origin(self) -> Origin:
        return self.backbone.origin

    def statistics(self, channels: int) -> Statistics:
        mean, std = self.backbone.mean, self.backbone.std
        return (mean, std) if channels == len(mean) else ((fmean(mean),), (fmean(std),))

    def trimmed(self) -> list["Subnet"]:
        *before, last = self.widths
        widths = (
            range(last - 8, last // 2, -8) if self.backbone.can_be_narrowed(len(before)) else ()
        )
        return [Subnet(self.backbone, (*before, width)) for width in widths]

    def drawings(self) -> list[Bars]:
        whole = self.backbone.whole
        names = ["stem", *map(str, range(1, len(whole) - 1)), "head"]
        kept = [*self.widths, *[0] * (len(whole) - len(self.widths))]
        return [Bars(f"Channels kept in each block of {self.origin.name}", names, kept, whole)]

    @property
    def _blocks_kept(self) -> int:
        return sum(map(bool, self.widths[1 : len(self.backbone.blocks) - 1]))

    def in_detail(self) -> str:
        return f"{self}, of widths {' '.join(map(str, self.widths))}"

    def __str__(self) -> str:
        blocks = len(self.backbone.blocks) - 2
        return f"{self._blocks_kept} of the {blocks} blocks of {self.origin.name}"
