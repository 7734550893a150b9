"""A set's images at another size, with the same splits, labels and order."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from PIL import Image
from torch.nn import functional

from pipeline.data.cache.decoding import Files, decode_files
from pipeline.data.dataset import LazyImages, Split
from profiling.errors import InputError
from profiling.images import ImageSize, fit_image
from profiling.runtimes.runner import Images


@dataclass(frozen=True)
class _Resampled(LazyImages):
    size: ImageSize

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.size, self.source.shape[3]

    def __getitem__(self, places: Any) -> Images:
        pixels = torch.from_numpy(super().__getitem__(places))
        planes = pixels.reshape(-1, *self.source.shape[1:]).permute(0, 3, 1, 2)
        # Bicubic, because a second bilinear pass would leave the images softer than a device's.
        planes = functional.interpolate(planes, self.size, mode="bicubic", antialias=True)
        return planes.permute(0, 2, 3, 1).reshape(*pixels.shape[:-3], *self.shape[1:]).numpy()


def resampled(split: Split, size: ImageSize) -> Split:
    """Resize the decoded images as they are needed, so that trying many sizes decodes nothing."""
    if split.images.shape[1:3] == size:
        return split
    images = _Resampled(split.images, np.arange(len(split)), size)
    return replace(split, images=cast(Images, images))


def decoded_again(split: Split, size: ImageSize, name: str) -> Split:
    """Read the files at `size`, exactly as a device would. `name` identifies the cache's entry."""
    if split.images.shape[1:3] == size:
        return split
    channels = split.images.shape[3]
    if split.files is None:
        each = (fit_image(Image.fromarray(x.squeeze()), size, channels) for x in split.images)
        return replace(split, images=np.stack(list(each)))
    paths = list(map(os.fsdecode, split.files))
    files = Files(Path(), sorted(set(paths)))
    decoded = decode_files(name, files, size, split.value_range, channels == 1, split.crop)
    for path, reason in decoded.skipped:
        raise InputError(f"{path} can no longer be read: {reason}.")
    rows = np.array([decoded.row_of[path] for path in paths])
    return replace(split, images=cast(Images, LazyImages(decoded.images[..., :channels], rows)))
