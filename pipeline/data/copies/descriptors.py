"""Short descriptors of pictures, which propose the pairs that are worth aligning."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.data.copies.filters import POSES, blurred, grid, posed, sampled
from profiling.runtimes.runner import Floats, Images

CELLS, LENGTH = 12, 32
"""A descriptor has `LENGTH` values, made from a square grid of `CELLS` grey levels a side."""
_SHIFTS = [[[1, 0, y], [0, 1, x]] for y in (0, -0.035, 0.035) for x in (0, -0.035, 0.035)]
_TILTS = [[[1, a / b, 0], [-a * b, 1, 0]] for a in (-0.16, 0.16) for b in (0.5, 1, 2)]
VIEWS = np.array(_SHIFTS + _TILTS, np.float32)
"""The affine moves under which a picture is described. The first leaves it as it is. A tilt comes
in three forms, since a thumbnail squeezes a tall or a wide photo into a square."""

Matches = NDArray[np.intp]


def describer(known: Images) -> Callable[[Images, int, int], Floats]:
    """Return a function that gives pictures short vectors, whose dot product is high for copies.

    The vectors keep what tells the known pictures apart, and drop what a small move changes. This
    is linear discriminant analysis, in which each picture and its moved self are one class.
    """
    sample = known[np.arange(1024) % len(known)]
    jitter = np.random.default_rng(0).normal(0, (0.05, 0.05, 0.025), (len(sample), 2, 3))
    still, moved = (_cells(sample, moves) for moves in (VIEWS[0], VIEWS[0] + jitter))
    values, vectors = np.linalg.eigh(np.cov((moved - still).T))
    whiten = vectors / np.sqrt(values + 0.05 * values.mean() + 1e-9)
    axes = (whiten @ np.linalg.eigh(np.cov((moved @ whiten).T))[1][:, -LENGTH:]).astype(np.float32)
    orders = [posed(np.arange(CELLS**2).reshape(CELLS, -1), pose).ravel() for pose in range(POSES)]

    def describe(pictures: Images, views: int, poses: int) -> Floats:
        """Return an array of variants x pictures x `LENGTH`, for the first views or poses."""
        found = np.empty((views, poses, len(pictures), LENGTH), np.float32)
        for view, at in [(v, n) for v in range(views) for n in range(0, len(pictures), 256)]:
            cells = _cells(pictures[at : at + 256], VIEWS[view])[:, orders[:poses]]
            found[view, :, at : at + 256] = _unit((cells - moved.mean(0)).swapaxes(0, 1) @ axes)
        return found.reshape(views * poses, -1, LENGTH)

    return describe


def nearest(own: Floats, others: Floats, ranks: range, least: float, once: bool) -> Matches:
    """Return the matches at `ranks` in each picture's list of `others`, where 0 is the likeliest.

    `own` has descriptors for each pose, and `others` for each view. Matches that score under
    `least` are left out. With `once`, both describe the same pictures, and each is matched only
    with those before it. Then many copies of one photo form one tree, and not several cliques.
    """
    found, step = [], min(128, max(8, 500_000 // others.shape[1]))
    for start in range(0, own.shape[1], step):
        block, views = own[:, start : start + step], others[:, : start + step if once else None]
        rows, scores = np.arange(block.shape[1]), (flat := block.reshape(-1, LENGTH)) @ views[0].T
        for view in views[1:]:
            np.maximum(scores, flat @ view.T, out=scores)
        best = (scores := scores.reshape(POSES, len(rows), -1)).max(axis=0)
        if once:
            best[:, start:][rows[:, None] <= rows] = -np.inf
        for rank in range(ranks.stop):
            poses = scores[:, rows, columns := best.argmax(axis=1)].argmax(axis=0)
            is_kept = (best[rows, columns] >= least) & (rank in ranks)
            found.append(np.stack([start + rows, columns, poses], axis=1)[is_kept])
            best[rows, columns] = -np.inf
    return np.concatenate(found)


def _cells(pictures: Images, moves: NDArray[Any]) -> Floats:
    """Sample the middle of each picture on a coarse grid, at a standard brightness and contrast."""
    points = (side := pictures.shape[1]) * moves @ grid(np.linspace(-0.28, 0.28, CELLS))
    cells = sampled(blurred(pictures, side / 30), points.astype(np.float32))
    return _unit(cells - cells.mean(axis=1, keepdims=True))


def _unit(rows: Floats) -> Floats:
    return np.asarray(rows / (np.linalg.norm(rows, axis=-1, keepdims=True) + 1e-2))
