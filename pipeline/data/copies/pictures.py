"""Making thumbnails, and blurring, turning and moving stacks of them."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from profiling.runtimes.runner import Floats, Images

SIDE = 36
POSES = 8
"""A picture can be turned in four ways, and each of the four can be mirrored."""


def thumbnails(images: Iterable[Images], side: int = SIDE) -> Images:
    """Return the images in grey and `side` pixels square, or smaller if the images are smaller.

    They are square so that the thumbnail of a turned photo is the photo's thumbnail, turned.
    """
    pixels = bytearray()
    for image in images:
        side = min(side, *image.shape[:2])
        picture = Image.fromarray(image if image.shape[2] == 3 else image[..., 0]).convert("L")
        pixels += picture.resize((side, side), Image.Resampling.BILINEAR).tobytes()
    return np.frombuffer(pixels, np.uint8).reshape(-1, side, side, 1)


def posed(pictures: NDArray[Any], pose: int) -> NDArray[Any]:
    return np.rot90(pictures, pose % 4, axes=(-2, -1))[..., :: 1 if pose < 4 else -1]


def blurred(pictures: NDArray[Any], sigma: float, zoom: int = 1) -> Floats:
    """Apply a Gaussian blur of `sigma` pixels, and return `zoom` samples for each pixel."""
    matrix = _blur_matrix(pictures.shape[-1], sigma, zoom)
    return np.asarray(matrix @ pictures.astype(np.float32, copy=False) @ matrix.T)


@cache
def _blur_matrix(side: int, sigma: float, zoom: int) -> Floats:
    """The blur is made in the cosine basis, which also interpolates without losing sharpness."""
    waves, places = np.pi * np.arange(side) / side, np.arange(side * zoom - zoom + 1) / zoom + 0.5
    gains = np.exp(-0.5 * (waves * sigma) ** 2) * np.where(waves > 0, 2, 1) / side
    matrix = (np.cos(np.outer(places, waves)) * gains) @ np.cos(np.outer(waves, places[::zoom]))
    return np.asarray(matrix.round(7), np.float32)


def grid(offsets: NDArray[Any]) -> Floats:
    """Return the rows y, x and 1 of a square grid, so that a 2 x 3 matrix can move its points."""
    y, x = np.meshgrid(offsets, offsets, indexing="ij")
    return np.stack([y.ravel(), x.ravel(), np.ones(y.size)], dtype=np.float32)


def sampled(pictures: Floats, points: Floats) -> Floats:
    """Interpolate each picture at `points`, which are rows of y and x measured from its centre."""
    count, side = pictures.shape[:2]
    points = (points + (side - 1) / 2).clip(0, side - 1.001)
    corners = np.floor(points)
    down, across = np.moveaxis(points - corners, -2, 0)
    at = (corners[..., 0, :] * side + corners[..., 1, :]).astype(np.intp)
    at = at + np.arange(count)[:, None] * side**2
    a, b, c, d = (pictures.ravel()[step:].take(at) for step in (0, 1, side, side + 1))
    top = a + (b - a) * across
    return np.asarray(top + (c + (d - c) * across - top) * down)
