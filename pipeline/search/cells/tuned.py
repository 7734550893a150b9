"""This forward pass computes the same result as the plain supernet, but is rearranged for speed.

All the edges that leave a state run together, side by side along the channels. Layers without
weights (the first ReLU, the pools) are computed once for all those edges. The mixing weight is
applied as the last BatchNorm's scale, and `none` is skipped.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from pipeline.layers import Conv, FactorisedReduce, Layer, Layers, Norm, Relu
from pipeline.networks.cells.space import NONE
from pipeline.networks.kernels import convolve
from pipeline.networks.modules import shifted, shuffle_channels
from pipeline.search.cells.architecture import Mix
from pipeline.search.cells.mixed import CHANNEL_GROUPS, MixedEdge, MixedNetwork, SearchCell, bypass

LEAST_GROUP = 32
"""A channels-last grouped convolution is slow if each edge has fewer channels than this."""


def forward(supernet: MixedNetwork, images: Tensor, mixes: tuple[Mix, Mix], frozen: bool) -> Tensor:
    """Return the logits. With `frozen`, no gradient is computed for the edges' weights."""
    with torch.set_grad_enabled(not frozen):
        outputs = [supernet.stem(images)] * 2
    for cell in supernet.cells:
        inputs = outputs[-supernet.space.inputs :]
        outputs.append(_cell(cell, inputs, mixes[cell.slot.reduction], frozen))
    logits: Tensor = supernet.head(outputs[-1])
    return logits


def _cell(cell: SearchCell, inputs: list[Tensor], mix: Mix, frozen: bool) -> Tensor:
    space = cell.slot.space
    states = [
        _Fan(state, 1, frozen).run(layers, [modules], None)[0]
        for state, modules, (layers, _) in zip(inputs, cell.prepare, cell.slot.prepare, strict=True)
    ]
    weights = (
        mix.operations if mix.edges is None else mix.operations * mix.edges[:, None]
    ).unbind()
    mixed: dict[int, Tensor] = {}
    bypassed: dict[int, Tensor] = {}
    sent = 0
    for node_rows in space.node_rows:
        for source, state in enumerate(states[sent:], sent):
            rows = [row for row, edge in enumerate(space.edges) if edge[1] == source]
            edges = [cell.edges[row] for row in rows]
            if mix.edges is not None:
                width = edges[0].width
                state, rest = state.split([width, (CHANNEL_GROUPS - 1) * width], dim=1)
                rest = bypass(rest, edges[0].stride)
                bypassed |= {row: rest * mix.edges[row] for row in rows}
            table = torch.stack([weights[row] for row in rows])
            mixed |= zip(rows, _mixed(state, edges, mix.names, table, frozen), strict=True)
        sent = len(states)
        rows = list(range(node_rows.start, node_rows.stop))
        node = space.finish_node([mixed.pop(row) for row in rows])
        if mix.edges is not None:
            # A shuffle commutes with the sum, so each node needs only one shuffle.
            rest = space.finish_node([bypassed.pop(row) for row in rows])
            node = shuffle_channels([node, *rest.chunk(CHANNEL_GROUPS - 1, dim=1)], True)
        states.append(node)
    return space.finish_cell(states)


def _mixed(
    state: Tensor, edges: list[MixedEdge], names: Sequence[str], weights: Tensor, frozen: bool
) -> Sequence[Tensor]:
    """Return the output of each edge that reads `state`. `weights` is edges x `names`."""
    fan = _Fan(state.contiguous(memory_format=torch.channels_last), len(edges), frozen)
    width = edges[0].width
    # The scales must be contiguous, because BatchNorm's backward pass misreads an expanded view.
    scales = weights.T[:, :, None].expand(-1, -1, width).contiguous().flatten(1).unbind()
    terms: list[Tensor] = []
    shared: list[Tensor] = []
    shared_scales = []
    for name, scale in zip(names, scales, strict=True):
        if name == NONE:
            continue
        term, wide = fan.run(edges[0].layers[name], [e.operations[name] for e in edges], scale)
        if wide:
            terms.append(term)
        else:
            shared.append(term)
            shared_scales.append(scale)
    if shared:
        # One 1x1 convolution scales each shared result for each edge, and sums them.
        identity = torch.eye(width, device=state.device, dtype=weights.dtype).repeat(len(edges), 1)
        matrix = (torch.stack(shared_scales, dim=1)[:, :, None] * identity[:, None]).flatten(1)
        terms.append(functional.conv2d(torch.cat(shared, dim=1), matrix[:, :, None, None]))
    pixels = reduce(Tensor.add_, terms).permute(0, 2, 3, 1)
    # Splitting with channels last makes the gradient come back channels-last too.
    return [part.permute(0, 3, 1, 2) for part in pixels.split(width, dim=3)]


