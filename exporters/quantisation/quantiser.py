"""Quantise statically: measure each tensor's range on sample images, and derive its scale."""

from collections import defaultdict
from collections.abc import Collection

import numpy as np
from torch import Tensor

from exporters.operations import Network, Operation
from exporters.quantisation.quantised import Quantised, QuantParams
from exporters.quantisation.simulation import simulate, weights_of
from profiling.card import INPUT_NAME
from profiling.errors import RunError
from profiling.runtimes.runner import Floats, Images

BATCH = 16
Ranges = dict[str, tuple[float, float]]


def activation_ranges(network: Network, images: Images, group: int = BATCH) -> Ranges:
    """Return each tensor's range: its minimum and maximum in each `group` of images, averaged.

    Averaging keeps one unusual image from setting the range.
    """
    extremes: dict[str, list[tuple[float, float]]] = defaultdict(list)

    def observe(name: str, tensor: Tensor) -> Tensor:
        extremes[name] += [(float(each.min()), float(each.max())) for each in tensor.split(group)]
        return tensor

    weights = weights_of(network)
    for start in range(0, len(images), BATCH):
        simulate(network, weights, images[start : start + BATCH], observe)
    if not all(np.isfinite(pairs).all() for pairs in extremes.values()):
        raise RunError("The network's activations are not finite, so it cannot be quantised.")
    # The input and the logits keep their full range. Two clipped logits would tie.
    for name in (INPUT_NAME, network.output):
        extremes[name] = [(np.min(extremes[name]), np.max(extremes[name]))]
    ranges = {name: tuple(np.mean(pairs, axis=0)) for name, pairs in extremes.items()}
    for each in (each for each in network.operations if each.kind == "hard_swish"):
        low, high = ranges[each.inputs[0]]
        # A hard-swish is 0 for every input below -3, so those values need no levels.
        ranges[each.inputs[0]] = max(low, -3), min(high, each.top)
    return ranges


def quantise_all(network: Network, ranges: Ranges, weight_limit: int) -> Quantised:
    """Quantise every tensor, for runtimes that compute only in integers.

    An operation that only moves or pools values keeps its input's scale, as those runtimes require.
    """
    group_of: dict[str, frozenset[str]] = {}
    for each in network.operations:
        rescales = each.weight.size or each.kind in ("add", "multiply", "hard_swish")
        group = frozenset([each.output]).union(*(group_of[n] for n in each.inputs if not rescales))
        group_of |= dict.fromkeys(group, group)
    activations = {INPUT_NAME: QuantParams(1 / 255, network.black_level)}
    for names in set(group_of.values()):
        low, high = min(0, *(ranges[n][0] for n in names)), max(0, *(ranges[n][1] for n in names))
        scale = float(np.float32(max(high - low, 1e-6) / 255))
        activations |= dict.fromkeys(names, QuantParams(scale, round(-low / scale)))
    layers = [each for each in network.operations if each.weight.size]
    return _with_weight_scales(network, activations, layers, weight_limit)


def quantise_layers(
    network: Network, ranges: Ranges, weight_limit: int, chosen: Collection[str]
) -> Quantised:
    """Quantise the `chosen` layers symmetrically, for TensorRT.

    As NVIDIA advises, only the inputs of those layers and the shortcuts that are added to them are
    quantised. TensorRT can then fuse each convolution with the operations that follow it.
    """
    layers = [each for each in network.operations if each.output in chosen]
    names = [each.inputs[0] for each in layers]
    for each in (each for each in network.operations if each.kind == "add"):
        if main := next((name for name in each.inputs if name in chosen), None):
            names += [name for name in each.inputs if name != main]
    scales = {name: np.float32(max(*np.abs(ranges[name]), 1e-6) / 127) for name in names}
    activations = {name: QuantParams(float(scale), 128) for name, scale in scales.items()}
    return _with_weight_scales(network, activations, layers, weight_limit)


def _with_weight_scales(
    network: Network, activations: dict[str, QuantParams], layers: list[Operation], limit: int
) -> Quantised:
    def scales(each: Operation) -> Floats:
        rows = 1 if each.kind == "linear" or each.on_a_vector else len(each.weight)
        weight, bias = (np.abs(x).reshape(rows, -1).max(axis=1) for x in (each.weight, each.bias))
        # A bias is stored in 32 bits, and would overflow in a channel whose weights have decayed to
        # almost zero. So the scale has a floor. Adding 1 leaves room for fine-tuning.
        least = (bias + 1) / (activations[each.inputs[0]].scale * 2**30)
        found: Floats = np.maximum(weight / limit, least).astype(np.float32)
        return found

    return Quantised(network, activations, {each.output: scales(each) for each in layers})
