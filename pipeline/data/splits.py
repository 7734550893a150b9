"""Drawing the splits that a source lacks, from its pixels alone."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from pipeline.data.sources.listing import TEST, TRAIN, VAL
from profiling.errors import InputError

# Each split takes this share of the training images, up to about this many images.
DRAWS = {TEST: (0.2, 10_000), VAL: (0.1, 5_000)}


NEW = -1


def complete_splits(
    splits: NDArray[np.int64],
    labels: NDArray[np.int64],
    hashes: NDArray[np.void],
    before: NDArray[np.int64] | None = None,
    groups: NDArray[np.int64] | None = None,
) -> NDArray[np.int64]:
    """Draw each split that the source lacks, from the first training images of each class.

    The images come in order of their hashes. That order is a shuffle which depends on no file name
    and on no library's random numbers, and it puts the copies of an image side by side.

    `before` is the split that each image had in an earlier run, or NEW. Images keep those splits,
    and only new images are drawn. Images with the same number in `groups` stay in one split.
    """
    before = np.full_like(splits, NEW) if before is None else before
    can_train = np.isin(labels, labels[np.isin(before, (TRAIN, NEW))])
    # A new class made only of earlier test images needs some of them to train on.
    before = np.where(can_train, before, NEW)
    splits = np.where(before == TRAIN, TRAIN, splits)
    for split, (share, most) in DRAWS.items():
        if (splits == split).any():
            continue
        share = min(share, most / int((splits == TRAIN).sum()))
        splits[(splits == TRAIN) & (before == split)] = split
        sizes = np.bincount((labels if groups is None else groups)[splits == TRAIN])
        new = np.flatnonzero((splits == TRAIN) & (before == NEW))
        are_too_few = np.bincount(labels[new], minlength=1).max() < 2
        if split == VAL and not (splits == VAL).any() and are_too_few:
            # The earlier run trained on its validation images, and there are too few new ones.
            new = np.flatnonzero(splits == TRAIN)
        new = new[np.argsort(labels[new], kind="stable")]
        for members in np.split(new, np.flatnonzero(np.diff(labels[new])) + 1):
            drawn = members[: _count_to_draw(hashes[members], share)]
            if groups is not None and sizes[groups[members]].max(initial=1) > 1:
                whole = _whole_groups(groups[members], sizes, max(1, round(share * len(members))))
                drawn = members[whole] if whole.any() else drawn
            splits[drawn] = split
        if not (splits == split).any():
            raise InputError(
                "There are too few images to hold any out for validation and testing. "
                "Give each class at least three."
            )
    return splits


def _count_to_draw(hashes: NDArray[np.void], share: float) -> int:
    """Count how many of a class's images to draw, leaving at least one to train on.

    The count grows to include all copies of the last image, unless that would take over half of the
    class.
    """
    if len(hashes) < 2:
        return 0
    count = max(1, round(share * len(hashes)))
    with_copies = count + int((hashes[count:] == hashes[count - 1]).sum())
    return with_copies if with_copies <= len(hashes) // 2 else count


def _whole_groups(
    groups: NDArray[np.int64], sizes: NDArray[np.intp], wanted: int
) -> NDArray[np.bool_]:
    """Choose the first groups that add up to `wanted` of a class's images, or come closest.

    A group stays in training if it includes an image of another class, or one that an earlier run
    trained on.
    """
    counts = Counter(groups.tolist())
    free = [group for group, count in counts.items() if count == sizes[group]]
    chosen, left = [], wanted
    for group in free:
        if counts[group] <= left and counts[group] < len(groups):
            chosen.append(group)
            left -= counts[group]
    if not chosen and len(counts) > 1 and free:
        chosen = [min(free, key=counts.__getitem__)]
    return np.isin(groups, chosen)
