"""A stack is the candidate of a cell space: a genotype, repeated to a plan's depth and width."""

from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING

from pipeline.data.dataset import Shape
from pipeline.layers import Block, LiveTensors, Relu, width_of
from pipeline.networks.candidate import Arc, Candidate, Stored, Wiring
from pipeline.networks.cells.genotype import Genotype, from_json
from pipeline.networks.cells.skeleton import Plan, Slot, skeleton_of
from pipeline.networks.cells.space import MIN_CELLS, Edge

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class Stack(Candidate):
    """A stack's parameter count is the paper's M."""

    genotype: Genotype
    plan: Plan

    @staticmethod
    def read(stored: Stored) -> "Stack":
        return Stack(from_json(stored["genotype"]), Plan(**stored["plan"]))

    def to_json(self) -> Stored:
        return {"genotype": self.genotype.to_json(), "plan": asdict(self.plan)}

    def blocks(self, shape: Shape) -> list[Block]:
        skeleton = skeleton_of(self.genotype.space, self.plan, shape)
        blocks = list(skeleton.blocks[:2])
        for index, slot in enumerate(skeleton.slots):
            nodes = tuple(self.genotype.nodes(slot.reduction))
            blocks += _cell_blocks(slot, nodes, index == 0, index == len(skeleton.slots) - 1)
        return blocks

    def build(self, shape: Shape) -> "nn.Module":
        from pipeline.networks.cells.module import CellNetwork

        return CellNetwork(self.genotype, self.plan, shape)

    def trimmed(self) -> list["Stack"]:
        widths = range(self.plan.head_channels - 8, self.plan.head_channels // 2, -8)
        return [Stack(self.genotype, replace(self.plan, head_channels=width)) for width in widths]

    def drawings(self) -> list[Wiring]:
        normal = [self._wiring("Normal cell", False)] if self.plan.cells >= MIN_CELLS else []
        return [*normal, self._wiring("Reduction cell", True)]

    def _wiring(self, title: str, reduction: bool) -> Wiring:
        space = self.genotype.space
        nodes = [
            [Arc(source, name, name in space.convolutions) for name, source in node]
            for node in self.genotype.nodes(reduction)
        ]
        output = ("join " if len(space.concat) > 1 else "") + ", ".join(map(str, space.concat))
        return Wiring(title, ["cell k−2", "cell k−1"][-space.inputs :], nodes, output)

    def in_detail(self) -> str:
        head = self.plan.head_channels
        last = f", a head of {head} channels" if head else ""
        return f"{self}, stem stride {self.plan.stem_stride}{last}"

    def __str__(self) -> str:
        return f"{self.plan.cells} cells x {self.plan.channels} channels"


@lru_cache(maxsize=20_000)
def _cell_blocks(
    slot: Slot, nodes: tuple[tuple[Edge, ...], ...], first: bool, last: bool
) -> tuple[Block, ...]:
    """Return a cell's blocks in running order, each with the tensors that must stay alive."""
    space, blocks, waiting = slot.space, [], 0
    given, made = slot.input_width * slot.size.pixels, slot.width * slot.output.size.pixels
    if space.inputs > 1:
        (older, older_size), (newer, size) = slot.prepare
        before = width_of(newer[0]) * size.pixels
        blocks.append(
            ((LiveTensors(0, True, True) if first else LiveTensors(before), *older), older_size)
        )
        blocks.append(((LiveTensors(given, not last, True), *newer), size))
        # The next cell also reads the previous cell's output, so that output stays alive.
        waiting = 0 if last else before
    sources = [source for node in nodes for _, source in node]
    firsts = ((edge[1], slot.edge(*edge)[0][:1]) for node in nodes for edge in node)
    read_raw = {*space.concat, *(s for s, own in firsts if not own or not isinstance(own[0], Relu))}
    for state, (node, join) in enumerate(
        zip(nodes, space.joins(slot.width), strict=False), space.inputs
    ):
        for term, edge in enumerate(node):
            del sources[0]
            kept = {*sources, *space.concat}.intersection(range(state))
            others = sum(given if s < space.inputs else made for s in kept - {edge[1]})
            layers, size = slot.edge(*edge)
            live = LiveTensors(
                waiting + others + term * made, edge[1] in kept, edge[1] not in read_raw
            )
            blocks.append(((live, *layers), size))
        others = sum(given if s < space.inputs else made for s in kept)
        blocks.append(((LiveTensors(waiting + others), *join), slot.output.size))
    after = space.joins(slot.width)[len(nodes) :]
    return *blocks, *(((LiveTensors(waiting), *join), slot.output.size) for join in after)
