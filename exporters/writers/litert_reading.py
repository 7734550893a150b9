"""Read a LiteRT file's operators, and work out when each of its tensors is alive."""

from collections import defaultdict
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from exporters.operators import Operator, Scratch
from exporters.writers import arena
from profiling.images import ImageSize

NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if isinstance(code, int)}
PLAN_NAME = "OfflineMemoryAllocation"
PLAN_HEADER = 3
"""A plan starts with a version, a subgraph and a count. Offsets follow, with -1 for a constant."""


def unpacked(content: bytes) -> Any:
    return schema.ModelT.InitFromPackedBuf(content)


def about_file(content: bytes) -> tuple[list[str], float, int]:
    """Return the names of the operators that a file uses, and its output's scale and zero point."""
    graph = (model := unpacked(content)).subgraphs[0]
    output = graph.tensors[graph.outputs[0]].quantization
    names = [NAMES[code.builtinCode] for code in model.operatorCodes]
    return names, float(output.scale[0]), int(output.zeroPoint[0])


def peak_tensor_bytes(content: bytes) -> int:
    """Return the most bytes of activations that are alive at once."""
    return arena.peak_bytes(list(lifetimes(unpacked(content)).values()))


def planned_bytes(model: Any, scratch: Scratch) -> int:
    """Return the bytes of arena that the tensors and scratch buffers span, as TFLM places them."""
    tensors, plan = lifetimes(model), None
    for entry in model.metadata or ():
        if entry.name.decode() == PLAN_NAME:
            words = np.frombuffer(bytes(model.buffers[entry.buffer].data), "<i4")[PLAN_HEADER:]
            plan = words[list(tensors)].tolist()
    return arena.reach([*tensors.values(), *scratch_lifetimes(model, scratch)], plan or [])


def lifetimes(model: Any) -> dict[int, arena.Lifetime]:
    """Return the lifetime of each activation, keyed by its index among the model's tensors."""
    graph = model.subgraphs[0]
    steps: dict[int, list[int]] = defaultdict(list)
    for step, operator in enumerate(graph.operators):
        for index in (*operator.inputs, *operator.outputs):
            if not graph.tensors[index].buffer:
                steps[int(index)].append(step)
    return {
        i: arena.Lifetime(int(np.prod(graph.tensors[i].shape)), own[0], own[-1])
        for i, own in sorted(steps.items())
    }


def scratch_lifetimes(model: Any, scratch: Scratch) -> list[arena.Lifetime]:
    sizes = enumerate(map(scratch, operators_of(model)))
    return [arena.Lifetime(size, step, step) for step, size in sizes if size]


def operators_of(model: Any) -> list[Operator]:
    graph = model.subgraphs[0]

    def shape(index: int) -> tuple[int, ImageSize]:
        *_, height, width, channels = 1, *map(int, graph.tensors[index].shape)
        return channels, ImageSize(height, width)

    def read(operator: Any) -> Operator:
        kind = NAMES[model.operatorCodes[operator.opcodeIndex].builtinCode]
        made = Operator(kind, *shape(operator.inputs[0]), *shape(operator.outputs[0]))
        if not kind.endswith("_2D"):
            return made
        options = vars(operator.builtinOptions)
        return made._replace(
            kernel=options.get("filterWidth") or int(graph.tensors[operator.inputs[1]].shape[2]),
            stride=options["strideW"],
            dilation=options.get("dilationWFactor", 1),
            pads=options["padding"] == schema.Padding.SAME,
        )

    return list(map(read, graph.operators))
