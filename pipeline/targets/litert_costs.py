"""What a block takes in a LiteRT file and in TFLM's arena, from the operators that it becomes."""

import math
from collections.abc import Iterator
from typing import NamedTuple, assert_never

from pipeline.budget import Cost
from pipeline.networks.layers import (
    Classify,
    Conv,
    FactorisedReduce,
    HardSwish,
    Join,
    Layers,
    LiveTensors,
    Norm,
    Pool,
    Relu,
    SqueezeExcite,
    is_pooled_norm,
    split_live,
    width_of,
)
from profiling.images import ImageSize

# In the file, and in the part of the arena that stays in use. Each is fitted to real ones.
_FILE_BYTES = {"filter": 15, "weighted": 236, "plain": 154, "model": 1200}
_RESIDENT_BYTES = {"filter": 8, "weighted": 252, "plain": 128, "model": 850}


class _Operator(NamedTuple):
    reads: int
    writes: int
    weights: int = 0
    filters: int = 0


def block_cost(layers: Layers, size: ImageSize) -> Cost:
    """Its file's size, and the arena that it needs."""
    live, layers = split_live(layers)
    operators = list(_operators(layers, size))
    later = live.values + live.keeps_input * width_of(layers[0]) * size.pixels
    # The last operator to read the block's input itself, or the ReLU of it that stands in for that.
    reading = live.shares_relu * (1 + any(isinstance(x, FactorisedReduce) for x in layers))
    peak = max(
        (
            each.reads + each.writes + (later if i > reading else live.values)
            for i, each in enumerate(operators)
        ),
        default=0,
    )
    weighted = sum(bool(each.weights) for each in operators)
    counts = {
        "filter": sum(each.filters for each in operators),
        "weighted": weighted,
        "plain": len(operators) - weighted,
        "model": isinstance(layers[-1], Classify),
    }
    file_bytes, resident = (
        sum(table[k] * n for k, n in counts.items()) for table in (_FILE_BYTES, _RESIDENT_BYTES)
    )
    file_bytes += sum(each.weights for each in operators)
    return Cost(file_bytes=file_bytes, ram_bytes=peak + resident, resident_bytes=resident)


def _operators(layers: Layers, size: ImageSize) -> Iterator[_Operator]:
    for index, layer in enumerate(layers):
        after, before = size.reduced(layer.stride), layers[index - 1] if index else None
        reads, writes = width_of(layer) * size.pixels, width_of(layer, after=True) * after.pixels
        # At stride 2, PyTorch pads an even side otherwise than LiteRT does.
        off_centre = layer.stride > 1 and not (size.height % 2 and size.width % 2)
        match layer:
            case Conv():
                if off_centre and layer.kernel > 1 and not layer.pads_after:
                    padded = layer.inputs * math.prod(side + 2 * layer.padding for side in size)
                    yield _Operator(reads, reads := padded)
                yield _Operator(reads, writes, layer.params, layer.outputs)
            case FactorisedReduce():
                padded, half = layer.inputs * (size.height + 1) * (size.width + 1), writes // 2
                yield _Operator(reads, half, layer.params, layer.outputs)
                yield from (_Operator(reads + half, padded), _Operator(padded + half, reads))
                yield from (_Operator(reads + half, half, 1), _Operator(writes, writes))
            case Norm() if not isinstance(before, Conv) and not is_pooled_norm(layers, index):
                yield _Operator(reads, writes, layer.channels, layer.channels)
            case Relu() if before is None and len(layers) > 1:
                yield _Operator(reads, writes)
            case HardSwish():
                yield _Operator(reads, writes)
            case SqueezeExcite(channels, squeezed):
                yield _Operator(reads, channels)
                for biases in (squeezed, channels):
                    yield _Operator(reads + squeezed, channels, channels * squeezed + 4 * biases)
                yield _Operator(reads + channels, writes)
            case Pool():
                if off_centre and layer.kernel == 3:
                    yield _Operator(reads, reads)
                yield _Operator(reads, writes)
            case Join("add"):
                yield _Operator(2 * reads, writes)
            case Join(kind):
                yield from [_Operator(reads, writes)] * (6 if kind == "shuffle" else 1)
            case Classify():
                yield _Operator(reads, layer.channels)
                yield _Operator(layer.channels, layer.classes, layer.params + 3 * layer.classes)
            case Norm() | Relu() | LiveTensors():
                pass  # Fused into the operator before it, or no work at all.
            case _:
                assert_never(layer)
        size = after
