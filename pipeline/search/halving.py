"""Choosing among a few networks by successive halving (Jamieson and Talwalkar 2016)."""

import math
from collections.abc import Callable, Sequence

SHARE_OF_THE_NEXT = 0.4
TIE = 0.015
"""Losses within this share of each other do not tell two networks apart."""
SAME_WORK = 0.05
EARLY_LEAD = 0.12
"""The power of their depths' ratio by which a shallower network must lead: 4% for two cells against
three, which is about 2% ahead at a fifth of the schedule and ends a point behind."""
SMALL_LEAD = 0.032
"""The like power of their parameters' ratio, among pretrained networks in the last round: 5% for a
quarter as many. On validation images, such a one ends behind from a lead of 2%, and ahead from 6%.
"""


def round_ends(finalists: int, last_step: float) -> list[int]:
    rounds = range(math.ceil(math.log2(finalists)), 0, -1)
    return [math.ceil(last_step * SHARE_OF_THE_NEXT ** (n - 1)) for n in rounds]


def handicap(depth: int, depth_to_beat: int) -> float:
    """A factor on the loss of a network that is trained from nothing."""
    return math.pow(max(1.0, depth_to_beat / depth), EARLY_LEAD)


def tuning_handicap(params: int, params_to_beat: int, share_of_the_rounds: float) -> float:
    """The same for a pretrained one. Fine-tuning first upsets a large network more than a small."""
    power = SMALL_LEAD / math.sqrt(min(1.0, share_of_the_rounds))
    return math.pow(max(1.0, params_to_beat / params), power)


def winner(work: Sequence[float], last_step: float, loss_at: Callable[[int, int], float]) -> int:
    """`work` is each finalist's, for one image, and `loss_at` trains one as far as a step.

    The first finalist is the one to beat. It stays to the last round, since a network that is quick
    to begin need not end better. Where a round shows no spread, later ones would buy nothing. Speed
    settles only the last: a slower one that barely leads before then may pull away.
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
