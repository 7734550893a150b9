"""Finding near-copies: the same photo scaled, saved again or barely moved.

Images are sorted by a perceptual hash, turned in several ways, and each is set against its next
few. So the work grows with their number, and not with that of their pairs.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from profiling.runtimes.runner import Images

NEIGHBOURS = 6
TURNS = range(0, 64, 8)
MOST_BITS = 8
"""In which two hashes may differ."""
SIDE = 24
"""Two whose hashes are close are compared at about this many pixels."""
MOST_DIFFERENCE = 0.17
"""As a share of their own contrast."""
MOST_SHIFT = 10
"""Of a colour's mean, in levels."""
MOST_OF_A_CLASS = 0.7


def perceptual_hashes(images: Images) -> NDArray[np.uint64]:
    """Whether each of the lowest 8 x 8 frequencies, but the constant, is over their median."""
    rows, columns = (
        np.cos(np.pi * np.outer(np.arange(1, 9), np.arange(side) + 0.5) / side).astype(np.float32)
        for side in images.shape[1:3]
    )
    spectra = (rows @ (images @ np.ones(3, np.float32)) @ columns.T).reshape(len(images), 64)
    bits = spectra > np.median(spectra, axis=1, keepdims=True)
    return np.packbits(bits, axis=1).view(">u8")[:, 0].astype(np.uint64)


def groups_of_copies(
    hashes: NDArray[np.uint64], digests: NDArray[np.void], read: Callable[[int], Images]
) -> NDArray[np.int64]:
    """A number for each image, which its copies and near-copies share."""
    _, firsts, same_as = np.unique(digests, return_index=True, return_inverse=True)
    small = lru_cache(4096)(lambda index: _small(read(int(firsts[index]))))
    pairs = _close_pairs(hashes[firsts])
    return _leaders(len(firsts), pairs, lambda a, b: _are_alike(small(a), small(b)))[same_as]


def joined(groups: NDArray[np.int64], pairs: NDArray[np.intp]) -> NDArray[np.int64]:
    """With the groups of each pair of images made one."""
    return _leaders(int(groups.max()) + 1, groups[pairs], lambda *_: True)[groups]


def with_clips(
    groups: NDArray[np.int64], labels: NDArray[np.int64], *tiers: NDArray[np.intp]
) -> NDArray[np.int64]:
    """Each tier is pairs of images that look alike. Those that chain up most of a class are no
    clip, but a fixed camera's view, which no split could keep apart.
    """
    for pairs in tiers:
        pairs = pairs[labels[pairs[:, 0]] == labels[pairs[:, 1]]]
        clips, firsts = joined(groups, pairs), pairs[:, 0]
        shares = np.bincount(clips)[clips[firsts]] / np.bincount(labels)[labels[firsts]]
        groups = joined(groups, pairs[shares <= MOST_OF_A_CLASS])
    return groups


def _leaders(
    count: int, pairs: NDArray[np.intp], holds: Callable[[int, int], bool]
) -> NDArray[np.int64]:
    leader = np.arange(count)

    def find(index: int) -> int:
        while leader[index] != index:
            leader[index] = leader[leader[index]]
            index = int(leader[index])
        return index

    for first, second in pairs.tolist():
        if find(first) != find(second) and holds(first, second):
            leader[find(second)] = find(first)
    return np.array([find(index) for index in range(count)], np.int64)


def _close_pairs(hashes: NDArray[np.uint64]) -> NDArray[np.intp]:
    pairs = []
    for turn in map(np.uint64, TURNS):
        turned = (hashes << turn) | (hashes >> (np.uint64(64) - turn) % np.uint64(64))
        order = np.argsort(turned, kind="stable")
        for gap in range(1, NEIGHBOURS + 1):
            both = np.stack([order[:-gap], order[gap:]], axis=1)
            differing = (hashes[both[:, 0]] ^ hashes[both[:, 1]]).view(np.uint8)
            pairs.append(both[np.unpackbits(differing).reshape(-1, 64).sum(axis=1) <= MOST_BITS])
    return np.unique(np.sort(np.concatenate(pairs), axis=1), axis=0)


def _small(pixels: Images) -> NDArray[np.float32]:
    factor = max(1, round(min(pixels.shape[:2]) / SIDE))
    return np.asarray(Image.fromarray(pixels).reduce(factor), np.float32).reshape(-1, 3)


def _are_alike(first: NDArray[np.float32], second: NDArray[np.float32]) -> bool:
    """Two flat images have no contrast to be alike in."""
    difference, contrast = first - second, min(first.std(axis=0).mean(), second.std(axis=0).mean())
    is_level = np.abs(difference.mean(axis=0)).max() <= MOST_SHIFT
    return bool(is_level and difference.std(axis=0).mean() < MOST_DIFFERENCE * contrast)
