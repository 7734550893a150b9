"""Choose the probability below which an answer is unsure."""

import math

import numpy as np
from numpy.typing import NDArray

Shares = NDArray[np.float64]
SHARE_KEPT = 0.9
LEAST_SHARE_KEPT = 0.1
NOISE_MARGIN = 0.02
"""Other frames of noise can score a little more than those that were tried."""
PRIOR_IMAGES = 2.0
"""The probabilities are already calibrated. The fit trusts them as much as this many images."""


def keeping(share: float, confidences: Shares) -> float:
    return float(np.quantile(confidences, 1 - share, method="lower"))


def above_noise(confidences: Shares, of_noise: Shares) -> float:
    """The lowest threshold that keeps broken frames unsure, or the default one if that is lower.

    An accurate model meets a wanted accuracy at any threshold, even one at which noise is sure.
    """
    return min(float(of_noise.max()) + NOISE_MARGIN, keeping(SHARE_KEPT, confidences))


def for_accuracy(
    wanted: float, confidences: Shares, right: Shares, lowest: float = 0
) -> tuple[float, str | None]:
    """Return the lowest threshold at which sure answers have the `wanted` accuracy, and any doubt.

    The doubt says why the held-out answers cannot support that accuracy, and is None if they can.
    `right` is how likely each answer is to be right. A plain count would depend on a few mistakes,
    so the chance of being right comes from a logistic curve fitted to all answers (Platt 1999).
    The threshold is never under `lowest`.
    """
    order = np.argsort(-confidences, kind="stable")
    expected = np.cumsum(_chances(confidences, right)[order]) / np.arange(1, len(order) + 1)
    least = math.ceil(LEAST_SHARE_KEPT * len(order))
    kept = max(least, int((expected >= wanted).sum()))
    # By the rule of three, it takes this many answers to show the accuracy even if none is wrong.
    needed = math.ceil(3 / (1 - wanted) - 1e-9)
    doubt = None
    if expected[kept - 1] < wanted and len(order) >= needed:
        doubt = f"the surest tenth of held-out answers scores only {expected[kept - 1]:.0%}"
    elif kept < needed:
        doubt = f"it takes {needed:,} sure held-out answers to show that, and there are {kept:,}"
    return max(float(confidences[order[kept - 1]]), lowest), doubt


def _chances(confidences: Shares, right: Shares) -> Shares:
    odds = np.log(confidences) - np.log1p(-confidences.clip(max=1 - 1e-6))
    inputs, start = np.stack([odds, np.ones_like(odds)], axis=1), np.array([1.0, 0.0])
    # This step size cannot overshoot, because a logistic curve's slope is at most a quarter.
    step = np.linalg.inv(inputs.T @ inputs / 4 + PRIOR_IMAGES * np.eye(2))
    weights = start
    for _ in range(300):
        chances: Shares = (1 + np.tanh(inputs @ weights / 2)) / 2
        weights = weights + step @ (inputs.T @ (right - chances) - PRIOR_IMAGES * (weights - start))
    return chances
