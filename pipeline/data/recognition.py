"""Knowing a training photo again after it was saved anew, scaled, mirrored or turned."""

import numpy as np
from numpy.typing import NDArray

from pipeline.data.dataset import Photos
from pipeline.data.identity import Seen
from pipeline.data.likeness import coarse_colours, likeliest, posed, thumbnails
from profiling.runtimes.runner import Images

SIDE = 12
"""Of the thumbnails that a run keeps."""
MOST_KEPT = 100_000
MOST_DIFFERENCE = 3.0
MOST_OF_THE_CONTRAST = 0.15
"""In levels on average, and as a share of the photo's own contrast."""
CLEAR_LEAD = 0.5
"""From a fixed camera many photos are that close. A copy is much closer than the last of the
`CANDIDATES`, of which others may be copies too."""
CANDIDATES = 4
_PAIRS_AT_ONCE = 10**7


def thumbnails_to_keep(trained_on: list[Photos], earlier: Seen) -> Images:
    """Each once, with those of the runs before."""
    parts = [
        thumbnails((x.split.images[row] for row in x.rows[:MOST_KEPT]), SIDE) for x in trained_on
    ]
    every = np.concatenate([*parts, earlier.thumbnails.reshape(-1, SIDE, SIDE, 3)])
    rows = np.unique(every.reshape(len(every), -1).view(f"V{every[0].size}"))
    return rows.view(np.uint8).reshape(-1, SIDE, SIDE, 3)


def are_known(small: Images, known: Images) -> NDArray[np.bool_]:
    """Whether each thumbnail is of the same photo as one of `known`."""
    found, count = np.zeros(len(small), bool), min(CANDIDATES, len(known))
    if not count:
        return found
    colours, step = coarse_colours(known), max(1, _PAIRS_AT_ONCE // len(known))
    for start in range(0, len(small), step):
        scores, poses = likeliest(coarse_colours(small[start : start + step]), colours)
        for row, best in enumerate(np.argpartition(scores, -count, axis=1)[:, -count:]):
            own = small[start + row, None].astype(np.float32)
            turned = np.concatenate([posed(own, pose) for pose in poses[row, best]])
            nearest, *others = np.sort(np.abs(turned - known[best]).mean(axis=(1, 2, 3)))
            contrast = own.std(axis=(1, 2)).mean()
            is_close = nearest <= min(MOST_DIFFERENCE, MOST_OF_THE_CONTRAST * contrast)
            found[start + row] = is_close and nearest <= CLEAR_LEAD * max(others, default=np.inf)
    return found
