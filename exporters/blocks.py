"""Small networks, one block each, whose timings make a device's cost table.

Every block sits between a stem and a depthwise convolution, so that the runtime fuses and reorders
around it as it does in a network.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from exporters.operations import Kind, Network, Operation
from exporters.quantisation.quantised import Quantised
from exporters.writers.qdq import encode_qdq
from profiling.card import INPUT_NAME
from profiling.timing.calibration import BARE, GRID, STEM, block_name

_KINDS = (
    *(STEM, BARE, "relu", "add", "norm", "concat", "reduce", "shuffle", "conv1", "conv3"),
    *("depthwise3", "depthwise5", "dilated3", "dilated5"),
    *("max3s1", "max3s2", "max2s2", "average3s1", "average3s2"),
)
BLOCKS = {block_name(kind, *point): (kind, *point) for point in GRID for kind in _KINDS}


class _Block:
    def __init__(self, size: int) -> None:
        self.operations: list[Operation] = []
        self.dimensions: dict[str, tuple[int, ...]] = {INPUT_NAME: (3, size, size)}

    def then(
        self, kind: Kind, *inputs: str, channels: int = 0, side: int = 0, **fields: Any
    ) -> str:
        before, name = self.dimensions[inputs[0]], str(len(self.operations))
        side = side or before[1] // fields.get("stride", 1)
        self.dimensions[name] = channels or before[0], side, side
        self.operations.append(Operation(kind, inputs, name, **fields))
        return name

    def weighted(self, kind: Kind, source: str, shape: tuple[int, ...], **fields: Any) -> str:
        weight = np.broadcast_to(np.float32(1 / np.prod(shape[1:])), shape)
        bias = np.broadcast_to(np.float32(0.5), shape[0])
        return self.then(kind, source, channels=shape[0], weight=weight, bias=bias, **fields)

    def conv(self, source: str, outputs: int, kernel: int, groups: int = 1, **fields: Any) -> str:
        shape = outputs, self.dimensions[source][0] // groups, kernel, kernel
        pads = (fields.get("dilation", 1) * (kernel // 2),) * 4
        return self.weighted(
            "conv", source, shape, kernel=kernel, groups=groups, pads=pads, **fields
        )


def _body(block: _Block, x: str, kind: str) -> str:
    width, size, _ = block.dimensions[x]
    if kind[:-1] in ("conv", "depthwise", "dilated"):
        groups, dilation = 1 if kind[:-1] == "conv" else width, 1 + (kind[:-1] == "dilated")
        return block.conv(x, width, int(kind[-1]), groups, dilation=dilation)
    if kind[:-3] in ("max", "average"):
        kernel, pool = int(kind[-3]), "max" if kind.startswith("max") else "average"
        return block.then(pool, x, kernel=kernel, stride=int(kind[-1]), pads=(kernel % 2,) * 4)  # type: ignore[arg-type]
    match kind:
        case "relu":
            return block.then("relu", x, ceiling=np.inf)
        case "add":
            return block.then("add", x, x)
        case "norm":
            return block.weighted("norm", x, (width, 1, 1, 1), groups=width)
        case "concat":
            return block.then("concat", x, x, channels=2 * width)
        case "reduce":
            padded = block.then("pad", x, side=size + 1, pads=(0, 0, 1, 1))
            moved = block.then("slice", padded, side=size, start=(0, 1, 1))
            halves = (block.conv(source, width // 2, 1, stride=2) for source in (x, moved))
            return _body(block, block.then("concat", *halves, channels=width), "norm")
        case "shuffle":
            halves = (
                block.then("slice", x, channels=width // 2, start=(n, 0, 0))
                for n in (width // 2, 0)
            )
            return block.then("shuffle", block.then("concat", *halves, channels=width), groups=2)
    return x


def _network(kind: str, width: int, size: int) -> Network:
    block = _Block(size)
    last = _body(block, block.conv(INPUT_NAME, width, 3, ceiling=np.inf), kind)
    width = block.dimensions[last][0]
    if kind != STEM:
        last = block.conv(last, width, 3, width)
    block.weighted("linear", block.then("mean", last, side=1), (10, width))
    return Network(tuple(block.operations), block.dimensions, 128)


def in_fp32(network: Network) -> bytes:
    return encode_qdq(Quantised(network, {}, {}))


def in_litert(network: Network) -> bytes:
    from exporters.quantisation.quantiser import quantise_all  # Imports torch.
    from exporters.writers.litert import encode_litert  # Needs the `litert` extra.

    return encode_litert(quantise_all(network, defaultdict(lambda: (-1.28, 1.27)), 127))


@cache
def calibration_blocks(encode: Callable[[Network], bytes] = in_fp32) -> dict[str, bytes]:
    return {name: encode(_network(*block)) for name, block in BLOCKS.items()}
