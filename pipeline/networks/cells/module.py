"""Build the PyTorch module that a genotype and a plan describe."""

import torch
from torch import Tensor, nn

from pipeline.data.dataset import Shape
from pipeline.networks.cells.genotype import Genotype
from pipeline.networks.cells.skeleton import Plan, Slot, skeleton_of
from pipeline.networks.model import AuxiliaryNetwork
from pipeline.networks.modules import build


class Cell(nn.Module):
    def __init__(self, slot: Slot, genotype: Genotype) -> None:
        super().__init__()
        self.space = slot.space
        self.nodes = genotype.nodes(slot.reduction)
        self.prepare = nn.ModuleList(build(layers) for layers, _ in slot.prepare)
        self.edges = nn.ModuleList(build(slot.edge(*e)[0]) for node in self.nodes for e in node)

    def forward(self, inputs: list[Tensor], drop_path: Tensor | None) -> Tensor:
        states = [prepare(state) for prepare, state in zip(self.prepare, inputs, strict=True)]
        edges = iter(self.edges)
        for node in self.nodes:
            terms = []
            for (_, source), edge in zip(node, edges, strict=False):
                term = edge(states[source])
                if drop_path is not None and term is not states[source]:
                    term = _drop(term, drop_path)
                terms.append(term)
            states.append(self.space.finish_node(terms))
        return self.space.finish_cell(states)


def _drop(term: Tensor, probability: Tensor) -> Tensor:
    kept = torch.rand(len(term), 1, 1, 1, device=term.device) >= probability
    return term * (kept / (1 - probability)).to(term.dtype)


class CellNetwork(AuxiliaryNetwork):
    """This network takes normalised images and returns logits."""

    def __init__(self, genotype: Genotype, plan: Plan, shape: Shape) -> None:
        super().__init__()
        skeleton = skeleton_of(genotype.space, plan, shape)
        self.inputs = genotype.space.inputs
        self.stem = build(skeleton.stem)
        self.cells = nn.ModuleList(Cell(slot, genotype) for slot in skeleton.slots)
        self.head = build(skeleton.head)
        self.auxiliary_cell = 2 * plan.cells // 3
        self.intermediate_width = skeleton.slots[self.auxiliary_cell].output.width

    def forward_intermediate(
        self, images: Tensor, drop_path: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the logits, and the second reduction cell's output for an auxiliary head."""
        outputs = [self.stem(images)] * 2
        for cell in self.cells:
            outputs.append(cell(outputs[-self.inputs :], drop_path))
        return self.head(outputs[-1]), outputs[2 + self.auxiliary_cell]
