"""Finding the copies of a photo, and the frames of one clip, from small grey thumbnails.

There are three steps. A short descriptor proposes a few likely partners for each thumbnail. Each
such pair is aligned, and what still differs is measured. The pair is then judged against how much
the set's other pictures differ, since some sets are far more uniform than others.

A match is a row of three numbers: a query's index, a known picture's index, and the query's pose.
"""

from collections.abc import Callable, Iterable
from functools import cache
from hashlib import sha256
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from profiling.runtimes.runner import Floats, Images

SIDE, LEAST_SIDE, POSES = 36, 8, 8
"""Frames are sought only in thumbnails of the full side, and nothing is aligned under the least.
The poses are the four ways to turn a picture, each with and without mirroring."""
COPY, FRAME = 0.15, 0.3
"""The largest share of their detail in which two copies may differ, and two frames."""
SAVING_NOISE, EXPOSURE_WEIGHT = 0.25, 0.1
"""Saving a smooth photo again changes its blurred thumbnail by about this many grey levels, and a
rough one by more. A change of mean brightness counts as a difference too, with this weight."""
SLACK, LEAD, MOST_WITHOUT_RIVALS = 0.05, 0.5, 2.5
"""A copy may differ by the noise of saving, plus the share `SLACK` of what its near rivals differ
by. It may never differ by more than the share `LEAD`, and so a fixed camera's frames are no copies.
In a set that is too small to have rivals, the limit is a number of grey levels."""
STANDS_OUT, CLOSE = 0.4, 0.1
"""A pair stands out if its mismatch is this much lower than is usual in the set. It is then a copy
if it differs by less than the share `CLOSE` of what far rivals differ by."""
RIVALS, NEAR_RANK, FAR_PARTS = 256, 4, 8
"""A picture's rivals come from a sample of the set, sorted by likeness to it. The near ones follow
the first few, which may be its copies. The far ones follow the first eighth of the sample."""
CELLS, LENGTH, PARTNERS, QUERY_SCORE, LINK_SCORE, SCORE_IF_MANY = 12, 32, 4, 0.7, 0.75, 0.97
"""A descriptor has `LENGTH` values, made from a square grid of `CELLS` grey levels a side. Each
picture is aligned with a few partners whose descriptors reach a least score. That score is lowest
for a query, and higher within a set, where there are more pairs to align."""
MOST_TO_MOVE, MOST_KNOWN, MOST_PAIRS = 5_000, 20_000, 10**9
"""The pictures of a set, and the known ones, are described under every view only up to these
numbers. A set with more pairs than `MOST_PAIRS` is searched in parts."""
MOST_FOR_CLIPS, MOST_IF_TINY = 200_000, 20_000
"""Past this many pictures, only the closest copies are sought."""
MOST_OF_A_CLASS = 0.7
"""A chain of frames that holds more of its class than this is a fixed camera's view, not a clip."""
_SHIFTS = [[[1, 0, y], [0, 1, x]] for y in (0, -0.035, 0.035) for x in (0, -0.035, 0.035)]
_TILTS = [[[1, a / b, 0], [-a * b, 1, 0]] for a in (-0.16, 0.16) for b in (0.5, 1, 2)]
VIEWS = np.array(_SHIFTS + _TILTS, np.float32)
"""The affine moves under which a picture is described. The first leaves it as it is. A tilt comes
in three forms, since a thumbnail squeezes a tall or a wide photo into a square."""

Indices = NDArray[np.intp]


class Links(NamedTuple):
    """Pairs of indices, as arrays of shape (n, 2). `frames` includes `copies`."""

    copies: Indices
    frames: Indices


def thumbnails(images: Iterable[Images], side: int = SIDE) -> Images:
    """Return the images in grey and `side` pixels square, or smaller if the images are smaller.

    They are square so that the thumbnail of a turned photo is the photo's thumbnail, turned.
    """
    pixels = bytearray()
    for image in images:
        side, mode = min(side, *image.shape[:2]), "RGB" if image.shape[2] == 3 else "L"
        picture = Image.frombytes(mode, image.shape[1::-1], image.tobytes()).convert("L")
        pixels += picture.resize((side, side), Image.Resampling.BILINEAR).tobytes()
    return np.frombuffer(pixels, np.uint8).reshape(-1, side, side, 1)


