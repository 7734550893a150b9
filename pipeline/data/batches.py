"""Training batches, which depend only on the step, and whose images stay uint8 on the device."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from pipeline.data.dataset import Dataset, Split

SHARE_OF_FREE_MEMORY = 0.25
"""A split that would take more of a GPU's free memory than this is read from its file instead."""
BYTES_A_COPY = 2**27
LEAST_LABELLED_SHARE = 1 / 8
UNKNOWN_SHARE = 1 / 10
"""Photos of no class are added to each batch, and their number is this share of its size."""

Rows = NDArray[np.int64]


class DeviceSplit:
    """A split whose images are kept on the GPU if they fit there."""

    def __init__(self, split: Split, device: torch.device) -> None:
        self.split, self.device = split, device
        self.resident: tuple[Tensor, Tensor] | None = None
        if device.type == "cuda":
            free_bytes, _ = torch.cuda.mem_get_info(device)
            if split.images.nbytes <= SHARE_OF_FREE_MEMORY * free_bytes:
                images = torch.empty(split.images.shape, dtype=torch.uint8, device=device)
                # Copy in parts, so that the host never holds the whole set.
                step = max(1, BYTES_A_COPY // split.images[0].nbytes)
                for start in range(0, len(split), step):
                    images[start : start + step] = torch.tensor(split.images[start : start + step])
                self.resident = images, torch.tensor(split.labels, device=device)

    def fetch(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """Return images (uint8, N x H x W x C) and labels, without waiting for the device."""
        if self.resident is None:
            return self.send(self.split.images[rows]), self.send(self.split.labels[rows])
        index = self.send(rows)
        return self.resident[0][index], self.resident[1][index]

    def send(self, array: NDArray[Any]) -> Tensor:
        tensor = torch.from_numpy(np.asarray(array))
        if self.device.type == "cuda":
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor


class TrainingBatches:
    """Mixes labelled and unlabelled images in proportion, with some labels in every batch."""

    def __init__(self, dataset: Dataset, size: int, device: torch.device, seed: int) -> None:
        self.targets = dataset.targets
        size = min(size, dataset.training_images)
        share = max(LEAST_LABELLED_SHARE, len(dataset.train) / dataset.training_images)
        labelled = min(size - 2, round(share * size)) if dataset.unlabelled else size
        counts = (dataset.unlabelled, size - labelled), (dataset.unknown, UNKNOWN_SHARE * size)
        self.labelled = _Sampler(dataset.train, labelled, device, seed)
        self.unlabelled, self.unknown = (
            _Sampler(photos, math.ceil(count), device, seed) if photos else None
            for photos, count in counts
        )

    def at(self, step: int) -> tuple[Tensor, ...]:
        """Return images, labels, the teacher's targets, and photos of no class.

        The last two are empty if the run has no teacher or no such photos.
        """
        send, targets = self.labelled.split.send, self.targets
        places, images, labels = self.labelled.at(step)
        wanted = targets.train[places] if targets else np.zeros((len(places), 0), np.float32)
        if self.unlabelled and targets:
            places, more, none = self.unlabelled.at(step)
            images, labels = torch.cat([images, more]), torch.cat([labels, none])
            wanted = np.concatenate([wanted, targets.unlabelled[places]])
        unknown = self.unknown.at(step)[1] if self.unknown else images[:0]
        return images, labels, send(wanted), unknown


class _Sampler:
    def __init__(self, photos: Split, count: int, device: torch.device, seed: int) -> None:
        self.split = DeviceSplit(photos, device)
        self.places, self.count, self.seed = np.arange(len(photos)), count, seed

    def at(self, step: int) -> tuple[Rows, Tensor, Tensor]:
        places = rows_at(step, self.places, self.count, self.seed)
        return places, *self.split.fetch(places)


def rows_at(step: int, rows: Rows, batch_size: int, seed: int) -> Rows:
    """Return the rows of one step's batch. The rows are shuffled again for each epoch.

    A batch runs on into the next epoch, so that all batches have one size. It depends only on the
    step, so a resumed run sees the same batches.
    """
    size = max(2, min(batch_size, len(rows)))
    epochs, places = np.divmod(np.arange(step * size, (step + 1) * size), len(rows))
    parts = [_shuffle(len(rows), seed, int(e))[places[epochs == e]] for e in np.unique(epochs)]
    chosen: Rows = rows[np.concatenate(parts)]
    return chosen


@lru_cache(maxsize=8)
def _shuffle(count: int, seed: int, epoch: int) -> Rows:
    return np.random.default_rng([seed, epoch]).permutation(count)


def resized(images: Tensor, size: list[int]) -> Tensor:
    """Resize uint8 images of N x H x W x C, which must be on the CPU."""
    planes = functional.interpolate(
        images.permute(0, 3, 1, 2), size, mode="bilinear", antialias=True
    )
    return planes.permute(0, 2, 3, 1)


def to_unit_range(images: Tensor) -> Tensor:
    """Convert uint8 N x H x W x C to a model's input: float N x C x H x W, stored channels-last."""
    return images.permute(0, 3, 1, 2) / 255
