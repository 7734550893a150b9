"""Predicting latency from a device's calibration, so that it is a cost like any other."""

import hashlib
import math
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, assert_never

import numpy as np

from exporters.blocks import BLOCKS
from pipeline.console import progress
from pipeline.data.cache.entries import cache_folder, locked
from pipeline.networks.layers import (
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
    is_pooled_norm,
)
from pipeline.settings.schema import Settings
from profiling.errors import InputError
from profiling.files import write_json
from profiling.images import ImageSize
from profiling.machine import cpu_name
from profiling.runtimes.registry import RUNTIMES
from profiling.timing.calibration import (
    BARE,
    GRID,
    STEM,
    STEPS,
    WIDTHS,
    block_name,
    calibrate,
    read_calibration,
)

LEAST_MS = 0.0003
"""No node is free, whatever the difference of two noisy timings says."""
_HALVING = "max3s2", "average3s2", "max2s2", "reduce"


class LatencyModel:
    """A network's latency is the sum of its layers', each read from the table."""

    def __init__(self, calibration: dict[str, Any]) -> None:
        self.device_name: str = calibration["target"]
        self.block_ms: dict[str, float] = calibration["block_ms"]
        self.at = cache(self._at)

    def __call__(self, layers: Layers, size: ImageSize) -> float:
        total = 0.0
        for index, layer in enumerate(layers):
            if not _is_fused(layers, index):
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
            return self.block_ms[block_name(name, width, max(side, 2))]

        if kind == STEM:
            return timed(STEM)
        after = size // 2 if kind in _HALVING else size
        tail = (timed(BARE, after) - timed(STEM, after)) * (2 if kind == "concat" else 1)
        return max(timed(kind) - timed(STEM) - tail, LEAST_MS)


def _is_fused(layers: Layers, index: int) -> bool:
    """Whether the runtime does this layer's work inside the convolution before it."""
    layer, before = layers[index], layers[index - 1] if index else None
    if isinstance(layer, Norm):
        return isinstance(before, Conv | FactorisedReduce) or is_pooled_norm(layers, index)
    if isinstance(layer, Relu):
        return before is not None or len(layers) == 1
    return isinstance(layer, Join) and layer.kind == "add" and len(layers) > 1


def _along(place: float, places: list[int], times: list[float], power: int) -> float:
    """Interpolate on logarithmic axes. Past the last point, time grows as `place ** power`."""
    within = np.exp(np.interp(np.log(place), np.log(places), np.log(times)))
    return float(within * max(1, place / places[-1]) ** power)


def latency_model(
    settings: Settings, runtime: str, blocks: Callable[[], Mapping[str, bytes]]
) -> LatencyModel | None:
    """For the calibrated device or for this machine, if there is a latency budget."""
    if not settings.max_latency:
        return None
    threads = settings.profile.threads
    return _load(Path(settings.target or _host_file(threads, runtime, blocks)), runtime)


@cache
def _load(path: Path, runtime: str) -> LatencyModel:
    calibration = read_calibration(path)
    if calibration["runtime"] != runtime:
        raise InputError(
            f"{path} is of {calibration['runtime']}, and the budget is for {runtime}. "
            f"Calibrate the device with the bundle of a run with --runtime {runtime}."
        )
    if missing := BLOCKS.keys() - calibration["block_ms"].keys():
        raise InputError(f"{path} lacks {len(missing)} blocks. Calibrate the device again.")
    return LatencyModel(calibration)


def _host_file(threads: int, runtime: str, blocks: Callable[[], Mapping[str, bytes]]) -> Path:
    machine = f"{cpu_name()} {threads} {runtime} {RUNTIMES[runtime].library().__version__}"
    name = hashlib.sha256(machine.encode()).hexdigest()[:16]
    path = cache_folder() / "calibrations" / f"{name}.json"
    with locked(path.with_suffix(".lock")):
        if not path.exists():
            with progress("Timing blocks on this machine", STEPS) as report:
                write_json(path, calibrate(blocks(), threads, report=report, runtime=runtime))
    return path
