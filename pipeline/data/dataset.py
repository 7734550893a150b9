"""What every data source becomes."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from pipeline.data.identity import Seen
from pipeline.data.sources.listing import Provenance, some
from profiling.classifier import probabilities_of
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
    files: NDArray[np.bytes_] | None = None
    """Where the images came from, if from files."""
    value_range: tuple[int, int] | None = field(default=None, kw_only=True)
    """The 16-bit values in those that became black and white, if not 0 and 65,535."""

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True)
class Photos:
    """Images with no labels: those `rows` of a split that are in use."""

    split: Split
    rows: NDArray[np.int64]

    @staticmethod
    def of(split: Split) -> "Photos":
        return Photos(split, np.arange(len(split)))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, places: slice | NDArray[np.bool_]) -> "Photos":
        return replace(self, rows=self.rows[places])

    @property
    def images(self) -> NDArray[np.uint8]:
        return self.split.images[self.rows]

    @property
    def digests(self) -> NDArray[np.void]:
        assert self.split.digests is not None
        return self.split.digests[self.rows]


@dataclass(frozen=True)
class Targets:
    """What a student learns from a frozen teacher. A row is a photo's logits, then its features."""

    train: NDArray[np.float32]
    unlabelled: NDArray[np.float32]
    val: NDArray[np.float32] | None = None
    """For the first validation images."""
    names_val: bool = False
    """Whether the validation split's labels are only the teacher's answers."""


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

    def at(self, size: ImageSize) -> "Shape":
        return replace(self, height=size.height, width=size.width)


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
    provenance: Provenance | None = None
    unlabelled: Photos | None = None
    unknown: Photos | None = None
    """Of things that are no class."""
    targets: Targets | None = None

    @property
    def value_range(self) -> tuple[int, int] | None:
        return self.test.value_range

    @property
    def every_warning(self) -> list[str]:
        names = some(item.path for item in self.skipped)
        skipped = f"Images that could not be read were skipped: {names}."
        return [*self.warnings, skipped] if names else list(self.warnings)

    @property
    def training_images(self) -> int:
        return len(self.train) + len(self.unlabelled or ())

    @property
    def val_probabilities(self) -> NDArray[np.float32]:
        """Of each class for each validation image: by its label, or else by the teacher."""
        classes = len(self.classes)
        if not self.targets or self.targets.val is None or not self.targets.names_val:
            return np.asarray(self.val.labels[:, None] == np.arange(classes), np.float32)
        return probabilities_of(self.targets.val[:, :classes]).astype(np.float32)

    @property
    def shape(self) -> Shape:
        return Shape(len(self.classes), *self.train.images.shape[1:])

    def seen(self) -> Seen:
        splits = list(enumerate((self.train, self.val, self.test)))[::-1]
        return Seen((d.tobytes(), i) for i, s in splits if s.digests is not None for d in s.digests)


def noise_dataset(shape: Shape, count: int) -> Dataset:
    """A stand-in where pixels do not matter. Past a few images it repeats one, in no room."""
    size = max(count, shape.classes), *shape.size, shape.channels
    drawn = size if count <= 64 else size[1:]
    images = np.broadcast_to(np.random.default_rng(0).integers(0, 256, drawn, np.uint8), size)
    split = Split(images, np.arange(size[0]) % shape.classes)
    few, halves = Split(images[:64], split.labels[:64]), (0.5,) * shape.channels
    return Dataset(tuple(map(str, range(shape.classes))), split, few, few, halves, halves, "")
