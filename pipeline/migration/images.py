"""Correcting a record of images that does not say which photos stood in for validation."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import safetensors.numpy

from pipeline.data.copies.finder import thumbnails
from pipeline.data.dataset import Dataset, Split
from pipeline.data.identity import ImageIndex
from pipeline.data.sources.listing import TRAIN, VAL
from profiling.errors import InputError


def migrated_index(
    index: ImageIndex, folder: Path, dataset: Callable[[], Dataset], frees_stand_ins: bool
) -> ImageIndex:
    """Format 2 recorded validation images as held out when they had trained, and the photos that
    stood in for them as trained. So does a record that is made again from the data alone.

    Copies of the validation images, and the stand-ins, are known only if the data can be read.
    `frees_stand_ins` is for a stored record of a run that did not start from another run's weights.
    """
    try:
        teacher = json.loads((folder / "teacher/head/metrics.json").read_bytes())
    except (FileNotFoundError, ValueError):
        return index
    if not (count := teacher["unlabelled_held_out"]):
        return index
    splits = {content: TRAIN if own == VAL else own for content, own in index.splits.items()}
    small = list(index.thumbnails)
    with suppress(InputError):
        small.append(thumbnails((data := dataset()).val.images))
        if frees_stand_ins and data.unlabelled:
            splits |= dict.fromkeys(_in_use(index, folder, data.unlabelled)[:count], VAL)
    return ImageIndex.of(splits, small)


def _in_use(index: ImageIndex, folder: Path, unlabelled: Split) -> list[bytes]:
    """The hashes of the photos that the teacher labelled, or none if some photos are gone."""
    known = [own for own in np.asarray(unlabelled.hashes).tolist() if own in index.splits]
    with suppress(FileNotFoundError, safetensors.SafetensorError):
        in_use = safetensors.numpy.load_file(folder / "teacher/head/targets.safetensors")["in_use"]
        if in_use.dtype == bool and len(in_use) == len(known):
            return [known[row] for row in np.flatnonzero(in_use)]
    return []
