"""Recognising an image by its pixels, whatever its name, label or split."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError

from pipeline.data.copies.finder import originals_of, thumbnails
from pipeline.data.sources.listing import SPLITS, TRAIN
from pipeline.data.splits import NEW
from profiling.errors import InputError
from profiling.runtimes.runner import Images

# This seeds the hashes, whose order decides the drawn splits. Changing it changes fingerprints.
SPLIT_SEED = b"mc-darts"
HASH_BYTES = 16
HASH_TYPE = f"V{HASH_BYTES}"


def digest(pixels: Images) -> bytes:
    """Hash an image at the model's size. A grey image counts as three equal channels."""
    colour = np.broadcast_to(pixels, (*pixels.shape[:2], 3)).tobytes()
    return hashlib.blake2b(colour, digest_size=HASH_BYTES, salt=SPLIT_SEED).digest()


@dataclass(frozen=True)
class ImageIndex:
    """The images that a run has seen. With it, `evaluate` and `--from` need none of its files."""

    splits: dict[bytes, int]
    """The split of each image, by its hash. Any image that was trained on counts as TRAIN."""
    thumbnails: list[Images]
    """Small copies of the images that were trained on, in one array for each size of thumbnail."""

    @staticmethod
    def of(splits: dict[bytes, int], arrays: list[Images]) -> "ImageIndex":
        shapes = dict.fromkeys(each.shape[1:] for each in arrays if len(each))
        joined = (np.concatenate([x for x in arrays if x.shape[1:] == own]) for own in shapes)
        return ImageIndex(splits, [np.unique(each, axis=0) for each in joined])

    def splits_of(self, images: Images, hashes: NDArray[np.void]) -> NDArray[np.int64]:
        """Each image's split in that run, or NEW. A copy of a training image counts as TRAIN."""
        splits = np.array([self.splits.get(each.tobytes(), NEW) for each in hashes], np.int64)
        new = np.flatnonzero(splits == NEW)
        splits[new[self.are_copies(images[row] for row in new)]] = TRAIN
        return splits

    def are_copies(self, images: Iterable[Images]) -> NDArray[np.bool_]:
        """Say which images are copies of an image that was trained on."""
        found = np.zeros(len(small := thumbnails(images)), bool)
        for known in self.thumbnails:
            found |= originals_of(small, known) >= 0
        return found

    def to_bytes(self) -> bytes:
        arrays = {f"thumbnails-{number}": each for number, each in enumerate(self.thumbnails)}
        for split, name in enumerate(SPLITS):
            joined = b"".join(key for key, own in self.splits.items() if own == split)
            arrays[name] = np.frombuffer(joined, np.uint8).reshape(-1, HASH_BYTES)
        return safetensors.numpy.save(arrays)

    @staticmethod
    def read(path: Path, mend: str) -> "ImageIndex":
        try:
            arrays = safetensors.numpy.load(path.read_bytes())
            splits = {row.tobytes(): i for i, name in enumerate(SPLITS) for row in arrays[name]}
        except (SafetensorError, KeyError, FileNotFoundError) as error:
            raise InputError(f"{path} is missing or damaged ({error}). {mend}") from error
        return ImageIndex(splits, [arrays[name] for name in sorted(arrays.keys() - {*SPLITS})])
