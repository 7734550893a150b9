"""Turning, blurring and resampling many square pictures at once."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from profiling.runtimes.runner import Floats

POSES = 8
"""A picture can be turned in four ways, each with and without mirroring."""


def posed(picture: NDArray[Any], pose: int) -> NDArray[Any]:
    """Mirror the picture along each axis and transpose it, as the three bits of `pose` say."""
    return (picture.T if pose & 4 else picture)[:: -1 if pose & 2 else 1, :: -1 if pose & 1 else 1]


def blurred(pictures: NDArray[Any], sigma: float, zoom: int = 1) -> Floats:
    """Apply a Gaussian blur of `sigma` pixels, and return `zoom` samples for each pixel."""
    matrix = _blur_matrix(pictures.shape[-1], sigma, zoom)
    return np.asarray(matrix @ np.asarray(pictures, np.float32) @ np.ascontiguousarray(matrix.T))


@cache
def _blur_matrix(side: int, sigma: float, zoom: int) -> Floats:
    """The blur is made in the cosine basis, which also interpolates without losing sharpness."""
    waves, places = np.pi * np.arange(side) / side, np.arange(side * zoom - zoom + 1) / zoom + 0.5
    gains = np.exp(-0.5 * (waves * sigma) ** 2) * np.where(waves > 0, 2, 1) / side
    matrix = (np.cos(np.outer(places, waves)) * gains) @ np.cos(np.outer(waves, places[::zoom]))
    return np.asarray(matrix.round(7), np.float32)


def grid(offsets: NDArray[Any]) -> Floats:
    """Return the rows y, x and 1 of a square grid, so that a 2 x 3 matrix can move its points."""
    return np.array(np.meshgrid(offsets, offsets, 1, indexing="ij"), np.float32).reshape(3, -1)


def sampled(pictures: Floats, points: Floats) -> Floats:
    """Interpolate each picture at `points`, which are rows of y and x measured from its centre."""
    y, x = (points + ((side := pictures.shape[1]) - 1) / 2).clip(0, side - 1.001).swapaxes(0, -2)
    top, left = np.floor(y), np.floor(x)
    at = (top * side + left).astype(np.intp) + np.arange(len(pictures))[:, None] * side**2
    a, b, c, d = (pictures.ravel()[step:].take(at) for step in (0, 1, side, side + 1))
    return np.asarray(a + (b - a) * (x - left) + (c - a + (a - b - c + d) * (x - left)) * (y - top))
