"""Laying one picture over another, and measuring what still differs."""

import numpy as np
from numpy.typing import NDArray

from pipeline.data.copies.pictures import blurred, grid, posed, sampled
from profiling.runtimes.runner import Floats, Images

MARGIN = 1 / 6
"""This share of each side is left out, since a shift or a tilt fills it with something else."""
PASSES = ((1.5, 2.2, 2, 5), (0.8, 1.3, 1, 3))
"""Alignment goes from coarse to fine. Each pass has the two blurs whose difference is its detail,
the stride between the pixels that it compares, and its number of steps."""
NOISE = 1.0
"""Detail that is fainter than this many grey levels is mostly noise, and is not amplified."""
_AT_ONCE = 32

Indices = NDArray[np.intp]


def compare(queries: Images, known: Images, matches: Indices) -> Floats:
    """Return a row of mismatches and a row of differences, with a column for each match.

    A match is the index of a query, the index of a known picture, and the query's pose. The
    mismatch is the share of their detail that the two do not have in common, from 0 to 1. The
    difference is in grey levels, and includes the slow shading that the detail leaves out.
    """
    found = np.zeros((2, len(matches)), np.float32)
    for start in range(0, len(matches), _AT_ONCE):
        part = matches[start : start + _AT_ONCE]
        turned = np.array([posed(queries[row], pose) for row, _, pose in part], np.float32)
        found[:, start : start + _AT_ONCE] = _aligned(turned, known[part[:, 1]].astype(np.float32))
    return found


def _aligned(first: Floats, second: Floats) -> tuple[Floats, Floats]:
    """Move `second` onto `first` by an affine warp, which the Lucas-Kanade method finds."""
    count, side = first.shape[:2]
    margin, warps = round(MARGIN * side), np.tile(np.eye(2, 3, dtype=np.float32), (count, 1, 1))

    def middle(pictures: Floats, stride: int = 1) -> Floats:
        return pictures[:, margin:-margin:stride, margin:-margin:stride].reshape(count, 1, -1)

    for narrow, wide, stride, steps in PASSES:
        own, other = _detail(first, narrow, wide), blurred(_detail(second, narrow, wide), 0, 2)
        points = grid(np.arange(margin, side - margin, stride) - (side - 1) / 2)
        slopes = [middle(slope, stride) * points for slope in np.gradient(own, axis=(1, 2))]
        # The blurred term lets one picture be softer than the other, as a scaled copy is.
        terms = np.hstack([middle(own, stride), middle(own - blurred(own, 0.7), stride), *slopes])
        solver = _solver(terms)
        for _ in range(steps):
            moved = sampled(other, 2 * warps @ points)[..., None]
            weights = solver @ moved
            warps -= weights[:, 2:].reshape(-1, 2, 3)
    # Two flat pictures have nothing in common, and neither have a picture and its negative.
    mismatch = (_unexplained(terms, moved) + 1e-3) / (np.square(moved).mean(axis=(1, 2)) + 1e-3)
    mismatch[weights[:, 0, 0] <= 0] = 1

    # A small error of alignment shows most at strong edges, so those count for less.
    soft = blurred(first, 1)
    trust = 1 / (1 + middle(np.abs(blurred((first - soft) ** 2, 1))) / (2 * NOISE) ** 2)
    trust = np.sqrt(trust / trust.mean(axis=2, keepdims=True))
    level = middle(soft) - middle(soft).mean(axis=2, keepdims=True)
    terms = np.hstack([level, middle(soft - blurred(first, 1.3)), np.ones_like(level)]) * trust
    moved = sampled(blurred(second, 1, 2), 2 * warps @ points)[..., None]
    moved -= moved.mean(axis=1, keepdims=True)
    return mismatch, np.sqrt(_unexplained(terms, moved * trust.swapaxes(1, 2)))


def _detail(pictures: Floats, narrow: float, wide: float) -> Floats:
    """Return a difference of Gaussians, scaled so that faint and strong edges count alike."""
    detail = blurred(pictures, narrow) - blurred(pictures, wide)
    return np.asarray(detail / np.sqrt(np.abs(blurred(detail**2, wide)) + NOISE**2))


def _solver(terms: Floats) -> Floats:
    """Return the matrices that fit a weighted sum of `terms` to any values, by least squares."""
    normal, identity = terms @ terms.swapaxes(1, 2), np.eye(terms.shape[1])
    return np.linalg.inv(normal * (1 + 1e-4 * identity) + 1e-3 * identity).astype("f4") @ terms


def _unexplained(terms: Floats, values: Floats) -> Floats:
    fitted = terms.swapaxes(1, 2) @ (_solver(terms) @ values)
    return np.asarray(np.square(values - fitted).mean(axis=(1, 2)))
