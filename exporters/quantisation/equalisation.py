"""Equalise the ranges of each ReLU's channels, which must share one scale (Nagel et al. 2019)."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from torch import Tensor

from exporters.operations import Network, Operation
from exporters.quantisation.simulation import simulate, weights_of
from profiling.runtimes.runner import Floats, Images

MOST_FACTOR = 100.0
STRENGTH = 0.7
"""This exponent is below 1, because equalising channels makes the next layer's weights uneven."""
_SCALE_PRESERVING = "mean", "max", "average", "pad", "multiply"
"""If a channel of their first input is scaled, these operations scale that output channel alike."""


def equalised(network: Network, images: Images) -> Network:
    """Return a network that computes the same function, with more even ranges across channels."""
    tops: dict[str, Floats] = {}

    def observe(name: str, tensor: Tensor) -> Tensor:
        tops[name] = tensor.reshape(*tensor.shape[:2], -1).amax(dim=(0, 2)).numpy()
        return tensor

    simulate(network, weights_of(network), images, observe)
    made = {each.output: each for each in network.operations}
    for name in [
        name for name, each in made.items() if each.kind == "conv" and not each.on_a_vector
    ]:
        readers = list(_readers(network, name))
        if made[name].ceiling != np.inf or not all(each.weight.size for each in readers):
            continue
        top = tops[name].max() + 1e-12
        factors = (top / np.maximum(tops[name], top / MOST_FACTOR)).astype(np.float32) ** STRENGTH
        own = made[name]
        made[name] = replace(own, weight=(own.weight.T * factors).T, bias=own.bias * factors)
        for reader in (made[each.output] for each in readers):
            weight = np.moveaxis(reader.weight, axis := int(reader.groups == 1), -1) / factors
            made[reader.output] = replace(reader, weight=np.moveaxis(weight, -1, axis))
    return replace(network, operations=tuple(made.values()))


def _readers(network: Network, name: str) -> Iterator[Operation]:
    for each in (each for each in network.operations if name in each.inputs):
        if each.kind in _SCALE_PRESERVING and name not in each.inputs[1:]:
            yield from _readers(network, each.output)
        else:
            yield each
