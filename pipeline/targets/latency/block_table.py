"""Latency from a calibration of format 1, which timed single layers at many widths and sizes."""

import math
from collections.abc import Mapping
from functools import cache
from typing import assert_never

import numpy as np

from pipeline.layers import (
    Classify,
    Conv,
    FactorisedReduce,
    HardSwish,
    Join,
    Layer,
    Layers,
    LiveTensors,
    Norm,
    Pool,
    Relu,
    SqueezeExcite,
)
from pipeline.networks.work import is_fused
from profiling.images import ImageSize

STEM = "stem"
"""A stem and a classifier, with nothing between."""
BARE = "bare"
"""Those, and the depthwise convolution that follows every other block."""
WIDTHS = (16, 32, 64, 128, 256), (8, 24, 40, 72)
GRID = [(w, s) for own in WIDTHS for w in own for s in (2, 4, 8, 16, 32, 64) if w * s <= 2048]
_KINDS = (
    *(STEM, BARE, "relu", "add", "norm", "concat", "reduce", "shuffle", "conv1", "conv3"),
    *("depthwise3", "depthwise5", "dilated3", "dilated5"),
    *("max3s1", "max3s2", "max2s2", "average3s1", "average3s2"),
)
BLOCKS = {f"{kind}-{width}-{size}" for width, size in GRID for kind in _KINDS}
LEAST_MS = 0.0003
"""No node is free, whatever the difference of two noisy timings says."""
_HALVING = "max3s2", "average3s2", "max2s2", "reduce"


class BlockTable:
    """A network's latency is the sum of its layers', each read from the table."""

    def __init__(self, block_ms: Mapping[str, float]) -> None:
        self.block_ms = block_ms
        self.at = cache(self._at)

    def __call__(self, layers: Layers, size: ImageSize) -> float:
        total = 0.0
        for index, layer in enumerate(layers):
            if not is_fused(layers, index):
                total += self._layer_ms(layer, size.side, size.reduced(layer.stride).side)
            size = size.reduced(layer.stride)
        return total

    def _layer_ms(self, layer: Layer, size: float, after: float) -> float:
        """Blocks are square, so an image is priced as the square with as many pixels."""
        match layer:
            case Conv(depthwise=True):
                kind = "depthwise" if layer.dilation == 1 else "dilated"
                timed = min(layer.kernel, 5)
                return self.at(f"{kind}{timed}", layer.inputs, after) * (layer.kernel / timed) ** 2
            case Conv(inputs=1 | 3):
                return self.at(STEM, layer.outputs, after) * max(1, layer.kernel / 3) ** 2
            case Conv():
                return self._between(f"conv{layer.kernel}", layer.inputs, layer.outputs, after)
            case FactorisedReduce():
                return self._between("reduce", layer.inputs, layer.outputs, size)
            case Pool():
                kind = layer.kind if layer.kernel == 3 else "max"  # The only 2x2 that is timed.
                return self.at(f"{kind}{layer.kernel}s{layer.stride}", layer.channels, size)
            case Join("concat"):
                # Four nodes are joined, and the block joins two.
                return 2 * self.at("concat", layer.channels // 4, size)
            case Join():
                return self.at(layer.kind, layer.channels, size)
            case Classify():
                # The stem's block includes a small classifier. This is what a large one adds.
                return self._between("conv1", layer.channels, layer.classes, 2) / 2
            case Norm() | Relu():
                return self.at("norm" if isinstance(layer, Norm) else "relu", layer.channels, size)
            case HardSwish():
                return 2 * self.at("relu", layer.channels, size)
            case SqueezeExcite():
                small = self._between("conv1", layer.channels, layer.squeezed, 2)
                return 2 * (small + self.at("add", layer.channels, size))
            case LiveTensors():
                return 0.0
        assert_never(layer)

    def _between(self, kind: str, inputs: int, outputs: int, size: float) -> float:
        """Blocks keep their width. Time that goes as inputs x outputs is their geometric mean."""
        return math.sqrt(self.at(kind, inputs, size) * self.at(kind, outputs, size))

    def _at(self, kind: str, width: int, size: float) -> float:
        widths = WIDTHS[0] if width % 16 == 0 or width > 2 * WIDTHS[1][-1] else WIDTHS[1]
        times = []
        for near in widths:
            sizes = [s for w, s in GRID if w == near]
            times.append(_along(size, sizes, [self._alone(kind, near, s) for s in sizes], 2))
        return _along(width, list(widths), times, 2 if kind.startswith("conv") else 1)

    def _alone(self, kind: str, width: int, size: int) -> float:
        """A block's time, less that of the stem before it and the convolution after it."""

        def timed(name: str, side: int = size) -> float:
            return self.block_ms[f"{name}-{width}-{max(side, 2)}"]

        if kind == STEM:
            return timed(STEM)
        after = size // 2 if kind in _HALVING else size
        tail = (timed(BARE, after) - timed(STEM, after)) * (2 if kind == "concat" else 1)
        return max(timed(kind) - timed(STEM) - tail, LEAST_MS)


def _along(place: float, places: list[int], times: list[float], power: int) -> float:
    """Interpolate on logarithmic axes. Past the last point, time grows as `place ** power`."""
    within = np.exp(np.interp(np.log(place), np.log(places), np.log(times)))
    return float(within * max(1, place / places[-1]) ** power)
