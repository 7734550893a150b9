"""Fixed changes to test images, which show how a finished model holds up."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

from pipeline.data.dataset import Dataset, Shape
from profiling.errors import InputError
from profiling.images import fit_image, read_image
from profiling.runtimes.runner import Images

AS_TAKEN = "As taken"
BLUR_PIXELS = 0.8
NOISE_LEVELS = 8
NOISE_SCALES = {"noise": 1, "noise from a smaller frame": 0.4, "noise from a larger frame": 4}
"""A broken camera's frame has this many times the input's pixels along each side."""


def _as_pixels(values: np.ndarray) -> Images:
    pixels: Images = np.rint(values).clip(0, 255).astype(np.uint8)
    return pixels


def _blurred(images: Images) -> Images:
    pictures = (Image.fromarray(pixels.squeeze()) for pixels in images)
    blurred = [
        np.array(picture.filter(ImageFilter.GaussianBlur(BLUR_PIXELS))) for picture in pictures
    ]
    return np.reshape(blurred, images.shape)


def _noisy(images: Images) -> Images:
    noise = np.random.default_rng(0).standard_normal(images.shape, np.float32)
    return _as_pixels(images + NOISE_LEVELS * noise)


_CHANGES: dict[str, Callable[[Images], Images]] = {
    AS_TAKEN: lambda images: images,
    "Dimmer (x0.6)": lambda images: _as_pixels(images * np.float32(0.6)),
    "Brighter (x1.3)": lambda images: _as_pixels(images * np.float32(1.3)),
    "Blurred": _blurred,
    "Noisy": _noisy,
}


def trials(dataset: Dataset, count: int) -> Iterator[tuple[str, Images]]:
    """Yield the name of each change, and the first `count` test images with that change."""
    images = np.array(dataset.test.images[:count])
    for name, change in _CHANGES.items():
        yield name, change(images)
    shape, own = dataset.shape, dataset.test.files
    files = [] if own is None else list(map(os.fsdecode, own[:count]))
    with suppress(InputError):  # A file that went while the run trained costs only this trial.
        nearest = Image.Resampling.NEAREST
        how = shape.size, shape.channels, nearest, dataset.value_range, dataset.test.crop
        resized = [read_image(Path(file), *how) for file in files]
        if files and not np.array_equal(resized, images):
            yield "Resized by nearest neighbour", np.stack(resized)


def empty_frames(shape: Shape) -> dict[str, Images]:
    size = *shape.size, shape.channels
    levels = {"black": 0, "white": 255, "grey": 128}
    frames = {name: np.full(size, level, np.uint8) for name, level in levels.items()}
    return frames | {name: _noise(shape, scale, 0) for name, scale in NOISE_SCALES.items()}


def broken_frames(shape: Shape) -> Images:
    """The empty frames, and many more of noise, from an eighth to four times the input's size."""
    noise = (_noise(shape, 2.0**octave, seed) for octave in range(-3, 3) for seed in range(1, 17))
    return np.stack([*empty_frames(shape).values(), *noise])


def _noise(shape: Shape, scale: float, seed: int) -> Images:
    own = *(max(2, round(scale * side)) for side in shape.size), shape.channels
    noise = np.random.default_rng(seed).integers(0, 256, own, np.uint8).squeeze()
    return fit_image(Image.fromarray(noise), shape.size, shape.channels)
