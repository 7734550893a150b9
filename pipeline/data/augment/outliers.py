"""Make images of no class, on which a model is taught to be unsure."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from pipeline.data.augment.camera import speckle_like

SHARE_OF_A_BATCH = 1 / 10
GRIDS = 3, 7, 16
"""Blotches are made by drawing noise on grids with these sides, and enlarging it."""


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
    noise = torch.lerp(colour, draw().fill_(0.5), draw()) + speckle * (0.05 + 0.35 * draw())
    blotches = sum((grain(side) * draw() for side in GRIDS), speckle * 0.2 * draw())
    blotches = (blotches * (1 + 4 * draw()) + 2 * draw(channels) - 1.5).sigmoid()
    false = 0.5 + 0.5 * (images * (6 + 8 * draw(channels)) + 7 * draw(channels)).sin()
    textured = torch.where(kind < 0.8, blotches, false * (0.4 + 0.6 * blotches))
    plain = torch.where(kind < 0.3, blank, noise)
    return torch.where(kind < 0.45, plain, textured).clamp(0, 1)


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