def links_within(thumbnails: Images) -> Links:
    """Return enough pairs to connect the copies of each photo, and the frames of each clip."""
    firsts, same_as = _distinct(pictures := thumbnails[..., 0])
    equal = np.c_[firsts[same_as], np.arange(len(pictures))]
    # Flat pictures of two different colours can have the same grey thumbnail.
    equal = equal[(equal[:, 0] != equal[:, 1]) & (np.ptp(pictures, axis=(1, 2)) > 0)]
    if len(pictures := pictures[firsts]) < 2 or (side := pictures.shape[1]) < LEAST_SIDE:
        return Links(equal, equal)
    _, *verdicts = _judged(pictures, pictures, matches := _matches_within(pictures))
    copies, frames = (np.r_[equal, firsts[matches[holds, :2]]] for holds in verdicts)
    return Links(copies, frames if side >= SIDE else copies)


def originals_of(queries: Images, known: Images) -> Indices:
    """Return for each query the index in `known` of a photo that it is a copy of, or -1.

    The thumbnails may differ in side and in channels. A query's answer does not depend on the other
    queries, but each call has to describe `known` anew, so pass many queries at once.
    """
    originals, side = np.full(len(queries), -1, np.intp), min(queries.shape[1], known.shape[1])
    if not len(queries) or not len(known) or side < LEAST_SIDE:
        return originals
    queries, known = (thumbnails(each, side)[..., 0] for each in (queries, known))
    describe = _describer(known := known[firsts := _distinct(known)[0]])
    others = describe(known, len(VIEWS) if len(known) <= MOST_KNOWN else 1, 1)
    matches = _nearest(describe(queries, 1, POSES), others, range(PARTNERS), QUERY_SCORE, False)
    differences, is_copy, _ = _judged(queries, known, matches)
    # Of a query's several originals the closest is written last, and stays.
    rows, columns, _ = matches[is_copy][np.argsort(-differences[is_copy])].T
    originals[rows] = firsts[columns]
    return originals


def connected(hashes: NDArray[np.void], pairs: Indices) -> NDArray[np.int64]:
    """Return a group number for each image. Equal hashes share a number, and so does each pair."""
    groups, leaders = np.unique(hashes, return_inverse=True)[1], np.arange(len(hashes), dtype="i8")
    ends = groups[pairs]
    while len(ends := ends[ends[:, 0] != ends[:, 1]]):
        np.minimum.at(leaders, ends.max(axis=1), ends.min(axis=1))
        while (leaders != leaders[leaders]).any():
            leaders = leaders[leaders]
        ends = leaders[ends]
    return leaders[groups]


def split_groups(hashes: NDArray[Any], labels: NDArray[Any], links: Links) -> NDArray[np.int64]:
    """Return a group number for each image, such that a group must stay in one split or fold.

    Copies share a number whatever their labels. Frames share one only within a class, and not if
    their chain holds most of that class, since the class could then not be split at all.
    """
    frames = links.frames[labels[links.frames[:, 0]] == labels[links.frames[:, 1]]]
    chains = connected(hashes, np.r_[links.copies, frames]) * (labels.max(initial=0) + 1) + labels
    _, places, sizes = np.unique(chains, return_inverse=True, return_counts=True)
    is_clip = sizes[places] <= MOST_OF_A_CLASS * np.bincount(labels)[labels]
    return connected(hashes, np.r_[links.copies, frames[is_clip[frames[:, 0]]]])


def _distinct(pictures: Images) -> tuple[Indices, Indices]:
    """Return an index for each distinct picture, and each picture's place among those.

    They are sorted by a hash. So their first few are a fair sample, whatever order they came in.
    """
    hashes = b"".join(sha256(picture.tobytes()).digest() for picture in pictures)
    return np.unique(np.frombuffer(hashes, "V32"), return_index=True, return_inverse=True)[1:]


