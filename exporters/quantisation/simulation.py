"""Run a network's operations in PyTorch, to measure ranges or to fine-tune under rounding."""

from collections.abc import Callable, Mapping
from typing import assert_never

import torch
from torch import Tensor
from torch.nn import functional

from exporters.operations import Network, Operation
from profiling.card import INPUT_NAME
from profiling.runtimes.runner import Images

Weights = Mapping[str, tuple[Tensor, Tensor]]
"""This maps the name of each operation's output to the operation's weight and bias."""


def weights_of(network: Network) -> dict[str, tuple[Tensor, Tensor]]:
    weighted = (each for each in network.operations if each.weight.size)
    return {each.output: (torch.tensor(each.weight), torch.tensor(each.bias)) for each in weighted}


def simulate(
    network: Network, weights: Weights, images: Images, hook: Callable[[str, Tensor], Tensor]
) -> Tensor:
    """Return the logits. The input and each operation's result are passed through `hook`."""
    pixels = torch.tensor(images).permute(0, 3, 1, 2).float()
    tensors = {INPUT_NAME: hook(INPUT_NAME, (pixels - network.black_level) / 255)}
    last_reader = {name: each for each in network.operations for name in each.inputs}
    for each in network.operations:
        result = _result(each, [tensors[name] for name in each.inputs], weights, network)
        if each.ceiling is not None:
            result = result.clamp(0, each.ceiling)
        tensors = {
            name: tensor for name, tensor in tensors.items() if last_reader[name] is not each
        }
        tensors[each.output] = hook(each.output, result)
    return tensors[network.output]


def _result(each: Operation, inputs: list[Tensor], weights: Weights, network: Network) -> Tensor:
    first, (top, left, bottom, right) = inputs[0], each.pads
    window = each.kernel, each.stride, top
    match each.kind:
        case "conv" | "norm":
            if (top, left) != (bottom, right):
                first, top, left = functional.pad(first, (left, right, top, bottom)), 0, 0
            weight, bias = weights[each.output]
            return functional.conv2d(
                first, weight, bias, each.stride, (top, left), each.dilation, each.groups
            )
        case "linear":
            return functional.linear(first.flatten(1), *weights[each.output])
        case "add":
            return first + inputs[1]
        case "multiply":
            return first * inputs[1]
        case "hard_swish":
            return functional.hardswish(first.clamp(max=each.top))
        case "max":
            return functional.max_pool2d(first, *window, ceil_mode=not top)
        case "average":
            return functional.avg_pool2d(first, *window, ceil_mode=not top, count_include_pad=False)
        case "mean":
            return first.mean(dim=(2, 3), keepdim=True)
        case "concat":
            return torch.cat(inputs, dim=1)
        case "slice":
            spans = zip(each.start, network.dimensions[each.output], strict=True)
            return first[(slice(None), *(slice(start, start + size) for start, size in spans))]
        case "pad":
            return functional.pad(first, (left, right, top, bottom))
        case "shuffle":
            return torch.unflatten(first, 1, (each.groups, -1)).transpose(1, 2).flatten(1, 2)
        case "relu":
            return first
    assert_never(each.kind)
