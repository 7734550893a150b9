"""Make images of no class, on which a model is taught to be unsure."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from pipeline.data.augment.camera import speckle_like

SHARE_OF_A_BATCH = 1 / 10
GRIDS = 3, 7, 16
"""Blotches are made by drawing noise on grids with these sides, and enlarging it."""
COARSEST_GRAIN = 8
"""A grain of noise is at most this many pixels wide."""


def outliers_like(images: Tensor) -> Tensor:
    """Make a few outliers for a batch: blank frames, noise, blotches, and false-colour images."""
    count = math.ceil(SHARE_OF_A_BATCH * len(images))
    images = images[:count]

    def draw(channels: int = 1) -> Tensor:
        return torch.rand(count, channels, 1, 1, device=images.device)

    def grain(side: int) -> Tensor:
        coarse = torch.randn(count, images.shape[1], side, side, device=images.device)
        return functional.interpolate(coarse, images.shape[2:], mode="bilinear")

    channels, kind = images.shape[1], draw()
    colour = torch.lerp(1.3 * draw() - 0.15, draw(channels), draw() * (draw() < 0.4))
    speckle = speckle_like(images)
    speckle = torch.where(draw() < 0.3, speckle[:, :1], speckle)
    blank = colour + 0.02 * speckle * (draw() < 0.3)
    # Resizing a frame of noise enlarges its grain, or else averages most of its contrast away.
    static = _enlarged(speckle, torch.where(draw() < 0.4, 1, COARSEST_GRAIN ** draw()))
    noise = torch.lerp(colour, draw().fill_(0.5), draw()) + static * (0.01 + 0.39 * draw() ** 1.5)
    blotches = sum((grain(side) * draw() for side in GRIDS), speckle * 0.2 * draw())
    blotches = (blotches * (1 + 4 * draw()) + 2 * draw(channels) - 1.5).sigmoid()
    false = 0.5 + 0.5 * (images * (6 + 8 * draw(channels)) + 7 * draw(channels)).sin()
    textured = torch.where(kind < 0.85, blotches, false * (0.4 + 0.6 * blotches))
    plain = torch.where(kind < 0.25, blank, noise)
    return torch.where(kind < 0.55, plain, textured).clamp(0, 1)


def _enlarged(images: Tensor, factors: Tensor) -> Tensor:
    """Zoom in on the middle of each image, by a factor of its own."""
    lines = (torch.linspace(-1, 1, side, device=images.device) for side in images.shape[:1:-1])
    grid = torch.stack(torch.meshgrid(*lines, indexing="xy"), dim=2)
    return functional.grid_sample(images, grid / factors, align_corners=True)


def varied_widely(images: Tensor) -> Tensor:
    """Vary photos of no class strongly, because a few of them must stand for every unknown object.

    Half of the photos get other colours, and half lose most of their detail.
    """

    def draw(*shape: int) -> Tensor:
        return torch.rand(len(images), *shape or (1, 1, 1), device=images.device)

    channels, size = images.shape[1], images.shape[2:]
    mixing = (4 * draw(channels, channels)).softmax(dim=2)
    images = torch.where(draw() < 0.5, torch.einsum("nij,njhw->nihw", mixing, images), images)
    coarse = functional.avg_pool2d(images, 3, ceil_mode=True)
    return torch.where(draw() < 0.5, functional.interpolate(coarse, size, mode="bilinear"), images)
