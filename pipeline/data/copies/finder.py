"""Deciding which pairs are copies or frames, against how alike the set's pictures usually are."""

import hashlib
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pipeline.data.copies.alignment import Indices, compare
from pipeline.data.copies.pictures import POSES, SIDE
from pipeline.data.copies.pictures import thumbnails as resized
from pipeline.data.copies.search import VIEWS, Describer, leaves, nearest
from profiling.runtimes.runner import Floats, Images

COPY, FRAME = 0.15, 0.45
LEAD = 0.4
STANDS_OUT, CLOSE = 0.4, 0.1
REFERENCES, NEAR, FAR, VARIED = 256, range(4, 7), 1 / 8, 0.7
PARTNERS, LEAST_SCORE, LEAST_SCORE_IF_MANY = 4, 0.6, 0.97
LEAST_SIDE = 8
MOST_PAIRS, LEAST_LEAF, TREES = 5000**2, 256, 3
MOST_FOR_VIEWS, MOST_FOR_CLIPS, MOST_IF_TINY = 20_000, 200_000, 20_000


class Links(NamedTuple):
    """Pairs of indices, as arrays of shape (n, 2). `frames` includes `copies`."""

    copies: Indices
    frames: Indices


def links_within(thumbnails: Images) -> Links:
    """Return enough pairs to connect each photo's copies, and each clip's frames."""
    firsts, same_as = _distinct(pictures := thumbnails[..., 0])
    equal = np.c_[firsts[same_as], np.arange(len(pictures))]
    is_flat = np.ptp(pictures, axis=(1, 2)) == 0
    equal, pictures = equal[(equal[:, 0] != equal[:, 1]) & ~is_flat], pictures[firsts]
    count, side = pictures.shape[:2]
    if count < 2 or side < LEAST_SIDE:
        return Links(equal, equal)
    describe, are_few = Describer(pictures), count**2 <= MOST_PAIRS
    are_many = count > (MOST_FOR_CLIPS if side >= SIDE else MOST_IF_TINY)
    least = LEAST_SCORE_IF_MANY if are_many else LEAST_SCORE
    size = LEAST_LEAF if are_many else max(LEAST_LEAF, 2 * MOST_PAIRS // count)
    own = describe(pictures, poses=POSES)
    others = describe(pictures, len(VIEWS)) if are_few else own[:1]
    points, chance, found = own.mean(axis=0), np.random.default_rng(0), []
    for _ in range(1 if size >= count else TREES):
        for rows in leaves(points, np.arange(count), size, chance):
            matches = nearest(own[:, rows], others[:, rows], range(PARTNERS), least, earlier=True)
            found.append(np.c_[rows[matches[:, :2]], matches[:, 2]])
    matches = np.unique(np.concatenate(found), axis=0)
    _, is_copy, is_frame = _judged(pictures, pictures, matches, describe)
    is_frame = is_copy if side < SIDE else is_frame
    return Links(*(np.r_[equal, firsts[matches[kept, :2]]] for kept in (is_copy, is_frame)))


def originals_of(queries: Images, known: Images) -> Indices:
    """Return for each query the index in `known` of a photo that it is a copy of, or -1."""
    originals, side = np.full(len(queries), -1, np.intp), min(queries.shape[1], known.shape[1])
    if not len(queries) or not len(known) or side < LEAST_SIDE:
        return originals
    queries, known = (resized(each, side)[..., 0] for each in (queries, known))
    describe = Describer(known := known[firsts := _distinct(known)[0]])
    others = describe(known, len(VIEWS) if len(known) <= MOST_FOR_VIEWS else 1)
    matches = nearest(describe(queries, poses=POSES), others, range(PARTNERS), LEAST_SCORE)
    differences, is_copy, _ = _judged(queries, known, matches, describe)
    copies = matches[is_copy][np.argsort(differences[is_copy])]
    rows, closest = np.unique(copies[:, 0], return_index=True)
    originals[rows] = firsts[copies[closest, 1]]
    return originals


def _distinct(pictures: Images) -> tuple[Indices, Indices]:
    """Return an index for each distinct picture, and each picture's place among those.

    They are sorted by a hash, so that the order in which they came has no effect on the results.
    """
    hashes = b"".join(hashlib.sha256(picture.tobytes()).digest() for picture in pictures)
    return np.unique(np.frombuffer(hashes, "V32"), return_index=True, return_inverse=True)[1:]


def _judged(
    queries: Images, known: Images, matches: Indices, describe: Describer
) -> tuple[Floats, NDArray[np.bool_], NDArray[np.bool_]]:
    """Return each match's difference, whether it is a copy, and whether it is at least a frame."""
    mismatches, differences = compare(queries, known, matches)
    is_copy, is_frame = mismatches <= COPY, mismatches <= FRAME
    if len(known) < NEAR.stop or not is_frame.any():
        return differences, is_copy, is_frame
    references = describe(known[:REFERENCES])

    def rivals(pictures: Images, ranks: range) -> Floats:
        found = nearest(describe(pictures, poses=POSES), references, ranks)
        measures = compare(pictures, known, found[np.argsort(found[:, 0])])
        return np.asarray(measures.reshape(2, len(pictures), -1).min(axis=2))

    far = max(NEAR.start, int(FAR * references.shape[1]))
    usual = np.quantile(rivals(known[:REFERENCES], range(far, far + 1)), VARIED, axis=1)
    stands_out = mismatches < usual[0] - STANDS_OUT
    is_clear = stands_out & (differences < CLOSE * usual[1])
    if (in_doubt := is_frame & ~is_clear).any():
        columns, places = np.unique(matches[in_doubt, 1], return_inverse=True)
        is_clear[in_doubt] = differences[in_doubt] < LEAD * rivals(known[columns], NEAR)[1, places]
    return differences, is_copy & is_clear, is_frame & (is_clear | stands_out)
