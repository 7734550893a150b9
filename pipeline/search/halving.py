"""Choose among a few networks by successive halving (Jamieson and Talwalkar 2016)."""

import math
from collections.abc import Callable, Sequence

SHARE_OF_THE_NEXT = 0.4
TIE = 0.015
"""Two networks are tied if their losses are within this share of each other."""
SAME_WORK = 0.05
EARLY_LEAD = 0.12
"""A shallower network's loss is multiplied by the ratio of the depths, raised to this power.

That is 4% for two cells against three. Two cells lead by about 2% at a fifth of the schedule, but
finish a point behind.
"""
SMALL_LEAD = 0.032
"""A smaller pretrained network's loss is multiplied by the ratio of parameters, to this power.

In the last round, that is 5% for a quarter of the parameters. On validation images, such a network
finishes behind if it leads by 2%, and ahead if it leads by 6%.
"""


def round_ends(finalists: int, last_step: float) -> list[int]:
    rounds = range(math.ceil(math.log2(finalists)), 0, -1)
    return [math.ceil(last_step * SHARE_OF_THE_NEXT ** (n - 1)) for n in rounds]


def handicap(depth: int, depth_to_beat: int) -> float:
    """Return the factor on the loss of a shallower network that is trained from scratch."""
    return math.pow(max(1.0, depth_to_beat / depth), EARLY_LEAD)


def tuning_handicap(params: int, params_to_beat: int, share_of_the_rounds: float) -> float:
    """Return the factor on the loss of a smaller pretrained network.

    Early in fine-tuning, a large network is disturbed more than a small one.
    """
    power = SMALL_LEAD / math.sqrt(min(1.0, share_of_the_rounds))
    return math.pow(max(1.0, params_to_beat / params), power)


def winner(work: Sequence[float], last_step: float, loss_at: Callable[[int, int], float]) -> int:
    """Return the index of the winning finalist.

    `work` holds each finalist's MACs for one image. `loss_at(index, step)` trains a finalist up to
    that step, and returns its loss.

    The first finalist is the one to beat. It stays until the last round, because a network that
    starts fast need not finish better. If all losses in a round are tied, later rounds would add
    nothing, so that round is the last. Speed breaks ties only in the last round, since a slower
    network that barely leads before then may still pull away.
    """
    left = list(range(len(work)))
    for step in round_ends(len(work), last_step):
        losses = {index: loss_at(index, step) for index in left}
        tied = [index for index in left if losses[index] <= (1 + TIE) * min(losses.values())]
        if len(left) <= 2 or tied == left:
            least = min(work[index] for index in tied)
            quick = (index for index in tied if work[index] <= (1 + SAME_WORK) * least)
            return min(quick, key=losses.__getitem__)
        ranked = sorted(left, key=lambda index: (index > 0, losses[index]))
        left = sorted(ranked[: math.ceil(len(left) / 2)])
    return left[0]
