"""Times networks on this machine, whose speed changes with whatever else it is doing.

Each network is timed in turns with a reference network. If the reference is slower than usual, the
machine is busy, and the network's time is scaled down by as much. This keeps a slow spell from
deciding which model is chosen.
"""

import hashlib
import json
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from pipeline.console import info
from pipeline.data.cache.entries import cache_folder, locked
from pipeline.migration.calibration import read_calibration
from pipeline.targets.latency.model import LatencyModel, latency_model
from profiling.errors import RunError
from profiling.files import write_json
from profiling.machine import cpu_name
from profiling.runtimes.cuda_driver import gpu_name
from profiling.runtimes.registry import RUNTIMES
from profiling.timing.benchmark import measure
from profiling.timing.calibration import FORMAT, calibrate

SECONDS_TO_TIME = 0.7
REMEMBERED, FIRST_TIMINGS = 60, 6
"""How many timings of the reference are kept, and how many are taken at first."""
USUAL_QUANTILE = 0.15
BUSY = 1.08
"""The reference's slowdown from which the machine counts as busy."""


@dataclass(frozen=True)
class Host:
    runtime: str
    threads: int
    files: Callable[[], Mapping[str, bytes]]
    """Returns the files of the networks that a calibration times."""

    def latency_ms(self, path: Path) -> float:
        """Return the latency that the file would have at the machine's usual, idle speed."""
        reference, own = self._timed(path)
        slowdown = reference / self._usual_ms(reference)
        return own / slowdown if slowdown > BUSY else own

    def model(self) -> tuple[LatencyModel, str]:
        """Return this machine's latency model and its name.

        The model predicts for the machine's usual speed, even if it was calibrated while busy.
        """
        path = self._place.with_suffix(".json")
        with locked(path.with_suffix(".lock")):
            if not path.exists():
                info("Timing a few dozen networks to calibrate this machine. This is done once.")
                write_json(path, calibrate(self.files(), self.runtime, self.threads))
        predict, name = latency_model(path, self.runtime)
        scale = self._usual_ms() / read_calibration(path)["networks"][0]["ms"]
        return lambda layers, size: scale * predict(layers, size), name

    @cached_property
    def _place(self) -> Path:
        runtime = RUNTIMES[self.runtime]
        hardware = gpu_name() if runtime.on_gpu else cpu_name()
        about = FORMAT, hardware, self.threads, self.runtime, runtime.library().__version__
        key = hashlib.sha256(ascii(about).encode() + self._reference[1]).hexdigest()[:16]
        return cache_folder() / "calibrations" / key

    @cached_property
    def _reference(self) -> tuple[str, bytes]:
        return next(iter(self.files().items()))

    def _usual_ms(self, *latest: float) -> float:
        path, times = self._place.with_suffix(".reference"), list[float]()
        with locked(path.with_suffix(".reference-lock")):
            with suppress(FileNotFoundError, ValueError):
                times = json.loads(path.read_bytes())
            times = times or [self._timed()[0] for _ in range(FIRST_TIMINGS)]
            write_json(path, times := [*times, *latest][-REMEMBERED:])
        return float(np.quantile(times, USUAL_QUANTILE))

    def _timed(self, *paths: Path) -> list[float]:
        """Return the latency of the reference, followed by that of each file in `paths`."""
        with tempfile.TemporaryDirectory() as folder:
            (reference := Path(folder, self._reference[0])).write_bytes(self._reference[1])
            timing = measure([reference, *paths], [self.runtime], SECONDS_TO_TIME, self.threads)
        if timing["failures"]:
            raise RunError(f"The network could not be timed: {timing['failures'][0]['reason']}")
        return [float(row["latency_p50_ms"]) for row in timing["rows"]]
