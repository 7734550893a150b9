"""Calibrates a device, by timing a few dozen networks there on one runtime."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from profiling.errors import RunError
from profiling.runtimes.registry import RUNTIMES
from profiling.timing.benchmark import measure

FORMAT = 2
NETWORKS_FILE = "networks-{runtime}.zip"
"""The networks ship inside device.pyz, because a device lacks the packages that make them."""
WORK_FILE = "work.json"
SECONDS_A_NETWORK = 0.25


def calibrate(
    files: Mapping[str, bytes], runtime: str, threads: int = 1, device_name: str | None = None
) -> dict[str, Any]:
    """Time the networks in `files`, and return each one's latency with its counts of work.

    The networks take turns, so that a slow spell of the machine affects them all alike.
    """
    work = json.loads(files[WORK_FILE])
    with tempfile.TemporaryDirectory() as folder:
        for name in work:
            Path(folder, name).write_bytes(files[name])
        paths = [Path(folder, name) for name in work]
        timed = measure(paths, [runtime], SECONDS_A_NETWORK, threads, device_name)
    if timed["failures"]:
        raise RunError(f"A network could not be timed: {timed['failures'][0]['reason']}")
    return {
        "format": FORMAT,
        "target": timed["target"],
        "threads": threads,
        "runtime": runtime,
        runtime.partition("-")[0]: RUNTIMES[runtime].library().__version__,
        "networks": [{"ms": x["latency_p50_ms"], "work": work[x["file"]]} for x in timed["rows"]],
    }
