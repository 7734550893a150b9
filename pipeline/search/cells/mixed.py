"""This supernet has every operation on every edge, and a forward pass written as in the papers.

Searches run `tuned.forward` on the same weights. This plain pass is the reference for testing it.
"""

from torch import Tensor, nn
from torch.nn import functional

from pipeline.data.dataset import Shape
from pipeline.layers import Layers, Norm, Pool
from pipeline.networks.cells.skeleton import Plan, Slot, skeleton_of
from pipeline.networks.cells.space import NONE, CellSpace
from pipeline.networks.modules import build, shuffle_channels
from pipeline.search.cells.architecture import Mix

CHANNEL_GROUPS = 4
"""With partial channels, only the first of this many groups passes through the operations."""


def bypass(rest: Tensor, stride: int) -> Tensor:
    return rest if stride == 1 else functional.max_pool2d(rest, 2, ceil_mode=True)


class MixedEdge(nn.Module):
    def __init__(self, slot: Slot, source: int, partial_channels: bool) -> None:
        super().__init__()
        self.stride = slot.stride(source)
        self.width = slot.width // CHANNEL_GROUPS if partial_channels else slot.width
        self.layers: dict[str, Layers] = {}
        for name, operation in slot.space.operations.items():
            if partial_channels:
                layers = operation(self.width, self.width, self.stride)
            else:
                layers, _ = slot.edge(name, source)
            ends_in_pool = layers and isinstance(layers[-1], Pool)
            self.layers[name] = (*layers, Norm(self.width)) if ends_in_pool else layers
        self.operations = {name: build(v, searching=True) for name, v in self.layers.items()}
        self.registered = nn.ModuleDict(self.operations)

    def forward(self, state: Tensor, mix: Mix, row: int) -> Tensor:
        passing = state if mix.edges is None else state[:, : self.width]
        terms: list[Tensor] = [
            weight * self._apply_one(name, passing)
            for name, weight in zip(mix.names, mix.operations[row], strict=True)
        ]
        mixed = sum(terms[1:], terms[0])
        if mix.edges is None:
            return mixed
        rest = bypass(state[:, self.width :], self.stride)
        return mix.edges[row] * shuffle_channels([mixed, *rest.split(self.width, 1)], False)

    def _apply_one(self, name: str, state: Tensor) -> Tensor:
        if name == NONE:
            return state[:, :, :: self.stride, :: self.stride] * 0
        result: Tensor = self.operations[name](state)
        return result


class SearchCell(nn.Module):
    def __init__(self, slot: Slot, partial_channels: bool) -> None:
        super().__init__()
        self.slot = slot
        self.prepare = [build(layers, searching=True) for layers, _ in slot.prepare]
        self.edges = [MixedEdge(slot, source, partial_channels) for _, source in slot.space.edges]
        self.registered = nn.ModuleList([*self.prepare, *self.edges])

    def forward(self, inputs: list[Tensor], mix: Mix) -> Tensor:
        space = self.slot.space
        states = [prepare(state) for prepare, state in zip(self.prepare, inputs, strict=True)]
        for rows in space.node_rows:
            terms = [
                self.edges[row](state, mix, row) for row, state in enumerate(states, rows.start)
            ]
            states.append(space.finish_node(terms))
        return space.finish_cell(states)


class MixedNetwork(nn.Module):
    def __init__(self, space: CellSpace, plan: Plan, shape: Shape, partial_channels: bool) -> None:
        super().__init__()
        skeleton = skeleton_of(space, plan, shape)
        self.space = space
        self.stem = build(skeleton.stem)
        self.cells = [SearchCell(slot, partial_channels) for slot in skeleton.slots]
        self.registered = nn.ModuleList(self.cells)
        self.head = build(skeleton.head)

    def forward(self, images: Tensor, mixes: tuple[Mix, Mix]) -> Tensor:
        outputs = [self.stem(images)] * 2
        for cell in self.cells:
            outputs.append(cell(outputs[-self.space.inputs :], mixes[cell.slot.reduction]))
        logits: Tensor = self.head(outputs[-1])
        return logits
