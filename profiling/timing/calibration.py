"""A device's calibration: how long a few dozen networks take there, on one runtime."""

import json
import math
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from profiling.errors import InputError, RunError
from profiling.runtimes.registry import RUNTIMES
from profiling.timing.benchmark import measure

FORMAT = 2
"""Format 1 has `block_ms`, a time for each of 855 single layers."""
DEFAULT_RUNTIME = "onnxruntime-cpu"
NETWORKS_FILE = "networks-{runtime}.zip"
"""Inside device.pyz, which has no package to make the networks with."""
WORK_FILE = "work.json"
SECONDS_A_NETWORK = 0.25


def calibrate(
    files: Mapping[str, bytes], runtime: str, threads: int = 1, device_name: str | None = None
) -> dict[str, Any]:
    """They take turns, so a slow spell falls on all alike. Each keeps its own list of its work."""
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


def read_calibration(path: Path) -> dict[str, Any]:
    mend = "Use the file that `python3 device.pyz calibrate --out FILE` writes."
    try:
        stored: dict[str, Any] = json.loads(path.read_bytes())
        if stored["format"] not in (1, FORMAT):
            raise InputError(
                f"{path} has format {stored['format']}, and this version reads up to {FORMAT}. "
                "Upgrade mc-darts-pipeline."
            )
        if stored["format"] == 1:
            figures = list(stored["block_ms"].values())
        else:
            figures = [n for x in stored["networks"] for n in (x["ms"], *x["work"].values())]
        is_sound = figures and all(0 < figure < math.inf for figure in figures)
        if not (isinstance(stored["target"], str) and is_sound):
            raise ValueError("its target or a time is wrong")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. {mend}") from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not a calibration ({error!r}). {mend}") from error
    return {"runtime": DEFAULT_RUNTIME} | stored