def _matches_within(pictures: Images) -> Indices:
    """Return the likeliest matches within a set, in time that grows about as its size does.

    A large set is halved along random directions into leaves of like pictures, and each leaf is
    searched alone. This is done three times, since a cut can part a picture from its copy.
    """
    count, describe, rng = len(pictures), _describer(pictures), np.random.default_rng(0)
    own, found = describe(pictures, 1, POSES), []
    others = describe(pictures, len(VIEWS), 1) if count <= MOST_TO_MOVE else own[:1]
    are_many = count > (MOST_FOR_CLIPS if pictures.shape[1] >= SIDE else MOST_IF_TINY)
    size, least = (128, SCORE_IF_MANY) if are_many else (MOST_PAIRS // count, LINK_SCORE)
    # The mean over the poses is the same for a mirrored or turned copy.
    points, pending = own.mean(axis=0), [np.arange(count)] * (1 if count <= size else 3)
    while pending:
        if len(rows := np.sort(pending.pop())) > size:
            one, another = points[rng.choice(rows, 2, replace=False)]
            pending += np.array_split(rows[np.argsort(points[rows] @ (one - another))], 2)
        else:
            matches = _nearest(own[:, rows], others[:, rows], range(PARTNERS), least, once=True)
            found.append(np.c_[rows[matches[:, :2]], matches[:, 2]])
    return np.unique(np.concatenate(found), axis=0)


def _judged(queries: Images, known: Images, matches: Indices) -> tuple[NDArray[Any], ...]:
    """Return each match's difference, whether it is a copy, and whether it is at least a frame."""
    mismatches, shading, exposures, roughness = _compared(queries, known, matches)
    differences, is_frame = shading + EXPOSURE_WEIGHT * exposures, mismatches <= FRAME
    if len(known) <= NEAR_RANK or not is_frame.any():
        return differences, (mismatches <= COPY) & (differences < MOST_WITHOUT_RIVALS), is_frame
    others = (describe := _describer(sample := known[:RIVALS]))(sample, 1, 1)

    def rivals(pictures: Images, rank: int) -> Floats:
        """Return the least mismatch and difference of each picture's three rivals from `rank`."""
        found = _nearest(describe(pictures, 1, POSES), others, range(rank, rank + 3), -2, False)
        measures = _compared(pictures, sample, found[np.argsort(found[:, 0])])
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


def _describer(known: Images) -> Callable[[Images, int, int], Floats]:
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
    orders = [_posed(np.arange(CELLS**2).reshape(CELLS, -1), pose).ravel() for pose in range(POSES)]

    def describe(pictures: Images, views: int, poses: int) -> Floats:
        """Return an array of variants x pictures x `LENGTH`, for the first views or poses."""
        found = np.empty((views, poses, len(pictures), LENGTH), np.float32)
        for view, at in [(v, n) for v in range(views) for n in range(0, len(pictures), 256)]:
            cells = _cells(pictures[at : at + 256], VIEWS[view])[:, orders[:poses]]
            found[view, :, at : at + 256] = _unit((cells - moved.mean(0)).swapaxes(0, 1) @ axes)
        return found.reshape(views * poses, -1, LENGTH)

    return describe


def _cells(pictures: Images, moves: NDArray[Any]) -> Floats:
    """Sample the middle of each picture on a coarse grid, at a standard brightness and contrast."""
    points = (side := pictures.shape[1]) * moves @ _grid(np.linspace(-0.28, 0.28, CELLS))
    cells = _sampled(_blurred(pictures, side / 30), points.astype(np.float32))
    return _unit(cells - cells.mean(axis=1, keepdims=True))


def _nearest(own: Floats, others: Floats, ranks: range, least: float, once: bool) -> Indices:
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


def _compared(queries: Images, known: Images, matches: Indices) -> Floats:
    """Return the four measures of `_aligned` as rows, with a column for each match."""
    found = np.zeros((4, len(matches)), np.float32)
    for start in range(0, len(matches), 32):
        pairs = [(_posed(queries[q], pose), known[k]) for q, k, pose in matches[start : start + 32]]
        found[:, start : start + 32] = _aligned(*np.stack(pairs, axis=1, dtype=np.float32))
    return found


def _aligned(first: Floats, second: Floats) -> tuple[Floats, ...]:
    """Move `second` onto `first` by the Lucas-Kanade method, and measure what still differs.

    Four measures are returned. The mismatch is the share of their detail that differs, from 0 to
    1. The shading is how far the blurred pictures differ once brightness and contrast are matched,
    and the exposure is the change of mean brightness, both in grey levels. The roughness is 1 for a
    smooth picture, and grows with its edges. All leave out the margins, which a shift spoils.
    """
    margin, warps = round((side := first.shape[1]) / 6), np.tile(VIEWS[0], (len(first), 1, 1))

    def middle(pictures: Any, stride: int = 1) -> Any:
        return pictures[:, margin:-margin:stride, margin:-margin:stride].reshape(len(first), 1, -1)

    # A pass on coarse detail catches large moves, and a pass on fine detail makes the warp exact.
    for narrow, wide, stride, steps in ((1.5, 2.2, 2, 5), (0.8, 1.3, 1, 3)):
        own, other = _detail(first, narrow, wide), _blurred(_detail(second, narrow, wide), 0, 2)
        points = _grid(np.arange(margin, side - margin, stride) - (side - 1) / 2)
        slopes = [middle(slope, stride) * points for slope in np.gradient(own, axis=(1, 2))]
        # The blurred term lets one picture be softer than the other, as a scaled copy is.
        terms = np.hstack([middle(own, stride), middle(own - _blurred(own, 0.7), stride), *slopes])
        for solver in [_solver(terms)] * steps:
            moved = _sampled(other, 2 * warps @ points)[:, None]
            warps -= (weights := solver @ moved.swapaxes(1, 2))[:, 2:].reshape(-1, 2, 3)
    # Pixels that fall near the edge of `second`, or past it, are left out unless they are many.
    inside = np.abs(warps @ points).max(axis=1, keepdims=True) < (side - margin) / 2
    inside[is_apart := inside.mean(axis=(1, 2)) < 0.7] = True
    mismatch = (_residual(terms, moved, inside) + 1e-3) / ((moved**2 * inside).mean((1, 2)) + 1e-3)
    # A picture is no copy of its negative, nor of one that it overlaps only in part.
    mismatch[(weights[:, 0, 0] <= 0) | is_apart] = 1

    # A small error of alignment shows most at strong edges, so those count for less.
    soft, moved = _blurred(first, 1), _sampled(_blurred(second, 1, 2), 2 * warps @ points)[:, None]
    trust = inside / (1 + middle(np.abs(_blurred((first - soft) ** 2, 1))) / 4)
    trust /= (smoothness := trust.mean(axis=2, keepdims=True))
    own_mean, mean = ((x * trust).mean(axis=2, keepdims=True) for x in (middle(soft), moved))
    terms = np.hstack([middle(soft) - own_mean, middle(soft - _blurred(first, 1.3))])
    shading = np.sqrt(_residual(terms, moved - mean, trust))
    return mismatch, shading, np.abs(mean - own_mean).ravel(), smoothness.ravel() ** -0.5


def _detail(pictures: Floats, narrow: float, wide: float) -> Floats:
    """Return a difference of Gaussians, scaled so that all edges over a grey level count alike."""
    detail = _blurred(pictures, narrow) - _blurred(pictures, wide)
    return np.asarray(detail / np.sqrt(np.abs(_blurred(detail**2, wide)) + 1))


def _solver(terms: Floats) -> Floats:
    """Return the matrices that fit a weighted sum of `terms` to any values, by least squares."""
    normal, identity = terms @ terms.swapaxes(1, 2), np.eye(terms.shape[1])
    return np.asarray(np.linalg.inv(normal + identity * (1e-4 * normal + 1e-3)) @ terms, np.float32)


def _residual(terms: Floats, values: Floats, trust: NDArray[Any]) -> Floats:
    """Return the mean square of what `terms` cannot explain, with pixels weighted by `trust`."""
    terms, values = (each * np.sqrt(trust, dtype=np.float32) for each in (terms, values))
    return np.asarray(((values - values @ _solver(terms).swapaxes(1, 2) @ terms) ** 2).mean((1, 2)))


def _posed(picture: NDArray[Any], pose: int) -> NDArray[Any]:
    """Mirror the picture along each axis and transpose it, as the three bits of `pose` say."""
    return (picture.T if pose & 4 else picture)[:: -1 if pose & 2 else 1, :: -1 if pose & 1 else 1]


def _blurred(pictures: NDArray[Any], sigma: float, zoom: int = 1) -> Floats:
    """Apply a Gaussian blur of `sigma` pixels, and return `zoom` samples for each pixel."""
    matrix = _blur_matrix(pictures.shape[-1], sigma, zoom)
    return np.asarray(matrix @ np.asarray(pictures, np.float32) @ np.ascontiguousarray(matrix.T))


@cache
def _blur_matrix(side: int, sigma: float, zoom: int) -> Floats:
    """The blur is made in the cosine basis, which also interpolates without losing sharpness."""
    waves, places = np.pi * np.arange(side) / side, np.arange(side * zoom - zoom + 1) / zoom + 0.5
    gains = np.exp(-0.5 * (waves * sigma) ** 2) * np.where(waves > 0, 2, 1) / side
    matrix = (np.cos(np.outer(places, waves)) * gains) @ np.cos(np.outer(waves, places[::zoom]))
    return np.asarray(matrix.round(7), np.float32)


def _grid(offsets: NDArray[Any]) -> Floats:
    """Return the rows y, x and 1 of a square grid, so that a 2 x 3 matrix can move its points."""
    return np.array(np.meshgrid(offsets, offsets, 1, indexing="ij"), np.float32).reshape(3, -1)


def _sampled(pictures: Floats, points: Floats) -> Floats:
    """Interpolate each picture at `points`, which are rows of y and x measured from its centre."""
    y, x = (points + ((side := pictures.shape[1]) - 1) / 2).clip(0, side - 1.001).swapaxes(0, -2)
    top, left = np.floor(y), np.floor(x)
    at = (top * side + left).astype(np.intp) + np.arange(len(pictures))[:, None] * side**2
    a, b, c, d = (pictures.ravel()[step:].take(at) for step in (0, 1, side, side + 1))
    return np.asarray(a + (b - a) * (x - left) + (c - a + (a - b - c + d) * (x - left)) * (y - top))


def _unit(rows: Floats) -> Floats:
    return np.asarray(rows / (np.linalg.norm(rows, axis=-1, keepdims=True) + 1e-2))
