"""The size of a pretrained subnet's input: the photos' shape, as large as the budget allows."""

import math
from dataclasses import replace

from pipeline.networks.family import DesignSpec
from pipeline.networks.pretrained.subnet import Subnet
from pipeline.search.space import Meter
from pipeline.search.subnets.choices import Choices
from profiling.images import ImageSize

STEP = 12
"""Of the short side. With it, 4:3 and 3:2 come out exact."""
LEAST_SIDE = 64
"""Smaller photos are enlarged to this, since the network's strides would leave nothing of them."""
USEFUL_STRIDE = 16
"""Resolution is given up before the first block of this stride is."""
REACH = {"macs": 1.4, "latency_ms": 1.25, "ram_bytes": 2.5}
"""How far over a limit whole blocks may be, and narrower ones still close the gap. For RAM, only
the first few need narrowing. Latency has less, since a fit leaves headroom under its limit."""
MOST_OBLONG = 3.0


def input_sizes(photos: ImageSize, most_side: int, step: int = STEP) -> list[ImageSize]:
    """The largest first."""
    ratio = min(max(photos) / min(photos), MOST_OBLONG)
    side = min(most_side, max(photos.side, LEAST_SIDE))
    shorts = range(STEP * max(1, round(side / math.sqrt(ratio) / STEP)), 0, -step)
    pairs = ((short, 2 * round(short * ratio / 2)) for short in shorts)
    return [ImageSize(*(pair if photos.width >= photos.height else pair[::-1])) for pair in pairs]


def input_size(
    choices: Choices,
    spec: DesignSpec,
    photos: ImageSize,
    most_side: int,
    meter: Meter | None = None,
) -> ImageSize:
    """A size that is too large leaves only the first blocks, so `meter` has a say too."""
    sizes = input_sizes(photos, most_side)
    useful = useful_subnet(choices, spec)
    limits = spec.budget.on_pixels.limits
    eased = spec.budget.on_pixels.changed({name: REACH[name] * limits[name] for name in limits})
    for size in sizes:
        trial = replace(spec, shape=spec.shape.at(size), budget=eased)
        if size.side <= 2 * USEFUL_STRIDE:
            break
        if trial.fits(useful) and (not meter or eased.fits(meter(useful, trial.shape))):
            break
    return size


def useful_subnet(choices: Choices, spec: DesignSpec) -> Subnet:
    """The whole blocks that an input should leave room for."""
    by_weights = spec.budget.changed(dict.fromkeys(spec.budget.on_pixels.limits))
    depth = min(len(choices.plain_cut(spec.limited_to(by_weights)).widths), _useful_depth(choices))
    return choices.subnet([-1] * depth)


def _useful_depth(choices: Choices) -> int:
    strides = (math.prod(layer.stride for layer in block.main) for block in choices.backbone.blocks)
    stride = 1
    for index, own in enumerate(strides):
        if stride >= USEFUL_STRIDE and index in choices.endings:
            return index + 1
        stride *= own
    return len(choices.backbone.blocks)
