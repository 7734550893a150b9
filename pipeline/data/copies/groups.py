"""Joining linked pairs into groups."""

import numpy as np
from numpy.typing import NDArray

from pipeline.data.copies.alignment import Indices
from pipeline.data.copies.finder import Links

MOST_OF_A_CLASS = 0.7
"""A chain of frames that holds more of its class than this is a fixed camera's view, not a clip."""

Numbers = NDArray[np.int64]


def connected(hashes: NDArray[np.void], pairs: Indices) -> Numbers:
    """Return a group number for each image. Equal hashes share a number, and so does each pair."""
    return _joined(np.unique(hashes, return_inverse=True)[1].astype(np.int64), pairs)


def split_groups(hashes: NDArray[np.void], labels: Numbers, links: Links) -> Numbers:
    """Return a group number for each image, such that a group must stay in one split or fold.

    Copies share a number whatever their labels. Frames share one only within a class, and not if
    their chain holds most of that class, since the class could then not be split at all.
    """
    groups = connected(hashes, links.copies)
    pairs = links.frames[labels[links.frames[:, 0]] == labels[links.frames[:, 1]]]
    chains = _joined(groups, pairs) * (labels.max(initial=0) + 1) + labels
    _, places, sizes = np.unique(chains, return_inverse=True, return_counts=True)
    is_clip = sizes[places] <= MOST_OF_A_CLASS * np.bincount(labels)[labels]
    return _joined(groups, pairs[is_clip[pairs[:, 0]]])


def _joined(groups: Numbers, pairs: Indices) -> Numbers:
    """Merge the groups of each pair of images. A merged group takes the lowest of its numbers."""
    leaders, ends = np.arange(len(groups), dtype=np.int64), groups[pairs]
    while len(ends := ends[ends[:, 0] != ends[:, 1]]):
        np.minimum.at(leaders, ends.max(axis=1), ends.min(axis=1))
        while (leaders != leaders[leaders]).any():
            leaders = leaders[leaders]
        ends = leaders[ends]
    return leaders[groups]
