"""Holding out photos that have no labels, so that their copies and clips do not train."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain, compress

import numpy as np
from numpy.typing import NDArray

from pipeline.data.copies.finder import connected, links_within, thumbnails
from pipeline.data.dataset import Dataset, Split
from pipeline.data.identity import ImageIndex
from pipeline.data.manifest import Manifest, Row
from pipeline.data.sources.listing import TRAIN
from pipeline.data.sources.videos import stretch_of
from profiling.runtimes.runner import Images


def clips_of(rows: Sequence[Row], small: Images) -> NDArray[np.int64]:
    """Number each photo's group: its copies, and the frames of its clip or stretch of video.

    `small` has the photos' thumbnails.
    """
    stretches = np.array([stretch_of(row.path) or row.hash for row in rows])
    return connected(stretches, links_within(small).frames)


def whole_groups(groups: NDArray[np.int64], room: int) -> NDArray[np.bool_]:
    """Choose up to `room` photos, by taking each group in turn if all of it fits."""
    chosen = []
    for group, size in Counter(groups.tolist()).items():
        if size <= room:
            chosen.append(group)
            room -= size
    return np.isin(groups, chosen)


def stand_ins_among(
    manifest: Manifest,
    unlabelled: Split,
    in_use: NDArray[np.bool_],
    dataset: Dataset,
    earlier: ImageIndex | None,
    room: int,
    least_groups: int,
) -> NDArray[np.bool_]:
    """Choose up to `room` of the unlabelled photos `in_use`, to replace the validation images.

    No photo is chosen whose group has a labelled image that will train, or a photo that the
    `earlier` run trained on. Many frames of one scene prove no more than one does, so none is
    chosen unless there are `least_groups`. `manifest` lists the unlabelled photos.
    """
    parts = "train", "val"
    labelled = [row for part in parts for row in dataset.manifest.rows if row.split == part]
    hashes, photos = {row.hash for row in labelled}, unlabelled[in_use]
    # The dump may have the labelled frames too, and only its own paths name its stretches.
    in_the_dump = {row.hash: row for row in manifest.rows if row.hash in hashes}
    rows = [*compress(manifest.used, in_use), *(in_the_dump.get(x.hash, x) for x in labelled)]
    small = thumbnails(chain(photos.images, dataset.train.images, dataset.val.images))
    own, trained = np.split(clips_of(rows, small), [len(photos)])
    if earlier:
        before = earlier.splits_of(photos.images, np.asarray(photos.hashes))
        trained = np.r_[trained, own[before == TRAIN]]
    is_free, chosen = ~np.isin(own, trained), np.zeros_like(in_use)
    fits = whole_groups(own[is_free], room)
    if len(np.unique(own[is_free][fits])) >= least_groups:
        chosen[np.flatnonzero(in_use)[is_free]] = fits
    return chosen
