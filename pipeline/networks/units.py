"""Describe networks that have a chain of two-branch units between a stem and a head."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pipeline.layers import (
    Block,
    Join,
    Layers,
    LiveTensors,
    branches,
    size_after,
    values_after,
)
from profiling.images import ImageSize


class Unit(NamedTuple):
    side: Layers
    """This is empty if the side branch is the identity."""
    main: Layers
    join: Layers
    """This is a Join, and the layers that follow it."""


def chained(stem: Layers, units: Iterable[Unit], head: Layers, size: ImageSize) -> Iterator[Block]:
    yield stem, size
    size = size_after(stem, size)
    for side, main, join in units:
        adds = isinstance(join[0], Join) and join[0].kind == "add"
        if side:
            yield from branches(main, side, size) if adds else branches(side, main, size)
        else:
            # In a shuffle unit, half of the input bypasses `main`. That half is as large as the
            # output of `main`.
            yield (
                (LiveTensors(0, True) if adds else LiveTensors(values_after(main, size)), *main),
                size,
            )
        size = size_after(main, size)
        yield join, size
    yield head, size
