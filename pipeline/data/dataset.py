"""What every data source becomes."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from profiling.images import ImageSize

NO_LABEL = -1


@dataclass(frozen=True)
class Split:
    """Images as uint8, N x height x width x channels (perhaps memory-mapped), and their classes.

    A training image may have NO_LABEL.
    """

    images: NDArray[np.uint8]
    labels: NDArray[np.int64]
    digests: NDArray[np.void] | None = None

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True)
class Shape:
    """All that a network's size depends on."""

    classes: int
    height: int
    width: int
    channels: int

    @property
    def size(self) -> ImageSize:
        return ImageSize(self.height, self.width)


@dataclass(frozen=True)
class Skipped:
    path: str
    reason: str


@dataclass(frozen=True)
class Dataset:
    """Three splits, none empty. `mean` and `std` are the training images', by channel, 0 to 1."""

    classes: tuple[str, ...]
    train: Split
    val: Split
    test: Split
    mean: tuple[float, ...]
    std: tuple[float, ...]
    fingerprint: str
    skipped: tuple[Skipped, ...] = ()
    warnings: tuple[str, ...] = ()
    test_files: tuple[str, ...] = ()
    """Where the first test images came from, if from files."""

    @property
    def shape(self) -> Shape:
        return Shape(len(self.classes), *self.train.images.shape[1:])

    def seen(self) -> dict[bytes, int]:
        """Each image's digest, and its split. Training counts over any other."""
        splits = list(enumerate((self.train, self.val, self.test)))[::-1]
        return {d.tobytes(): i for i, s in splits if s.digests is not None for d in s.digests}


def noise_dataset(shape: Shape, count: int) -> Dataset:
    """A stand-in where pixels do not matter. Past a few images it repeats one, in no room."""
    size = max(count, shape.classes), *shape.size, shape.channels
    drawn = size if count <= 64 else size[1:]
    images = np.broadcast_to(np.random.default_rng(0).integers(0, 256, drawn, np.uint8), size)
    split = Split(images, np.arange(size[0]) % shape.classes)
    few, halves = Split(images[:64], split.labels[:64]), (0.5,) * shape.channels
    return Dataset(tuple(map(str, range(shape.classes))), split, few, few, halves, halves, "")
