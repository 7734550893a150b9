"""Proposing each picture's likeliest partners, so that few pairs have to be aligned."""

from collections.abc import Iterator

import numpy as np

from pipeline.data.copies.alignment import Indices
from pipeline.data.copies.pictures import POSES, blurred, grid, posed, sampled
from profiling.runtimes.runner import Floats, Images

CELLS, REACH = 12, 0.28
"""A picture is sampled on a grid of this many cells a side, this far either way from its centre."""
LENGTH = 32
"""The number of values in a descriptor."""
SHIFTS = [[[1, 0, y], [0, 1, x]] for y in (0, -0.035, 0.035) for x in (0, -0.035, 0.035)]
TILTS = [
    [[np.cos(a), np.sin(a), 0], [-np.sin(a), np.cos(a), 0]] for a in np.radians([-10, -5, 5, 10])
]
VIEWS = np.array(SHIFTS + TILTS, np.float32)
"""The moves under which a picture can be described. The first leaves it as it is."""
JITTER = (0.05, 0.05, 0.025)
"""The deviation of the random zooms, tilts and shifts that a descriptor learns to overlook."""
SAMPLE, RIDGE = 1024, 0.05
_SCORES_AT_ONCE = 4 * 10**6


class Describer:
    """Turns pictures into short vectors, whose dot product is high for a photo and its copy.

    The vectors keep what tells the pictures of one set apart, and drop what a small move changes.
    This is linear discriminant analysis, in which each picture and its moved self are a class.
    """

    def __init__(self, pictures: Images) -> None:
        sample = pictures[np.linspace(0, len(pictures) - 1, SAMPLE).astype(int)]
        moves = VIEWS[0] + np.random.default_rng(0).normal(0, JITTER, (SAMPLE, 2, 3)).astype("f4")
        still, moved = (_cells(sample, move).reshape(SAMPLE, -1) for move in (VIEWS[0], moves))
        values, vectors = np.linalg.eigh(np.cov((moved - still).T))
        whiten = vectors / np.sqrt(values + RIDGE * values.mean() + 1e-9)
        axes = whiten @ np.linalg.eigh(np.cov((moved @ whiten).T))[1][:, -LENGTH:]
        self._mean, self._axes = moved.mean(axis=0), axes.astype(np.float32)

    def __call__(self, pictures: Images, views: int = 1, poses: int = 1) -> Floats:
        """Return an array of variants x pictures x `LENGTH`, for the first views or poses."""
        found = np.empty((views, poses, len(pictures), LENGTH), np.float32)
        for view, block in np.ndindex(views, -(-len(pictures) // 256)):
            cells = _cells(pictures[(rows := slice(256 * block, 256 * block + 256))], VIEWS[view])
            turned = np.array([posed(cells, pose) for pose in range(poses)])
            found[view, :, rows] = _unit(
                (turned.reshape(poses, -1, CELLS**2) - self._mean) @ self._axes
            )
        return found.reshape(views * poses, -1, LENGTH)


def nearest(
    own: Floats, others: Floats, ranks: range, least: float = -1, earlier: bool = False
) -> Indices:
    """Return the matches at `ranks` in each picture's list of `others`, where 0 is the likeliest.

    `own` has descriptors for each pose and `others` for each view. Matches that score under `least`
    are left out. With `earlier`, both describe the same pictures, and each picture is matched only
    with those before it.
    """
    found, step = [], min(128, max(8, _SCORES_AT_ONCE // (POSES * others.shape[1])))
    for start in range(0, own.shape[1], step):
        block = own[:, start : start + step]
        rows, views = np.arange(block.shape[1]), others[:, : start + step] if earlier else others
        scores = (flat := block.reshape(-1, LENGTH)) @ views[0].T
        for view in views[1:]:
            np.maximum(scores, flat @ view.T, out=scores)
        best = (scores := scores.reshape(POSES, len(rows), -1)).max(axis=0)
        if earlier:
            best[:, start:][rows[:, None] <= rows] = -np.inf
        for rank in range(ranks.stop):
            columns = best.argmax(axis=1)
            if rank in ranks:
                poses = scores[:, rows, columns].argmax(axis=0)
                found.append(np.c_[start + rows, columns, poses][best[rows, columns] >= least])
            best[rows, columns] = -np.inf
    return np.concatenate(found)


def leaves(
    points: Floats, rows: Indices, size: int, chance: np.random.Generator
) -> Iterator[Indices]:
    """Halve `rows` along random directions until each part has at most `size` nearby points."""
    if len(rows) <= size:
        yield np.sort(rows)
        return
    # The line through two of the points tends to follow a direction in which they are spread out.
    one, another = points[chance.choice(rows, 2, replace=False)]
    for half in np.array_split(rows[np.argsort(points[rows] @ (one - another))], 2):
        yield from leaves(points, half, size, chance)


def _cells(pictures: Images, moves: Floats) -> Floats:
    side = pictures.shape[1]
    points = side * moves @ grid(np.linspace(-REACH, REACH, CELLS))
    cells = sampled(blurred(pictures, side / 30), points)
    return _unit(cells - cells.mean(axis=1, keepdims=True)).reshape(-1, CELLS, CELLS)


def _unit(rows: Floats) -> Floats:
    return np.asarray(rows / (np.linalg.norm(rows, axis=-1, keepdims=True) + 1e-2))