@dataclass
class _Fan:
    """A fan runs one operation for `count` edges that read the same state.

    Each tensor is either shared by all the edges, or "wide". A wide tensor holds each edge's
    channels side by side.
    """

    state: Tensor
    count: int
    frozen: bool

    def __post_init__(self) -> None:
        self.shared: dict[Layers, Tensor] = {(): self.state}
        self.repeated: dict[Layers, Tensor] = {}

    def run(
        self, layers: Layers, modules: Sequence[nn.Sequential], scale: Tensor | None
    ) -> tuple[Tensor, bool]:
        """Return the result and whether it is wide. Only a wide result is multiplied by `scale`."""
        tensor, wide = self.state, False
        for depth, (layer, *each) in enumerate(zip(layers, *modules, strict=True)):
            if isinstance(layer, Conv | FactorisedReduce):
                if not wide and isinstance(layer, Conv) and layer.depthwise:
                    tensor = self._repeat(layers[:depth])
                tensor, wide = self._convolve(tensor, layer, each, wide), True
            elif wide and isinstance(layer, Relu):
                tensor = tensor.relu_()
            elif wide:
                last = depth == len(layers) - 1
                tensor = _weightless(tensor, layer, each[0], scale if last else None)
            elif (done := layers[: depth + 1]) in self.shared:
                tensor = self.shared[done]
            else:
                tensor = self.shared[done] = _weightless(tensor, layer, each[0], None)
        return tensor, wide

    def _repeat(self, done: Layers) -> Tensor:
        if done not in self.repeated:
            copies = [self.shared[done]] * self.count
            self.repeated[done] = torch.cat(copies, dim=1) if self.count > 1 else copies[0]
        return self.repeated[done]

    def _convolve(
        self, tensor: Tensor, layer: Conv | FactorisedReduce, modules: Sequence[Any], wide: bool
    ) -> Tensor:
        if isinstance(layer, FactorisedReduce):
            even = self._convolve(tensor, layer.halves[0], [m.even for m in modules], wide)
            odd = self._convolve(shifted(tensor), layer.halves[1], [m.odd for m in modules], wide)
            halves = [
                half.permute(0, 2, 3, 1).unflatten(3, (self.count, -1)) for half in (even, odd)
            ]
            return torch.cat(halves, dim=4).flatten(3).permute(0, 3, 1, 2)
        with torch.set_grad_enabled(not self.frozen):
            weight = torch.cat([module.weight for module in modules])
            apart = wide and not layer.depthwise and self.count > 1
            grouped = apart and tensor.is_cpu and layer.inputs >= LEAST_GROUP and layer.kernel == 1
            if apart and not grouped:  # A block-diagonal weight keeps the edges' channels apart.
                blocks = weight.view(self.count, layer.outputs, 1, -1)
                own = torch.eye(self.count, device=weight.device)[:, None, :, None]
                weight = (blocks * own).view(len(weight), -1, layer.kernel, layer.kernel)
        if grouped:
            return functional.conv2d(tensor, weight, None, layer.stride, groups=self.count)
        return convolve(tensor, weight, layer)


def _weightless(tensor: Tensor, layer: Layer, module: nn.Module, scale: Tensor | None) -> Tensor:
    if isinstance(layer, Norm):
        # PyTorch uses cuDNN only if there is a shift as well as a scale.
        shift = None if scale is None else torch.zeros_like(scale)
        return functional.batch_norm(tensor, None, None, scale, shift, training=True)
    result: Tensor = module(tensor)
    return result
