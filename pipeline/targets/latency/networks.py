"""The networks that a calibration times: a few in the style of each family, with dummy weights.

A layer's time depends on what the runtime fuses and overlaps around it, above all on a GPU. So the
latency model is fitted to whole networks, and not to layers that were timed alone.
"""

import json
import random
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import cache
from itertools import cycle, islice
from typing import Any

import numpy as np

from exporters.operations import Kind, Network, Operation
from exporters.quantisation.quantised import Quantised
from exporters.writers.fp16 import encode_fp16
from exporters.writers.qdq import encode_qdq
from pipeline.layers import (
    Classify,
    Conv,
    HardSwish,
    Join,
    Layer,
    Layers,
    Norm,
    Pool,
    Relu,
    SqueezeExcite,
    conv_norm,
    conv_pool,
    depthwise,
    head,
    stem,
)
from pipeline.networks.cells.darts import DARTS
from pipeline.networks.work import work_of
from profiling.card import INPUT_NAME
from profiling.images import ImageSize
from profiling.timing.calibration import WORK_FILE

COUNT = 48
_SIDES = 32, 48, 64, 96, 128
_Pick = Callable[..., Any]


class _Builder:
    """Turns layers into operations, and adds up their work."""

    def __init__(self, side: int) -> None:
        self.operations: list[Operation] = []
        self.dimensions: dict[str, tuple[int, ...]] = {INPUT_NAME: (3, side, side)}
        self.work: Counter[str] = Counter()

    def run(self, layers: Layers, *inputs: str) -> str:
        """Add the layers, and return their output's name. An opening Join reads all `inputs`."""
        self.work += work_of(layers, ImageSize(*self.dimensions[inputs[0]][1:]))
        for layer in layers:
            inputs = (self._layer(layer, *inputs),)
        return inputs[0]

    def half(self, source: str, which: int) -> str:
        width = self.width(source) // 2
        return self._then("slice", source, channels=width, start=(which * width, 0, 0))

    def width(self, name: str) -> int:
        return self.dimensions[name][0]

    def _layer(self, layer: Layer, x: str, *others: str) -> str:
        match layer:
            case Conv():
                shape = layer.outputs, layer.inputs // layer.groups, layer.kernel, layer.kernel
                window = {
                    "kernel": layer.kernel,
                    "stride": layer.stride,
                    "dilation": layer.dilation,
                }
                pads = (layer.padding,) * 4
                return self._weighted("conv", x, shape, groups=layer.groups, pads=pads, **window)
            case Relu():
                return self._then("relu", x, ceiling=np.inf)
            case HardSwish():
                return self._then("hard_swish", x, top=12.0)
            case Pool(kind, _, stride, kernel):
                return self._then(kind, x, kernel=kernel, stride=stride, pads=(kernel % 2,) * 4)
            case Join("add"):
                return self._then("add", x, *others)
            case Join(kind, channels):
                joined = self._then("concat", x, *others, channels=channels)
                return self._then("shuffle", joined, groups=2) if kind == "shuffle" else joined
            case SqueezeExcite(channels, squeezed):
                gate = self._then("mean", x, side=1)
                for shape in ((squeezed, channels, 1, 1), (channels, squeezed, 1, 1)):
                    gate = self._weighted("conv", gate, shape, ceiling=1.0, on_a_vector=True)
                return self._then("multiply", x, gate)
            case Classify(channels, classes):
                return self._weighted("linear", self._then("mean", x, side=1), (classes, channels))
        assert isinstance(layer, Norm)  # A Norm is folded into the convolution before it.
        return x

    def _then(self, kind: Kind, *inputs: str, channels: int = 0, side: int = 0, **more: Any) -> str:
        before, name = self.dimensions[inputs[0]], str(len(self.operations))
        side = side or -(-before[1] // more.get("stride", 1))
        self.dimensions[name] = channels or before[0], side, side
        self.operations.append(Operation(kind, inputs, name, **more))
        return name

    def _weighted(self, kind: Kind, source: str, shape: tuple[int, ...], **more: Any) -> str:
        weight = np.full(shape, 1 / np.prod(shape[1:]), np.float32)
        bias = np.full(shape[0], 0.5, np.float32)
        return self._then(kind, source, channels=shape[0], weight=weight, bias=bias, **more)


def _residual(builder: _Builder, x: str, width: int, stride: int, pick: _Pick) -> str:
    inputs = builder.width(x)
    first = pick(conv_pool(inputs, width, stride), conv_norm(inputs, width, 3, stride))
    main = builder.run((*first, Relu(width), *conv_norm(width, width, 3)), x)
    is_changed = (inputs, stride) != (width, 1)
    side = builder.run(conv_norm(inputs, width, 1, stride), x) if is_changed else x
    return builder.run((Join("add", width), Relu(width)), main, side)


def _inverted(builder: _Builder, x: str, width: int, stride: int, pick: _Pick) -> str:
    wide = (inputs := builder.width(x)) * pick(2, 3, 6)
    layers = (
        *conv_norm(inputs, wide),
        Relu(wide),
        depthwise(wide, pick(3, 3, 5), stride),
        Relu(wide),
    )
    return _projected(builder, x, layers, wide, width, stride)


def _gated(builder: _Builder, x: str, width: int, stride: int, pick: _Pick) -> str:
    wide = (inputs := builder.width(x)) * pick(3, 4, 6)
    filters = depthwise(wide, pick(3, 5, 5), stride), pick(Relu, HardSwish)(wide)
    layers = *conv_norm(inputs, wide), pick(Relu, HardSwish)(wide), *filters
    gate = pick((), (SqueezeExcite(wide, 8 * (1 + wide // 32)),))
    return _projected(builder, x, (*layers, *gate), wide, width, stride)


def _projected(
    builder: _Builder, x: str, layers: Layers, wide: int, width: int, stride: int
) -> str:
    main = builder.run((*layers, *conv_norm(wide, width)), x)
    adds = (builder.width(x), stride) == (width, 1)
    return builder.run((Join("add", width),), main, x) if adds else main


def _shuffled(builder: _Builder, x: str, width: int, stride: int, pick: _Pick) -> str:
    half, inputs = width // 2, builder.width(x)
    if (inputs, stride) == (width, 1):
        side, x = builder.half(x, 0), builder.half(x, 1)
    else:
        side = builder.run((depthwise(inputs, 3, stride), *conv_norm(inputs, half), Relu(half)), x)
    layers = *conv_norm(builder.width(x), half), Relu(half), depthwise(half, 3, stride)
    main = builder.run((*layers, *conv_norm(half, half), Relu(half)), x)
    return builder.run((Join("shuffle", width),), side, main)


def _cell(builder: _Builder, x: str, width: int, stride: int, pick: _Pick) -> str:
    inputs = builder.width(x)
    states = [builder.run((Relu(inputs), *conv_norm(inputs, width, 1, stride)), x)]
    for _ in range(2):
        edges = (pick(*DARTS.operations.values())(width, width, 1) for _ in range(2))
        terms = [builder.run(layers, pick(*states)) for layers in edges]
        states.append(builder.run((Join("add", width),), *terms))
    return builder.run((Join("concat", 2 * width),), *states[1:])


def _drawn(number: int, block: Callable[..., str]) -> _Builder:
    generator = random.Random(number)

    def pick(*values: Any) -> Any:
        return values[int(generator.random() * len(values))]

    builder, width = _Builder(side := pick(*_SIDES)), pick(8, 16, 16, 24, 32)
    stride = pick(*(stride for stride in (1, 2, 4, 8) if 12 <= side // stride <= 48))
    x = builder.run((*stem(3, width, stride, pick(False, True)), Relu(width)), INPUT_NAME)
    for stage in range(3):
        for index in range(pick(1, 1, 2)):
            x = block(builder, x, width, 2 if stage and not index else 1, pick)
        width = pick(2 * width, width + 8, width + 16)
    builder.run(head(builder.width(x), pick(0, 128, 384), 10), x)
    return builder


@cache
def _networks() -> list[tuple[Network, Counter[str]]]:
    kinds = islice(cycle((_inverted, _residual, _gated, _cell, _shuffled)), COUNT)
    builders = (_drawn(number, block) for number, block in enumerate(kinds))
    return [
        (Network(tuple(each.operations), each.dimensions, 128).for_integer_runtimes(), each.work)
        for each in builders
    ]


def in_fp32(network: Network) -> bytes:
    return encode_qdq(Quantised(network, {}, {}))


def in_fp16(network: Network) -> bytes:
    return encode_fp16(in_fp32(network))


def in_litert(network: Network) -> bytes:
    from exporters.quantisation.quantiser import quantise_all  # Imports torch.
    from exporters.writers.litert import encode_litert  # Needs the `litert` extra.

    return encode_litert(quantise_all(network, defaultdict(lambda: (-1.28, 1.27)), 127))


@cache
def calibration_files(encode: Callable[[Network], bytes] = in_fp32) -> dict[str, bytes]:
    """Return each network's file by name, and a file that counts each network's work.

    The first network is the reference, whose timings show how busy the machine is.
    """
    suffix = "tflite" if encode is in_litert else "onnx"
    names = [f"{number}.{suffix}" for number in range(COUNT)]
    work = {name: work for name, (_, work) in zip(names, _networks(), strict=True)}
    files = {name: encode(network) for name, (network, _) in zip(names, _networks(), strict=True)}
    return files | {WORK_FILE: json.dumps(work).encode()}
