"""Use any timm network as a feature extractor."""

import math
from typing import Any

import torch
from timm.models import VisionTransformer
from torch import Tensor, nn

from pipeline.networks.model import Model
from pipeline.networks.pretrained.hub import TimmModel
from profiling.errors import InputError
from profiling.images import ImageSize

LEAST_SIDE = 112
"""Smaller photos are enlarged to this side, because they would otherwise have too few patches."""
MOST_OBLONG = 2.0
GRID = 3
LAST_BLOCKS = 2
"""A transformer's features come from this many of its last blocks.

The block before the last says more about materials, and less about objects.
"""


class _Features(nn.Module):
    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        network = self.network
        if not isinstance(network, VisionTransformer) or not network.has_class_token:
            pooled: Tensor = network.forward_head(network.forward_features(images), pre_logits=True)
            return pooled
        blocks: Any = network.forward_intermediates(
            images,
            LAST_BLOCKS,
            return_prefix_tokens=True,
            norm=True,
            output_fmt="NLC",
            intermediates_only=True,
        )
        return torch.cat(
            [x for patches, first in blocks for x in (first[:, 0], patches.mean(1))], 1
        )


class _GridFeatures(nn.Module):
    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network, self.block = network, len(network.blocks) // 2
        # The cache's key is a hash of the model's tensors, and this one gives it a key of its own.
        self.register_buffer("layout", torch.tensor([self.block, GRID]))

    def forward(self, images: Tensor) -> Tensor:
        (patches,) = self.network.forward_intermediates(
            images, [self.block], norm=True, stop_early=True, intermediates_only=True
        )
        return nn.functional.adaptive_avg_pool2d(patches, GRID).flatten(1)


def on_a_grid(pooled: Model) -> Model | None:
    """Return an extractor of a transformer's middle block, pooled on a grid. Other kinds of network
    have none.
    """
    if not isinstance(network := pooled.body.network, VisionTransformer):
        return None
    mean, std = (tuple(each.flatten().tolist()) for each in pooled.normalise.buffers())
    return Model(_GridFeatures(network), mean, std).eval()


def extractor(
    source: TimmModel, photos: ImageSize, side: int, with_weights: bool = True
) -> tuple[Model, ImageSize]:
    """Return a model from RGB pixels to features, and the size of its input.

    The input has the photos' aspect ratio, and about the area of a square with the given `side`. A
    network with a fixed input size keeps that size, unless it is a plain vision transformer.
    """
    network: Any = source.load() if with_weights else source.build()
    own, is_plain = ImageSize(*source.about["input_size"][1:]), type(network) is VisionTransformer
    step = network.patch_embed.patch_size[0] if is_plain else 32
    side = min(side, round(own.side), max(round(photos.side), LEAST_SIDE))
    stretch = math.sqrt(min(max(photos.width / photos.height, 1 / MOST_OBLONG), MOST_OBLONG))
    size = ImageSize(*(step * max(1, round(n / step)) for n in (side / stretch, side * stretch)))
    model = Model(_Features(network), source.about["mean"], source.about["std"]).eval()
    try:
        if is_plain:
            network.set_input_size(tuple(size))
        elif source.about["fixed_input_size"]:
            size = own
        with torch.no_grad():
            model(torch.zeros(1, 3, *size))
    except (RuntimeError, AssertionError, AttributeError) as error:
        raise InputError(
            f"{source.name} cannot teach on images of {size}: {error}. Give another --teacher."
        ) from error
    return model, size
