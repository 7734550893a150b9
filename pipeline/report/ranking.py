"""The ranking rule, the Pareto front, and when two accuracies are a tie."""

from typing import Any

import numpy as np
import pandas as pd

CLOSE_POINTS = 2
"""Size and speed make up for no more accuracy than this, however few the test images."""
RULE = (
    "Each target and runtime is ranked on its own. First come the rows that fit their budget and "
    f"are within {CLOSE_POINTS} points of the most accurate that does, then the others that fit, "
    "then those over budget, then the untrained. In each group, a row's places by file size, "
    "accuracy and median latency are added up; the lowest sum wins, and accuracy breaks a tie. A "
    "row is on the Pareto front if no trained row is at least as good on all three and better on "
    "one."
)
TIE_RULE = (
    "Accuracy is on the test split, through the exported file, with its 95% Wilson interval. "
    "Two accuracies are a tie when the 95% interval of their difference includes zero. The "
    "intervals cover the choice of test images, not the luck of a seed."
)
GROUP = ["target", "runtime"]
_Z = 1.96


def accuracy_interval(accuracy: Any, images: int) -> tuple[Any, Any]:
    """Wilson's interval, for a number or a column."""
    extra = _Z**2 / images
    middle = (accuracy + extra / 2) / (1 + extra)
    half = _Z * np.sqrt(accuracy * (1 - accuracy) / images + extra / (4 * images)) / (1 + extra)
    return np.maximum(middle - half, 0), np.minimum(middle + half, 1)


def is_tie(first: float, second: float, images: int) -> bool:
    """Newcombe's interval for a difference, made from the two Wilson intervals."""
    low, high = sorted((first, second))
    below = high - accuracy_interval(high, images)[0]
    above = accuracy_interval(low, images)[1] - low
    return bool(high - low <= np.hypot(below, above))


def is_close(accuracy: Any, best: float) -> Any:
    """For a number or a column."""
    return np.round(100 * (best - accuracy), 6) <= CLOSE_POINTS


def rank(table: pd.DataFrame) -> pd.DataFrame:
    """Add `rank` and `pareto`, and order the rows by them within each target and runtime."""
    groups = [_rank_group(group) for _, group in table.groupby(GROUP, sort=False)]
    return pd.concat(groups, ignore_index=True)


def _rank_group(group: pd.DataFrame) -> pd.DataFrame:
    axes = group[["file_bytes", "latency_p50_ms"]].assign(error=1 - group["accuracy"])
    untrained = group["accuracy"].isna()
    fits = group["within_budget"]
    leads = fits & is_close(group["accuracy"], group["accuracy"][fits].max())
    tier = (~leads).astype(int) + ~fits + 2 * untrained
    order = pd.DataFrame(
        {"tier": tier, "places": axes.groupby(tier).rank().sum(axis=1), "error": axes["error"]}
    )
    points = axes.to_numpy(dtype=float)
    # An untrained row's error is NaN, which compares false: it dominates nothing.
    no_worse = (points[:, None] <= points[None]).all(axis=2)
    better = (points[:, None] < points[None]).any(axis=2)
    ranked = group.assign(pareto=~untrained & ((no_worse & better).sum(axis=0) == 0))
    ranked = ranked.loc[order.sort_values(list(order.columns), kind="stable").index]
    return ranked.assign(rank=range(1, len(ranked) + 1))
