"""A device's price for each kind of work, fitted to the networks that it timed."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.layers import Layers
from pipeline.networks.work import work_of
from pipeline.targets.latency.block_table import BLOCKS, BlockTable
from profiling.errors import InputError
from profiling.images import ImageSize
from profiling.timing.calibration import read_calibration

ROUNDS = 2000

LatencyModel = Callable[[Layers, ImageSize], float]


class Prices:
    def __init__(self, networks: list[dict[str, Any]]) -> None:
        kinds = sorted({kind for each in networks for kind in each["work"]})
        rows = [[each["work"].get(kind, 0) / each["ms"] for kind in kinds] for each in networks]
        self.ms = dict(zip(kinds, _fitted(np.array(rows)).tolist(), strict=True))

    def __call__(self, layers: Layers, size: ImageSize) -> float:
        return sum(self.ms.get(kind, 0) * count for kind, count in work_of(layers, size).items())


def _fitted(rows: NDArray[np.float64]) -> NDArray[np.float64]:
    """Prices that bring each row's sum near 1. By multiplicative updates (Lee and Seung 2001), so
    that none is negative, and none that the timings leave in doubt comes out as free.
    """
    prices: NDArray[np.float64] = 1 / np.maximum(rows.mean(axis=0), 1e-30) / rows.shape[1]
    for _ in range(ROUNDS):
        prices *= rows.sum(axis=0) / np.maximum(rows.T @ (rows @ prices), 1e-30)
    return prices


@cache
def latency_model(path: Path, runtime: str) -> tuple[LatencyModel, str]:
    """With the device's name."""
    calibration = read_calibration(path)
    if calibration["runtime"] != runtime:
        raise InputError(
            f"{path} is of {calibration['runtime']}, and the budget is for {runtime}. "
            f"Calibrate the device with the bundle of a run with --runtime {runtime}."
        )
    if "networks" in calibration:
        return Prices(calibration["networks"]), calibration["target"]
    if missing := BLOCKS - calibration["block_ms"].keys():
        raise InputError(f"{path} lacks {len(missing)} blocks. Calibrate the device again.")
    return BlockTable(calibration["block_ms"]), calibration["target"]
