"""Convolutions computed in the way that trains quickest. The results are the plain ones.

On a CPU, oneDNN has a quick backward pass only for depthwise filters that are undilated and at
most three wide. Any other takes ten to a hundred times as long, so it is rewritten in those terms.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.grad import conv2d_weight

from pipeline.networks.layers import Conv

MOST_MACS_OF_A_PRODUCT = 15_000_000
"""For a batch, of a 1x1 convolution that is taken as a matrix product. Beside a busy process,
oneDNN's backward pass loses about a time slice on each, which is five times a small one's work.
Larger ones are left to it, since on some AMD CPUs it is twice as quick."""


def convolve(images: Tensor, weight: Tensor, layer: Conv, bias: Tensor | None = None) -> Tensor:
    """Apply `layer`'s geometry with `weight`, which may hold the filters of several edges."""
    stride, dilation = layer.stride, layer.dilation
    groups = len(weight) if layer.depthwise else 1
    if layer.pads_after and stride == 2 and layer.depthwise and layer.kernel > 1:
        # Even padding, and one output too many, saves a padded copy of the larger map.
        down, across = (1 - int(side) % 2 for side in images.shape[2:])
        padding = layer.padding + down, layer.padding + across
        wider = functional.conv2d(images, weight, bias, stride, padding, groups=groups)
        return wider[:, :, down:, across:].contiguous(memory_format=torch.channels_last)
    if layer.pads_after and stride > 1:
        return functional.conv2d(padded_after(images, layer), weight, bias, stride, groups=groups)
    if stride > 1 and (layer.kernel == 1 or dilation == stride):
        # Every tap lands on the strided grid, so the pixels between are never read.
        # In this order the gradient comes back channels-last.
        pixels = images.permute(0, 2, 3, 1)[:, ::stride, ::stride]
        images = pixels.contiguous().permute(0, 3, 1, 2)
        stride = dilation = 1
    if layer.kernel == groups == 1 and images.is_cpu and _is_small(images, weight):
        pixels = functional.linear(images.permute(0, 2, 3, 1), weight.flatten(1), bias)
        return pixels.permute(0, 3, 1, 2)
    reach = dilation * (layer.kernel // 2)
    if layer.depthwise and stride == 1 and reach > 1 and images.is_cpu:
        wide: Tensor = _WideDepthwise.apply(images, weight.to(images.dtype), dilation)
        return wide if bias is None else wide.add_(bias[:, None, None])
    return functional.conv2d(images, weight, bias, stride, reach, dilation, groups)


def padded_after(images: Tensor, layer: Conv) -> Tensor:
    totals = (layer.kernel - 1 - (int(side) - 1) % layer.stride for side in images.shape[:1:-1])
    return functional.pad(images, [part for n in totals for part in (n // 2, n - n // 2)])


def _is_small(images: Tensor, weight: Tensor) -> bool:
    return images.numel() * len(weight) <= MOST_MACS_OF_A_PRODUCT


def _depthwise(images: Tensor, weight: Tensor, dilation: int) -> Tensor:
    padding = dilation * (weight.shape[-1] // 2)
    return functional.conv2d(images, weight, None, 1, padding, dilation, len(weight))


class _WideDepthwise(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, images: Tensor, weight: Tensor, dilation: int) -> Tensor:
        context.save_for_backward(images, weight)
        context.dilation = dilation
        return _depthwise(images, weight, dilation)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        images, weight = context.saved_tensors
        gradient = gradient.contiguous(memory_format=torch.channels_last)
        of_images = of_weight = None
        if context.needs_input_grad[0]:
            of_images = _depthwise(gradient, weight.flip(2, 3), context.dilation)
        if context.needs_input_grad[1]:
            of_weight = _weight_gradient(images, gradient, weight.shape[-1], context.dilation)
        return of_images, of_weight, None


def _weight_gradient(images: Tensor, gradient: Tensor, kernel: int, dilation: int) -> Tensor:
    """Build the gradient from the middle column outward, a pair of columns at a time."""
    if dilation > 1:
        images, gradient = _split_rows(images, dilation), _split_rows(gradient, dilation)
    columns = _three_columns(images, gradient, kernel, dilation)
    for step in range(2, kernel // 2 + 1):
        outer = _three_columns(images, gradient, kernel, step * dilation)
        columns = torch.cat([outer[..., :1], columns, outer[..., 2:]], dim=-1)
    return columns


def _split_rows(images: Tensor, count: int) -> Tensor:
    """Make every `count`th row an image of its own, so that dilated rows are neighbours."""
    if extra := -images.shape[2] % count:
        images = functional.pad(images, (0, 0, 0, extra))
    pixels = torch.unflatten(images.permute(0, 2, 3, 1), 1, (-1, count)).transpose(1, 2)
    return pixels.flatten(0, 1).permute(0, 3, 1, 2)


def _three_columns(images: Tensor, gradient: Tensor, rows: int, gap: int) -> Tensor:
    """The gradient of a filter with `rows` rows and three columns that are `gap` pixels apart."""
    channels = images.shape[1]
    if (short := rows - images.shape[2]) > 0 or images.shape[3] % gap:
        padding = 0, -images.shape[3] % gap, 0, max(short, 0)
        images, gradient = functional.pad(images, padding), functional.pad(gradient, padding)

    def fold(tensor: Tensor) -> Tensor:
        # Channels-last, so reading `gap` neighbours as one pixel of more channels copies nothing.
        pixels = torch.unflatten(tensor.permute(0, 2, 3, 1), 2, (-1, gap))
        return pixels.flatten(3).permute(0, 3, 1, 2)

    wide = gap * channels
    folded: Tensor = conv2d_weight(
        fold(images), (wide, 1, rows, 3), fold(gradient), padding=(rows // 2, 1), groups=wide
    )
    return torch.unflatten(folded, 0, (gap, channels)).sum(0)
