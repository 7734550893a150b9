"""Deciding whether a pair is a copy, by how much the set's other pictures differ."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.data.copies.alignment import compared
from pipeline.data.copies.descriptors import Matches, describer, nearest
from pipeline.data.copies.filters import POSES
from profiling.runtimes.runner import Floats, Images

COPY, FRAME = 0.15, 0.3
"""The largest share of their detail in which two copies may differ, and two frames."""
SAVING_NOISE = 0.25
"""Saving a smooth photo again changes its blurred thumbnail by about this many grey levels, and a
rough photo's by more."""
EXPOSURE_WEIGHT = 0.1
"""A change of mean brightness counts as a difference too, with this weight."""
SLACK, LEAD = 0.05, 0.5
"""A copy may differ by the noise of saving, plus the share `SLACK` of what its near rivals differ
by. It may never differ by more than the share `LEAD`, so a fixed camera's frames are not copies."""
MOST_WITHOUT_RIVALS = 2.5
"""In a set that is too small to have rivals, a copy may differ by this many grey levels."""
STANDS_OUT, CLOSE = 0.4, 0.1
"""A pair stands out if its mismatch is this much lower than is usual in the set. It is then a copy
if it differs by less than the share `CLOSE` of what far rivals differ by."""
RIVALS, NEAR_RANK, FAR_PARTS = 256, 4, 8
"""A picture's rivals come from a sample of the set, sorted by likeness to it. The near ones follow
the first few, which may be its copies. The far ones follow the first eighth of the sample."""


def judged(queries: Images, known: Images, matches: Matches) -> tuple[NDArray[Any], ...]:
    """Return each match's difference, whether it is a copy, and whether it is at least a frame."""
    mismatches, shading, exposures, roughness = compared(queries, known, matches)
    differences, is_frame = shading + EXPOSURE_WEIGHT * exposures, mismatches <= FRAME
    if len(known) <= NEAR_RANK or not is_frame.any():
        return differences, (mismatches <= COPY) & (differences < MOST_WITHOUT_RIVALS), is_frame
    others = (describe := describer(sample := known[:RIVALS]))(sample, 1, 1)

    def rivals(pictures: Images, rank: int) -> Floats:
        """Return the least mismatch and difference of each picture's three rivals from `rank`."""
        found = nearest(describe(pictures, 1, POSES), others, range(rank, rank + 3), -2, False)
        measures = compared(pictures, sample, found[np.argsort(found[:, 0])])
        return np.asarray(measures[:2].reshape(2, len(pictures), -1).min(axis=2))

    # Near rivals can be frames of the same clip, so a varied set is also judged as a whole. The
    # pictures whose far rivals are still their own copies have no say in what is usual.
    far = rivals(sample[:128], max(NEAR_RANK, len(sample) // FAR_PARTS))
    close = CLOSE * np.quantile(far[1], 0.8)
    stands_out = mismatches < np.quantile(far[0, far[1] >= close], 0.25) - STANDS_OUT
    is_clear = stands_out & (differences < close)
    if (in_doubt := is_frame & ~is_clear).any():
        columns, places = np.unique(matches[in_doubt, 1], return_inverse=True)
        near = rivals(known[columns], NEAR_RANK)[1, places]
        limits = np.minimum(SAVING_NOISE * roughness[in_doubt] + SLACK * near, LEAD * near)
        is_clear[in_doubt] = differences[in_doubt] < limits
    return differences, (mismatches <= COPY) & is_clear, is_frame & (is_clear | stands_out)
