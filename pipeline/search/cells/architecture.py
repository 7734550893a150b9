"""The architecture weights are α and, with partial channels, one more weight for each edge."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pipeline.networks.cells.space import CellSpace
from pipeline.search.space import Scores
from pipeline.search.supernet import Snapshot

INITIAL_SCALE = 1e-3


@dataclass(frozen=True)
class Mix:
    """A mix holds the softmaxed architecture weights of the normal or the reduction cell."""

    names: tuple[str, ...]
    operations: Tensor
    """This tensor has a row for each edge, and a column for each of `names`."""
    edges: Tensor | None


class Architecture:
    def __init__(self, space: CellSpace, partial_channels: bool, device: torch.device) -> None:
        self.space = space
        alpha = INITIAL_SCALE * torch.randn(2, len(space.edges), len(space.columns))
        nodes = [node for node, kept in enumerate(space.edges_per_node) for _ in range(kept)]
        for lead, *cells in space.head_starts:
            for table, cell in zip(alpha, cells, strict=True):
                for node, (name, source) in zip(nodes, cell, strict=True):
                    table[space.edges.index((node, source)), space.columns.index(name)] = lead
        self.alpha = alpha.to(device).requires_grad_()
        self.edge_weights = None
        if partial_channels:
            self.edge_weights = (INITIAL_SCALE * torch.randn(alpha.shape[:2])).to(device)
            self.edge_weights.requires_grad_()
        self.beta_columns = torch.tensor(list(map(space.columns.index, space.convolutions))).to(
            device
        )

    @property
    def parameters(self) -> list[Tensor]:
        return [self.alpha] if self.edge_weights is None else [self.alpha, self.edge_weights]

    def mixes(self, only_beta: bool = False) -> tuple[Mix, Mix]:
        """Return the normal and the reduction cell's mixes. `only_beta` keeps only convolutions."""
        names, logits = self.space.columns, self.alpha
        if only_beta:
            names, logits = self.space.convolutions, self.alpha.index_select(2, self.beta_columns)
        operations = logits.softmax(dim=2)
        edges = None if self.edge_weights is None else _by_node(self.space, self.edge_weights).exp()
        normal, reduce = (
            Mix(names, operations[i], None if edges is None else edges[i]) for i in (0, 1)
        )
        return normal, reduce

    def read(self) -> "CellSnapshot":
        if self.edge_weights is None:
            return CellSnapshot(self.space, self.alpha.detach().to("cpu", copy=True), None)
        both = torch.cat([self.alpha, self.edge_weights[..., None]], dim=2).detach().cpu()
        return CellSnapshot(self.space, both[..., :-1], both[..., -1])


@dataclass(frozen=True)
class CellSnapshot(Snapshot):
    space: CellSpace
    alpha: Tensor
    edge_weights: Tensor | None

    def scores(self) -> Scores:
        scores = self.alpha.double().log_softmax(dim=2)[..., : len(self.space.operations)]
        if self.edge_weights is not None:
            scores = scores + _by_node(self.space, self.edge_weights.double())[..., None]
        return scores.numpy()


def _by_node(space: CellSpace, edge_weights: Tensor) -> Tensor:
    """Return the log-softmax of the edge weights, taken over each node's inputs."""
    return torch.cat([edge_weights[:, rows].log_softmax(dim=1) for rows in space.node_rows], dim=1)
