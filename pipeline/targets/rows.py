"""Estimate a block's peak of RAM, if its operators may run together, a few rows at a time."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

from exporters.operators import Operator
from exporters.writers.c99.schedule import IN_PLACE, has_rows
from pipeline.layers import Conv, Layers, LiveTensors, split_live, width_of
from pipeline.targets.litert_costs import Step, steps_of
from profiling.images import ImageSize

Scratch = Callable[[Operator, bool], int]
"""This gives an operator's scratch space. The flag says whether it runs a row at a time."""


def fused_steps(layers: Layers, size: ImageSize) -> list[Step]:
    """The block's steps, if kernels pad as they read and apply a hard-swish as they write."""
    unpadded = tuple(replace(x, pads_after=True) if isinstance(x, Conv) else x for x in layers)
    return [
        step for step in steps_of(unpadded, size) if step[0].kind not in ("HARD_SWISH", "RESHAPE")
    ]


def peak_bytes(layers: Layers, size: ImageSize, scratch: Scratch, image_in_rows: bool) -> int:
    """The block's input and output are whole, unless its marker says that they come in rows."""
    live, layers = split_live(layers)
    reads_the_image = (
        isinstance(layers[0], Conv) and layers[0].inputs <= 3 and not layers[0].depthwise
    )
    if reads_the_image:
        live = replace(live, reads_rows=image_in_rows)
    kept = live.keeps_input * width_of(layers[0]) * size.pixels
    steps = fused_steps(layers, size)

    @cache
    def from_step(start: int) -> int:
        if start == len(steps):
            return 0
        stop = start + 1
        while stop < len(steps) and all(has_rows(x) for x, _ in steps[start : stop + 1]):
            stop += 1
        held = live.values + kept * (start > 0)
        return min(
            max(held + _pass_bytes(steps, start, end, live, scratch), from_step(end))
            for end in range(start + 1, stop + 1)
        )

    return from_step(0)


def _pass_bytes(
    steps: Sequence[Step], start: int, stop: int, live: LiveTensors, scratch: Scratch
) -> int:
    own = [each for each, _ in steps[start:stop]]
    first, last = own[0], own[-1]
    reads_rows = live.reads_rows and start == 0 and has_rows(first)
    writes_rows = live.writes_rows and stop == len(steps)
    earlier = live.held_per_column * first.size.width
    source = _window(first) + earlier if reads_rows else first.reads
    is_in_place = len(own) == 1 and first.kind in IN_PLACE and not (live.keeps_input and start == 0)
    result = 0 if is_in_place or writes_rows else last.writes
    in_rows = len(own) > 1 or reads_rows or writes_rows
    beside = max(more for _, more in steps[start:stop])
    return (
        source
        + sum(map(_window, own[1:]))
        + result
        + beside
        + max(scratch(x, in_rows) for x in own)
    )


def _window(each: Operator) -> int:
    rows = min(each.dilation * (each.kernel - 1) + 1, each.size.height)
    return rows * each.size.width * each.inputs
