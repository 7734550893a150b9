"""Finding photos that are mirrored or turned copies, or frames of one clip, from their thumbnails.

A few coarse colours name each photo's likeliest partners, in any of its eight poses. Then the two
must share their finer detail, after some small movement.
"""

from collections.abc import Iterable, Iterator
from itertools import product
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from PIL import Image

from profiling.runtimes.runner import Floats, Images

SIDE, COARSE_SIDE = 36, 6
POSES = 8
PARTNERS = 3
LEAST_COARSE = 0.7
"""The correlation of two photos' coarse colours, from which their detail is compared."""
MOST_SHIFT = 4
ZOOMS, TILTS = (1, 0.92, 1.08), (0, -5, 5)
COPY, FRAME = 0.97, 0.76
"""The correlations of detail from which two are copies, and frames of a clip."""
LEAST_DETAIL = 0.5
"""In levels. Two flat photos have nothing to be alike in."""
MOST_PAIRS = 10**8
"""Past this many, a photo is set only against those that are nearest in brightness."""
MOST_FOR_CLIPS, MOST_IF_TINY = 200_000, 20_000
_AT_ONCE, _PAIRS_AT_ONCE = 256, 64

Links = NDArray[np.intp]
"""A row for each pair of photos."""


def thumbnails(images: Iterable[Images], side: int = SIDE) -> Images:
    """Square and in colour, so that a turned photo's is this one, turned."""
    # The smaller they are, the more a box filter's depend on the size that they came from.
    resample = Image.Resampling.BOX if side >= SIDE else Image.Resampling.BILINEAR
    pictures = (Image.fromarray(pixels.squeeze()).convert("RGB") for pixels in images)
    small = [np.asarray(each.resize((side, side), resample)) for each in pictures]
    return np.array(small, np.uint8).reshape(-1, side, side, 3)


def posed(images: NDArray[Any], pose: int) -> NDArray[Any]:
    turned = np.rot90(images, pose % 4, axes=(1, 2))
    return turned[:, :, ::-1] if pose >= 4 else turned


def coarse_colours(small: Images) -> Floats:
    """Of unit length, about their mean."""
    step = small.shape[1] // COARSE_SIDE
    cells = small.reshape(-1, COARSE_SIDE, step, COARSE_SIDE, step, 3)
    colours: Floats = cells.mean(axis=(2, 4), dtype=np.float32)
    colours -= colours.mean(axis=(1, 2), keepdims=True)
    return _unit(colours)


def likeliest(own: Floats, others: Floats) -> tuple[Floats, NDArray[np.int8]]:
    """For each pair of coarse colours, their best correlation, and the first's pose for it."""
    flat = others.reshape(len(others), -1).T
    best = own.reshape(len(own), -1) @ flat
    poses = np.zeros(best.shape, np.int8)
    for pose in range(1, POSES):
        found = posed(own, pose).reshape(len(own), -1) @ flat
        poses[found > best] = pose
        np.maximum(best, found, out=best)
    return best, poses


def links(small: Images) -> tuple[Links, Links]:
    """The pairs that are copies, and those that are at least frames of one clip."""
    pairs, scores = [np.zeros((0, 2), np.intp)], [np.zeros(0, np.float32)]
    for first, second, poses in _partners(small):
        turned = small[first]
        for pose in range(1, POSES):
            turned[poses == pose] = posed(turned[poses == pose], pose)
        pairs.append(np.stack([first, second], axis=1))
        scores.append(_shared_detail(turned, small[second]))
    every, score = np.concatenate(pairs), np.concatenate(scores)
    return every[score >= COPY], every[score >= FRAME]


def tiers(small: Images, least_side: int) -> tuple[Links, Links]:
    """The links, the looser first. Images whose `least_side` is tiny are too alike for clips."""
    copies, frames = links(small)
    return copies if least_side < SIDE else frames, copies


def are_too_many(count: int, least_side: int) -> bool:
    return count > (MOST_IF_TINY if least_side < SIDE else MOST_FOR_CLIPS)


def _partners(small: Images) -> Iterator[tuple[Links, Links, NDArray[np.int8]]]:
    """Each photo's are among the brighter ones, so no pair comes twice."""
    order = np.argsort(small.mean(axis=(1, 2, 3), dtype=np.float32), kind="stable")
    colours, window = coarse_colours(small)[order], max(_AT_ONCE, MOST_PAIRS // len(small))
    for start in range(0, len(small), _AT_ONCE):
        own = colours[start : start + _AT_ONCE]
        scores, poses = likeliest(own, colours[start : start + _AT_ONCE + window])
        scores[np.tril_indices(len(own))] = -1
        count = min(PARTNERS, scores.shape[1])
        best = np.argpartition(scores, -count, axis=1)[:, -count:]
        rows, places = np.nonzero(np.take_along_axis(scores, best, axis=1) >= LEAST_COARSE)
        columns = best[rows, places]
        if len(rows):
            yield order[start + rows], order[start + columns], poses[rows, columns]


def _shared_detail(first: Images, second: Images) -> Floats:
    """The correlation at the best shift, zoom and tilt."""
    side, found = SIDE - 2 * MOST_SHIFT, []
    for start in range(0, len(first), _PAIRS_AT_ONCE):
        own, other = (_detail(each[start : start + _PAIRS_AT_ONCE]) for each in (first, second))
        middles = np.stack([_middle(own, *move) for move in product(ZOOMS, TILTS)], axis=2)
        windows = sliding_window_view(other, (side, side), (1, 2)).reshape(len(own), -1, side**2)
        lengths = np.sqrt(np.einsum("nij,nij->ni", windows, windows))[..., None] + 1e-6
        has_detail = np.minimum(own.std(axis=(1, 2)), other.std(axis=(1, 2))) >= LEAST_DETAIL
        found.append((windows @ middles / lengths).max(axis=(1, 2)) * has_detail)
    return np.concatenate(found)


def _middle(detail: Floats, zoom: float, degrees: float) -> Floats:
    """Flat, and of unit length."""
    centre = (SIDE - 1) / 2
    offsets = np.arange(MOST_SHIFT, SIDE - MOST_SHIFT) - centre
    places = (offsets + 1j * offsets[:, None]).ravel() * zoom * np.exp(1j * np.radians(degrees))
    (top, down), (left, across) = (np.divmod(x + centre, 1) for x in (places.imag, places.real))
    corners = (
        detail[:, top.astype(int) + i, left.astype(int) + j]
        * (abs(1 - i - down) * abs(1 - j - across)).astype(np.float32)
        for i, j in product((0, 1), repeat=2)
    )
    return _unit(np.sum(list(corners), axis=0))


def _detail(small: Images) -> Floats:
    """A slight blur, less a wider one."""
    grey, places = small.mean(axis=3, dtype=np.float32), np.arange(small.shape[1])

    def blurred(spread: float) -> Floats:
        weights = np.exp(-0.5 * ((places[:, None] - places) / spread) ** 2).astype(np.float32)
        weights /= weights.sum(axis=1, keepdims=True)
        result: Floats = weights @ grey @ weights.T
        return result

    return blurred(0.6) - blurred(1.5)


def _unit(rows: Floats) -> Floats:
    lengths = np.sqrt(np.square(rows).sum(axis=tuple(range(1, rows.ndim)), keepdims=True))
    scaled: Floats = rows / (lengths + 1e-6)
    return scaled
