"""This wall-clock timer measures every model on every runtime, one call at a time."""

import gc
from collections.abc import Callable, Sequence
from time import perf_counter

import numpy as np

WARM_UP_SECONDS = 0.2
MIN_ROUNDS = 10
_TURN_SECONDS = 0.1


def round_count(seconds: float) -> int:
    return max(MIN_ROUNDS, round(seconds / _TURN_SECONDS))


def warm_up_seconds(seconds: float) -> float:
    return min(WARM_UP_SECONDS, seconds)


def time_calls(
    calls: Sequence[Callable[[], object]], seconds: float, clock: Callable[[], float] = perf_counter
) -> list[list[float]]:
    """Return each call's durations in seconds.

    They total about `seconds`, with at least one a round. The calls take short turns, so that a
    spell of background noise affects them all equally.
    """
    rounds = round_count(seconds)
    turn_seconds = seconds / rounds
    durations: list[list[float]] = [[] for _ in calls]
    collecting = gc.isenabled()
    gc.disable()
    try:
        for call in calls:
            call()  # The first call allocates and chooses kernels, and may outlast the warm-up.
            _repeat(call, warm_up_seconds(seconds), clock)
        for _ in range(rounds):
            for call, own in zip(calls, durations, strict=True):
                if len(calls) > 1:
                    call()  # The previous turn pushed this model out of the caches.
                own += _repeat(call, turn_seconds, clock)
    finally:
        if collecting:
            gc.enable()
    return durations


def summarize(durations: Sequence[float]) -> dict[str, float]:
    milliseconds = np.asarray(durations) * 1000
    summary = {"latency_mean_ms": float(milliseconds.mean())}
    for percent in (50, 90, 99):
        summary[f"latency_p{percent}_ms"] = float(np.percentile(milliseconds, percent))
    return {**summary, "calls": len(durations)}


def _repeat(call: Callable[[], object], seconds: float, clock: Callable[[], float]) -> list[float]:
    durations = []
    deadline = clock() + seconds
    while True:
        start = clock()
        call()
        end = clock()
        durations.append(end - start)
        if end >= deadline:
            return durations
