"""The types in which every data source reaches training: a dataset and its splits."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from pipeline.data.manifest import Manifest
from pipeline.data.objects import Spread
from profiling.crop import Crop
from profiling.decoding import probabilities_of
from profiling.images import ImageSize, ValueRange
from profiling.runtimes.runner import Images

NO_LABEL = -1


@dataclass(frozen=True)
class LazyImages:
    """Stands in for the array `source[rows]`, and reads only the images that are asked for."""

    source: Images
    rows: NDArray[np.intp]
    dtype = np.dtype(np.uint8)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.rows), *self.source.shape[1:]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, places: Any) -> Images:
        return np.array(self.source[self.rows[places]])

    def __array__(self, *_: object, **__: object) -> Images:
        return self[:]


@dataclass(frozen=True)
class Split:
    """Images as uint8, N x height x width x channels, with their labels.

    `images` may be a `LazyImages`. A photo that has no label has NO_LABEL.
    """

    images: Images
    labels: NDArray[Any]
    """These are the numbers of classes or, for images with objects, an array of `Objects`."""
    hashes: NDArray[np.void] | None = None
    files: NDArray[np.bytes_] | None = None
    """The path of each image, if the images came from files."""
    groups: NDArray[np.int64] | None = None
    """Images that must stay in one split or fold have the same number here."""
    value_range: ValueRange | None = field(default=None, kw_only=True)
    """The values in the files that became black and white, if not the usual ones of their type."""
    crop: Crop | None = field(default=None, kw_only=True)
    """The region of each file that its image shows, if not the whole frame."""

    @staticmethod
    def joined(*splits: "Split") -> "Split":
        """Read the splits' images into memory, and keep only those and the labels."""
        images, labels = zip(*((split.images, split.labels) for split in splits), strict=True)
        return Split(np.concatenate(images), np.concatenate(labels))

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, places: slice | NDArray[np.bool_] | NDArray[np.intp]) -> "Split":
        rows = np.arange(len(self))[places]
        images = cast(Images, LazyImages(self.images, rows))
        others = (x if x is None else x[rows] for x in (self.hashes, self.files, self.groups))
        labels = self.labels[rows]
        return Split(images, labels, *others, value_range=self.value_range, crop=self.crop)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Targets:
    """What a student learns from the teacher. A row is a photo's logits, then its features."""

    train: NDArray[np.float32]
    unlabelled: NDArray[np.float32]
    val: NDArray[np.float32] | None = None
    """This covers only the first validation images."""
    names_val: bool = False
    """Whether the validation split's labels are only the teacher's answers."""
    weight: float = 1.0
    """How much the teacher counts in the loss, from 0 to 1."""


@dataclass(frozen=True)
class Shape:
    """Everything about the data that a network's size depends on."""

    classes: int
    height: int
    width: int
    channels: int
    task: str = "classify"
    """The key of `tasks.TASKS` that says what the network's outputs mean."""
    spread: Spread | None = None

    @property
    def size(self) -> ImageSize:
        return ImageSize(self.height, self.width)

    def at(self, size: ImageSize) -> "Shape":
        return replace(self, height=size.height, width=size.width)


@dataclass(frozen=True)
class Dataset:
    """Three splits, none of them empty. `mean` and `std` describe each channel of the training
    images, on a scale from 0 to 1."""

    classes: tuple[str, ...]
    train: Split
    val: Split
    test: Split
    mean: tuple[float, ...]
    std: tuple[float, ...]
    manifest: Manifest = field(default_factory=Manifest)
    unlabelled: Split | None = None
    unknown: Split | None = None
    """Photos of things that belong to no class."""
    targets: Targets | None = None

    @property
    def value_range(self) -> ValueRange | None:
        return self.test.value_range

    @property
    def training_images(self) -> int:
        return len(self.train) + len(self.unlabelled or ())

    @property
    def teacher_weight(self) -> float:
        return self.targets.weight if self.targets else 0.0

    @property
    def val_is_labelled(self) -> bool:
        """Whether the validation labels are true ones, and not the teacher's answers."""
        return not (self.targets and self.targets.names_val)

    @property
    def val_probabilities(self) -> NDArray[np.float32]:
        """Each validation image's true class probabilities: from its label, or from the teacher."""
        classes = len(self.classes)
        if not self.targets or self.targets.val is None or not self.targets.names_val:
            return np.asarray(self.val.labels[:, None] == np.arange(classes), np.float32)
        return probabilities_of(self.targets.val[:, :classes]).astype(np.float32)

    @property
    def shape(self) -> Shape:
        height, width, channels = self.train.images.shape[1:]
        return Shape(
            len(self.classes), height, width, channels, self.manifest.task, self.manifest.spread
        )


def noise_dataset(shape: Shape, count: int) -> Dataset:
    """Make a dataset of noise, for work in which the pixels do not matter.

    A large one repeats a single image, so that it takes no memory.
    """
    size = max(count, shape.classes), *shape.size, shape.channels
    drawn = size if count <= 64 else size[1:]
    images = np.broadcast_to(np.random.default_rng(0).integers(0, 256, drawn, np.uint8), size)
    labels: NDArray[Any] = np.arange(size[0]) % shape.classes
    if shape.spread:
        labels = np.array([[[label, 0.5, 0.5, 0.1, 0.1, 0]] for label in labels], np.float32)
    split, manifest = Split(images, labels), Manifest(task=shape.task, spread=shape.spread)
    few, halves = Split(images[:64], split.labels[:64]), (0.5,) * shape.channels
    return Dataset(tuple(map(str, range(shape.classes))), split, few, few, halves, halves, manifest)
