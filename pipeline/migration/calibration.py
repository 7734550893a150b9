"""Reads a device's calibration, and converts one of format 1 into today's form.

Format 1 timed 855 tiny networks, which it called blocks and named KIND-WIDTH-SIDE. Each was a stem,
one layer of that kind, a depthwise convolution and a classifier. Counting each block's work turns
the blocks into the timed networks to which today's latency model is fitted.
"""

import json
import math
from pathlib import Path
from typing import Any

from pipeline.networks import layers
from pipeline.networks.work import work_of
from profiling.errors import InputError
from profiling.images import ImageSize
from profiling.timing.calibration import FORMAT

BLOCK_COUNT = 855
LEAST_SHARE = 0.01
"""An addition is taken to add at least this share to a block's time, whatever noisy timings say."""


def read_calibration(path: Path) -> dict[str, Any]:
    """Return the calibration in today's format, or raise an InputError that says what is wrong."""
    mend = "Use the file that `python3 device.pyz calibrate --out FILE` writes."
    try:
        stored: dict[str, Any] = {"runtime": "onnxruntime-cpu"} | json.loads(path.read_bytes())
        if stored["format"] == 1:
            stored |= {"format": FORMAT, "networks": _networks(stored.pop("block_ms"))}
        if stored["format"] != FORMAT:
            raise InputError(
                f"{path} has format {stored['format']}, and this version reads up to {FORMAT}. "
                "Upgrade mc-darts-pipeline."
            )
        figures = [n for each in stored["networks"] for n in (each["ms"], *each["work"].values())]
        is_sound = figures and all(0 < figure < math.inf for figure in figures)
        if not (isinstance(stored["target"], str) and is_sound):
            raise ValueError("its target or one of its times is wrong")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. {mend}") from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not a calibration ({error!r}). {mend}") from error
    return stored


def _networks(block_ms: dict[str, float]) -> list[dict[str, Any]]:
    if len(block_ms) != BLOCK_COUNT:
        raise ValueError(f"it has {len(block_ms)} of the {BLOCK_COUNT} blocks")
    # Today's calibration times no factorised reduction either. Its padding and slicing have a large
    # fixed cost, which the fit would spread over every other layer.
    kept = [name for name in block_ms if not name.startswith("reduce-")]
    networks = [{"ms": block_ms[name], "work": _work(*name.split("-"))} for name in kept]
    # Format 1 never timed a hard-swish or a squeeze-and-excitation, which would then cost nothing.
    # They take two and six operations. Each operation is given an addition's time for each value.
    places = [name.split("-")[1:] for name in block_ms if name.startswith("add-")]
    add, bare = (sum(block_ms["-".join([kind, *x])] for x in places) for kind in ("add", "bare"))
    values = sum(int(width) * int(side) ** 2 for width, side in places)
    return networks + [
        {"ms": operations * max(add - bare, LEAST_SHARE * bare), "work": {kind: values}}
        for kind, operations in (("hard swish", 2), ("gated", 6))
    ]


def _work(kind: str, channels: str, side: str) -> dict[str, int]:
    width, size = int(channels), ImageSize.of(int(side))
    bodies: dict[str, layers.Layer] = {
        **dict.fromkeys(("stem", "bare", "relu"), layers.Relu(width)),  # A ReLU adds no work.
        **{f"conv{k}": layers.Conv(width, width, k) for k in (1, 3)},
        **{f"depthwise{k}": layers.depthwise(width, k, 1) for k in (3, 5)},
        **{f"dilated{k}": layers.depthwise(width, k, 1, dilation=2) for k in (3, 5)},
        **{f"max{k}s{s}": layers.Pool("max", width, s, k) for k in (2, 3) for s in (1, 2)},
        **{f"average3s{s}": layers.Pool("average", width, s) for s in (1, 2)},
        **{name: layers.Join(name, width) for name in ("add", "shuffle")},
        "concat": layers.Join("concat", 2 * width),
        "norm": layers.Norm(width),
    }
    outputs = layers.width_of(body := bodies[kind], after=True)
    tail = () if kind == "stem" else (layers.depthwise(outputs, 3, 1),)
    work = work_of((layers.Conv(3, width, 3),), size) + work_of((body,), size)
    return work + work_of((*tail, layers.Classify(outputs, 10)), size.reduced(body.stride))
