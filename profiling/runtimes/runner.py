"""Define the interface of every runtime's runner, and the input that they all take."""

from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Images = NDArray[np.uint8]

MAX_BATCH = 32
# Large images go in smaller batches, so that activations stay within a small device's memory.
_BATCH_PIXELS = MAX_BATCH * 64 * 64


class Runner(Protocol):
    """A runner is a loaded model. It has no timing code, so that one timer serves every runtime."""

    image_shape: tuple[int, ...]
    """The order is channels, height, width."""

    def run(self, batch: Floats) -> Floats:
        """Return the logits of at most MAX_BATCH images."""

    def bind(self, batch: Floats) -> Callable[[], object]:
        """Copy `batch` to the model's device.

        Return a call that runs it and waits for the result.
        """


def model_input(images: Images) -> Floats:
    """Convert uint8 N x H x W x C images to a model's input: float32 N x C x H x W, from 0 to 1."""
    return np.ascontiguousarray(images.transpose(0, 3, 1, 2), np.float32) / np.float32(255)


def batches(images: Images) -> Iterator[Floats]:
    size = min(MAX_BATCH, max(1, _BATCH_PIXELS // (images.shape[1] * images.shape[2])))
    for start in range(0, len(images), size):
        yield model_input(images[start : start + size])


def noise(count: int, image_shape: tuple[int, ...]) -> Floats:
    return np.random.default_rng(0).random((count, *image_shape), np.float32)


def relative_error(actual: Floats, expected: Floats) -> float:
    """Return the largest difference as a share of the largest expected logit. It is never NaN."""
    if actual.shape != expected.shape or not np.isfinite([actual, expected]).all():
        return float("inf")
    return float(np.abs(actual - expected).max()) / max(float(np.abs(expected).max()), 1e-6)
