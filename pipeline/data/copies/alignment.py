"""Aligning two pictures, and measuring what still differs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.data.copies.descriptors import Matches
from pipeline.data.copies.filters import blurred, grid, posed, sampled
from profiling.runtimes.runner import Floats, Images

IDENTITY = np.eye(2, 3, dtype=np.float32)


def compared(queries: Images, known: Images, matches: Matches) -> Floats:
    """Return the four measures of `_aligned` as rows, with a column for each match."""
    found = np.zeros((4, len(matches)), np.float32)
    for start in range(0, len(matches), 32):
        pairs = [(posed(queries[q], pose), known[k]) for q, k, pose in matches[start : start + 32]]
        found[:, start : start + 32] = _aligned(*np.stack(pairs, axis=1, dtype=np.float32))
    return found


def _aligned(first: Floats, second: Floats) -> tuple[Floats, ...]:
    """Move `second` onto `first` by the Lucas-Kanade method, and measure what still differs.

    Four measures are returned. The mismatch is the share of their detail that differs, from 0 to
    1. The shading is how far the blurred pictures differ once brightness and contrast are matched,
    and the exposure is the change of mean brightness, both in grey levels. The roughness is 1 for a
    smooth picture, and grows with its edges. All leave out the margins, which a shift spoils.
    """
    margin, warps = round((side := first.shape[1]) / 6), np.tile(IDENTITY, (len(first), 1, 1))

    def middle(pictures: Any, stride: int = 1) -> Any:
        return pictures[:, margin:-margin:stride, margin:-margin:stride].reshape(len(first), 1, -1)

    # A pass on coarse detail catches large moves, and a pass on fine detail makes the warp exact.
    for narrow, wide, stride, steps in ((1.5, 2.2, 2, 5), (0.8, 1.3, 1, 3)):
        own, other = _detail(first, narrow, wide), blurred(_detail(second, narrow, wide), 0, 2)
        points = grid(np.arange(margin, side - margin, stride) - (side - 1) / 2)
        slopes = [middle(slope, stride) * points for slope in np.gradient(own, axis=(1, 2))]
        # The blurred term lets one picture be softer than the other, as a scaled copy is.
        terms = np.hstack([middle(own, stride), middle(own - blurred(own, 0.7), stride), *slopes])
        for solver in [_solver(terms)] * steps:
            moved = sampled(other, 2 * warps @ points)[:, None]
            warps -= (weights := solver @ moved.swapaxes(1, 2))[:, 2:].reshape(-1, 2, 3)
    # Pixels that fall near the edge of `second`, or past it, are left out unless they are many.
    inside = np.abs(warps @ points).max(axis=1, keepdims=True) < (side - margin) / 2
    inside[is_apart := inside.mean(axis=(1, 2)) < 0.7] = True
    mismatch = (_residual(terms, moved, inside) + 1e-3) / ((moved**2 * inside).mean((1, 2)) + 1e-3)
    # A picture is no copy of its negative, nor of one that it overlaps only in part.
    mismatch[(weights[:, 0, 0] <= 0) | is_apart] = 1

    # A small error of alignment shows most at strong edges, so those count for less.
    soft, moved = blurred(first, 1), sampled(blurred(second, 1, 2), 2 * warps @ points)[:, None]
    trust = inside / (1 + middle(np.abs(blurred((first - soft) ** 2, 1))) / 4)
    trust /= (smoothness := trust.mean(axis=2, keepdims=True))
    own_mean, mean = ((x * trust).mean(axis=2, keepdims=True) for x in (middle(soft), moved))
    terms = np.hstack([middle(soft) - own_mean, middle(soft - blurred(first, 1.3))])
    shading = np.sqrt(_residual(terms, moved - mean, trust))
    return mismatch, shading, np.abs(mean - own_mean).ravel(), smoothness.ravel() ** -0.5


def _detail(pictures: Floats, narrow: float, wide: float) -> Floats:
    """Return a difference of Gaussians, scaled so that all edges over a grey level count alike."""
    detail = blurred(pictures, narrow) - blurred(pictures, wide)
    return np.asarray(detail / np.sqrt(np.abs(blurred(detail**2, wide)) + 1))


def _solver(terms: Floats) -> Floats:
    """Return the matrices that fit a weighted sum of `terms` to any values, by least squares."""
    normal, identity = terms @ terms.swapaxes(1, 2), np.eye(terms.shape[1])
    return np.asarray(np.linalg.inv(normal + identity * (1e-4 * normal + 1e-3)) @ terms, np.float32)


def _residual(terms: Floats, values: Floats, trust: NDArray[Any]) -> Floats:
    """Return the mean square of what `terms` cannot explain, with pixels weighted by `trust`."""
    terms, values = (each * np.sqrt(trust, dtype=np.float32) for each in (terms, values))
    return np.asarray(((values - values @ _solver(terms).swapaxes(1, 2) @ terms) ** 2).mean((1, 2)))
