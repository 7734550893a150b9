"""A model of a device's latency, fitted to the networks that its calibration timed."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.layers import Layers
from pipeline.migration.calibration import read_calibration
from pipeline.networks.work import work_of
from profiling.errors import InputError
from profiling.images import ImageSize

ROUNDS = 2000

LatencyModel = Callable[[Layers, ImageSize], float]


class LinearLatencyModel:
    """Predicts latency as a weighted sum of a block's counts of each kind of work."""

    def __init__(self, networks: list[dict[str, Any]]) -> None:
        kinds = sorted({kind for each in networks for kind in each["work"]})
        rows = [[each["work"].get(kind, 0) / each["ms"] for kind in kinds] for each in networks]
        self.unit_ms = dict(zip(kinds, _fitted(np.array(rows)).tolist(), strict=True))

    def __call__(self, layers: Layers, size: ImageSize) -> float:
        return sum(self.unit_ms.get(kind, 0) * n for kind, n in work_of(layers, size).items())


def _fitted(rows: NDArray[np.float64]) -> NDArray[np.float64]:
    """Find the coefficients that bring each row's weighted sum closest to 1.

    Multiplicative updates (Lee and Seung 2001) keep every coefficient positive, so no kind of work
    becomes free merely because the timings say little about it.
    """
    unit_ms: NDArray[np.float64] = 1 / np.maximum(rows.mean(axis=0), 1e-30) / rows.shape[1]
    for _ in range(ROUNDS):
        unit_ms *= rows.sum(axis=0) / np.maximum(rows.T @ (rows @ unit_ms), 1e-30)
    return unit_ms


@cache
def latency_model(path: Path, runtime: str) -> tuple[LatencyModel, str]:
    """Return the model fitted to the calibration at `path`, and the name of the device."""
    calibration = read_calibration(path)
    if calibration["runtime"] != runtime:
        raise InputError(
            f"{path} was measured with {calibration['runtime']}, but the budget is for {runtime}. "
            f"Calibrate the device with the bundle of a run with --runtime {runtime}."
        )
    return LinearLatencyModel(calibration["networks"]), calibration["target"]
