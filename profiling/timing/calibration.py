"""A device's calibration: how long each small block takes there, on one runtime."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import median
from typing import Any

from profiling.errors import InputError
from profiling.machine import cpu_name
from profiling.runtimes.registry import RUNTIMES
from profiling.runtimes.runner import noise
from profiling.timing import timer

FORMAT = 1
DEFAULT_RUNTIME = "onnxruntime-cpu"
BLOCKS_FILE = "blocks-{runtime}.zip"
"""Inside device.pyz, which has no package to make the blocks with."""
STEM = "stem"
"""A stem and a classifier, with nothing between."""
BARE = "bare"
"""Those, and the depthwise convolution that follows every other block."""

# Widths on and off the vector size run very differently, so each kind has its own points.
WIDTHS = (16, 32, 64, 128, 256), (8, 24, 40, 72)
SIZES = 2, 4, 8, 16, 32, 64
GRID = [(w, s) for widths in WIDTHS for w in widths for s in SIZES if w * s <= 2048]
SECONDS_A_BLOCK = 0.007
PASSES = 3
"""A layer's time is a small difference of blocks', so one unlucky session would spoil many."""
STEPS = PASSES * len(GRID)
_REFERENCE = "conv3", 32, 8


def block_name(kind: str, width: int, size: int) -> str:
    return f"{kind}-{width}-{size}"


def calibrate(
    blocks: Mapping[str, bytes],
    threads: int = 1,
    device_name: str | None = None,
    report: Callable[[int], None] = lambda done: None,
    runtime: str = DEFAULT_RUNTIME,
) -> dict[str, Any]:
    """Time `blocks`, those of one point of the grid in turns.

    One block is timed at every point, and the others as multiples of it, so that a slow spell of
    the machine does not bend the table.
    """

    def load(name: str) -> Callable[[], object]:
        runner = RUNTIMES[runtime].load(blocks[name], threads)
        return runner.bind(noise(1, runner.image_shape))

    reference = load(block_name(*_REFERENCE))
    references = []
    ratios: dict[str, list[float]] = defaultdict(list)
    for done, (width, size) in enumerate(GRID * PASSES, 1):
        names = [name for name in blocks if name.endswith(block_name("", width, size))]
        durations = timer.time_calls([reference, *map(load, names)], SECONDS_A_BLOCK)
        first, *others = map(median, durations)
        references.append(first)
        for name, own in zip(names, others, strict=True):
            ratios[name].append(own / first)
        report(done)
    unit_ms = 1000 * median(references)
    return {
        "format": FORMAT,
        "target": device_name or cpu_name(),
        "threads": threads,
        "runtime": runtime,
        runtime.partition("-")[0]: RUNTIMES[runtime].library().__version__,
        "block_ms": {name: median(own) * unit_ms for name, own in ratios.items()},
    }


def read_calibration(path: Path) -> dict[str, Any]:
    mend = "Use the file that `python3 device.pyz calibrate --out FILE` writes."
    try:
        stored: dict[str, Any] = json.loads(path.read_bytes())
        if stored["format"] != FORMAT:
            raise InputError(
                f"{path} has format {stored['format']}, and this version reads format {FORMAT}. "
                "Upgrade mc-darts-pipeline."
            )
        times = stored["block_ms"].values()
        if not (isinstance(stored["target"], str) and all(0 < ms < math.inf for ms in times)):
            raise ValueError("its target or a time is wrong")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. {mend}") from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not a calibration ({error!r}). {mend}") from error
    return {"runtime": DEFAULT_RUNTIME} | stored
