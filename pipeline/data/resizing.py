"""A set's images at another size, with the same splits, labels and order."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from PIL import Image
from torch.nn import functional

from pipeline.data.cache.decoding import decoded, measured_sides
from pipeline.data.cache.entries import cached
from pipeline.data.dataset import Skipped, Split
from pipeline.data.sources.listing import TRAIN, Entry, Listing
from profiling.errors import InputError
from profiling.images import ImageSize, fit_image
from profiling.runtimes.runner import Images


@dataclass(frozen=True)
class _Resampled:
    """Stands in for an array of images, and resizes only the rows that are read."""

    source: Images
    size: ImageSize

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.source), *self.size, self.source.shape[3]

    @property
    def nbytes(self) -> int:
        return int(np.prod(self.shape))

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, rows: Any) -> Images:
        pixels = torch.tensor(self.source[rows])
        planes = pixels.reshape(-1, *self.source.shape[1:]).permute(0, 3, 1, 2)
        # Bicubic, since a second bilinear pass would leave them softer than a device's.
        planes = functional.interpolate(planes, self.size, mode="bicubic", antialias=True)
        return planes.permute(0, 2, 3, 1).reshape(*pixels.shape[:-3], *self.shape[1:]).numpy()

    def __array__(self, *_: object, **__: object) -> Images:
        return self[:]


def resampled(split: Split, size: ImageSize) -> Split:
    """From its own pixels, as they are needed. So any number of sizes cost no decoding."""
    if split.images.shape[1:3] == size:
        return split
    return replace(split, images=cast(Images, _Resampled(split.images, size)))


def decoded_again(split: Split, size: ImageSize, name: str) -> Split:
    """From its files, exactly as a device would read them. `name` is its key in the cache."""
    if split.images.shape[1:3] == size:
        return split
    assert split.digests is not None
    shape = len(split), *size, split.images.shape[3]

    def fill(folder: Path) -> None:
        with (folder / "images").open("wb") as file:
            for pixels in _pixels(split, size):
                file.write(fit_image(Image.fromarray(pixels.squeeze()), size, shape[3]).tobytes())

    def read(folder: Path) -> Images:
        return np.memmap(folder / "images", np.uint8, "r", 0, shape)

    state = hashlib.sha256(split.digests.tobytes() + ascii(split.value_range).encode()).hexdigest()
    key = f"{name} from {split.images.shape[1:]}"
    return replace(split, images=cached(key, size, state[:24], fill, read))


def _pixels(split: Split, size: ImageSize) -> Iterator[Images]:
    if split.files is None:
        yield from split.images
        return
    listing = Listing(Path(), [Entry(os.fsdecode(path), "", TRAIN) for path in split.files])
    for result in decoded(listing, size, measured_sides(listing), split.value_range):
        if isinstance(result, Skipped):
            raise InputError(f"{result.path} can no longer be read: {result.reason}.")
        yield result
