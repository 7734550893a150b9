"""Compute convolutions in the way that trains fastest, with the same results as the plain way.

On a CPU, oneDNN has a fast backward pass only for depthwise filters that are undilated and at most
three wide. Any other depthwise filter takes ten to a hundred times as long, so it is rewritten in
terms of the fast ones.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.grad import conv2d_weight

from pipeline.layers import Conv

MOST_MACS_OF_A_PRODUCT = 15_000_000
"""A 1x1 convolution with at most this many MACs for a batch runs as a matrix product.

Beside a busy process, oneDNN's backward pass loses about one time slice on each convolution, which
is five times the work of a small one. Larger convolutions are left to oneDNN, because on some AMD
CPUs it is twice as fast as a matrix product.
"""


def convolve(images: Tensor, weight: Tensor, layer: Conv, bias: Tensor | None = None) -> Tensor:
    """Convolve as `layer` describes. `weight` may hold the filters of several edges."""
    stride, dilation = layer.stride, layer.dilation
    groups = len(weight) if layer.depthwise else 1
    if layer.pads_after and stride == 2 and layer.depthwise and layer.kernel > 1:
        # Pad both sides equally and drop the extra output. That avoids a padded copy of the input.
        down, across = (1 - int(side) % 2 for side in images.shape[2:])
        padding = layer.padding + down, layer.padding + across
        wider = functional.conv2d(images, weight, bias, stride, padding, groups=groups)
        return wider[:, :, down:, across:].contiguous(memory_format=torch.channels_last)
    if layer.pads_after and stride > 1:
        return functional.conv2d(padded_after(images, layer), weight, bias, stride, groups=groups)
    if stride > 1 and (layer.kernel == 1 or dilation == stride):
        # Every tap lands on the strided grid, so the pixels in between can be dropped first.
        # Slicing with channels last makes the gradient come back channels-last too.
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
    """Build the filter's gradient from the middle column outward, two columns at a time."""
    if dilation > 1:
        images, gradient = _split_rows(images, dilation), _split_rows(gradient, dilation)
    columns = _three_columns(images, gradient, kernel, dilation)
    for step in range(2, kernel // 2 + 1):
        outer = _three_columns(images, gradient, kernel, step * dilation)
        columns = torch.cat([outer[..., :1], columns, outer[..., 2:]], dim=-1)
    return columns


def _split_rows(images: Tensor, count: int) -> Tensor:
    """Make `count` images from every `count`th row, so that dilated rows become adjacent."""
    if extra := -images.shape[2] % count:
        images = functional.pad(images, (0, 0, 0, extra))
    pixels = torch.unflatten(images.permute(0, 2, 3, 1), 1, (-1, count)).transpose(1, 2)
    return pixels.flatten(0, 1).permute(0, 3, 1, 2)


def _three_columns(images: Tensor, gradient: Tensor, rows: int, gap: int) -> Tensor:
    """Return the gradient of a filter with `rows` rows and three columns, `gap` pixels apart."""
    channels = images.shape[1]
    if (short := rows - images.shape[2]) > 0 or images.shape[3] % gap:
        padding = 0, -images.shape[3] % gap, 0, max(short, 0)
        images, gradient = functional.pad(images, padding), functional.pad(gradient, padding)

    def fold(tensor: Tensor) -> Tensor:
        # The tensor is channels-last, so treating `gap` adjacent pixels as one wider pixel needs no
        # copy.
        pixels = torch.unflatten(tensor.permute(0, 2, 3, 1), 2, (-1, gap))
        return pixels.flatten(3).permute(0, 3, 1, 2)

    wide = gap * channels
    folded: Tensor = conv2d_weight(
        fold(images), (wide, 1, rows, 3), fold(gradient), padding=(rows // 2, 1), groups=wide
    )
    return torch.unflatten(folded, 0, (gap, channels)).sum(0)
