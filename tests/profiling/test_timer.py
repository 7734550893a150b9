import numpy as np
import pytest

from profiling.timing.timer import MIN_ROUNDS, summarize, time_calls


class Machine:
    """A simulated clock, which only the timed calls move."""

    def __init__(self, slowdown=lambda now: 1):
        self.now, self.slowdown = 0.0, slowdown

    def model(self, seconds):
        def call():
            self.now += seconds * self.slowdown(self.now)

        return call

    def time(self, costs, seconds):
        return time_calls([self.model(cost) for cost in costs], seconds, lambda: self.now)


def test_each_model_gets_its_own_durations_and_its_share_of_time():
    fast, slow = Machine().time([0.001, 0.007], seconds=2)
    assert (fast, slow) == (pytest.approx([0.001] * len(fast)), pytest.approx([0.007] * len(slow)))
    assert (sum(fast), sum(slow)) == pytest.approx((2, 2), rel=0.06)


def test_warm_up_is_not_counted():
    (durations,) = Machine(lambda now: 50 if now < 0.15 else 1).time([0.001], seconds=1)
    assert max(durations) == pytest.approx(0.001)


def test_a_model_slower_than_its_time_is_still_called_in_every_round():
    assert len(Machine().time([5.0], seconds=0.1)[0]) == MIN_ROUNDS


def test_a_noisy_spell_does_not_reorder_models():
    # Timed one after the other, the faster model would take the whole spell and seem twice as slow.
    timings = Machine(lambda now: 2 if now < 3.5 else 1).time([0.0010, 0.0011], seconds=3)
    fast, slow = map(summarize, timings)
    assert slow["latency_mean_ms"] / fast["latency_mean_ms"] == pytest.approx(1.1, rel=0.03)
    assert fast["latency_p50_ms"] < slow["latency_p50_ms"]


def test_percentiles_are_in_milliseconds():
    assert summarize(np.arange(101) / 1000) == pytest.approx(
        {
            "latency_mean_ms": 50,
            "latency_p50_ms": 50,
            "latency_p90_ms": 90,
            "latency_p99_ms": 99,
            "calls": 101,
        }
    )
