"""Where each tensor lies in TFLM's arena.

TFLM's own planner places the largest first, which on some networks leaves gaps of 40%. A plan in
the file takes its place, and needs no more than the tensors that are alive at once. Vela copies
such a plan into its own output, where it is wrong, so a file has one only if it saves room.
"""

import random
from collections.abc import Sequence
from typing import NamedTuple

ALIGNMENT = 16
ATTEMPTS = 300


class Lifetime(NamedTuple):
    size: int
    first: int
    last: int
    """The steps at which it is written, and last read."""


def peak_bytes(tensors: Sequence[Lifetime]) -> int:
    return max(
        sum(x.size for x in tensors if x.first <= tensor.first <= x.last) for tensor in tensors
    )


class _Packing:
    def __init__(self, tensors: Sequence[Lifetime]) -> None:
        self.tensors = [x._replace(size=-(-x.size // ALIGNMENT) * ALIGNMENT) for x in tensors]
        self.overlapping = [
            [i for i, x in enumerate(tensors) if x.first <= tensor.last and tensor.first <= x.last]
            for tensor in tensors
        ]

    def first_fit(self, priorities: Sequence[float], fixed: Sequence[int] = ()) -> list[int]:
        """Where each ends. The first few may have `fixed` offsets."""
        tensors = self.tensors
        ends = [offset + tensor.size for offset, tensor in zip(fixed, tensors, strict=False)]
        ends += [0] * (len(tensors) - len(fixed))
        for index in sorted(range(len(fixed), len(tensors)), key=lambda index: -priorities[index]):
            size = ends[index] = tensors[index].size
            others = (i for i in self.overlapping[index] if ends[i] and i != index)
            for start, end in sorted((ends[i] - tensors[i].size, ends[i]) for i in others):
                if start < ends[index]:
                    ends[index] = max(ends[index], end + size)
        return ends


def reach(tensors: Sequence[Lifetime], fixed: Sequence[int] = ()) -> int:
    """What TFLM's planner needs. Of tensors of one size, it places the last first."""
    packing = _Packing(tensors)
    priorities = [x.size + i / len(tensors) for i, x in enumerate(packing.tensors)]
    return max(packing.first_fit(priorities, fixed))


def offsets(tensors: Sequence[Lifetime]) -> list[int] | None:
    """First fit, again and again: a tensor that ended up too high is placed earlier next time.

    None if TFLM does as well by itself, however it orders tensors of one size.
    """
    own, packing = max(reach(tensors), reach(tensors[::-1])), _Packing(tensors)
    tensors = packing.tensors
    peak, generator = peak_bytes(tensors), random.Random(0)
    priorities = [float(tensor.size) for tensor in tensors]
    plans = [packing.first_fit(priorities)]
    while max(plans[-1]) > peak and len(plans) < ATTEMPTS:
        for index in (index for index, end in enumerate(plans[-1]) if end > peak):
            priorities[index] *= generator.uniform(1, 2)
        plans.append(packing.first_fit(priorities))
    best = min(plans, key=max)
    return (
        [end - tensor.size for end, tensor in zip(best, tensors, strict=True)]
        if max(best) < own
        else None
    )
