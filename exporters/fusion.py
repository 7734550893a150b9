"""Fold padding and BatchNorm into convolutions, so that a runtime need not run them separately.

Fusing leaves nodes that nothing reads. `graph.compact` removes them.
"""

from collections import Counter

import numpy as np
import onnx
from onnx import numpy_helper


def fuse_padding(graph: onnx.GraphProto) -> None:
    """Merge zero padding into the next convolution. ONNX's can pad unevenly; PyTorch's cannot."""
    stored = {tensor.name: tensor for tensor in graph.initializer}
    pads = {node.output[0]: node for node in graph.node if node.op_type == "Pad"}
    for conv in graph.node:
        if conv.op_type == "Conv" and (pad := pads.get(conv.input[0])) and _is_zeros(pad, stored):
            own = next(entry for entry in conv.attribute if entry.name == "pads")
            more = numpy_helper.to_array(stored[pad.input[1]])[[2, 3, 6, 7]]
            own.ints[:], conv.input[0] = (more + own.ints).tolist(), pad.input[0]


def _is_zeros(pad: onnx.NodeProto, stored: dict[str, onnx.TensorProto]) -> bool:
    constant = all(entry.s == b"constant" for entry in pad.attribute)
    return constant and pad.input[1] in stored and not any(pad.input[2:])


def fuse_across_pools(graph: onnx.GraphProto) -> None:
    """Fold a BatchNorm that follows a max pool into the convolution before the pool.

    BatchNorm commutes with a maximum as long as none of its scales is negative. Training keeps it
    after the pool, where it costs a quarter as much. The ReLU stays after the pool, which keeps the
    peak of memory low.
    """
    readers = Counter(name for node in graph.node for name in node.input)
    reader = {name: node for node in graph.node for name in node.input if readers[name] == 1}

    def after(node: onnx.NodeProto | None, kind: str) -> onnx.NodeProto | None:
        found = reader.get(node.output[0]) if node else None
        return found if found and found.op_type == kind else None

    for conv in (node for node in graph.node if node.op_type == "Conv"):
        norm = after(pool := after(conv, "MaxPool"), "BatchNormalization")
        if pool and norm and _fold(graph, conv, norm):
            pool.output[0], norm.output[0] = norm.output[0], "unused"


def _fold(graph: onnx.GraphProto, conv: onnx.NodeProto, norm: onnx.NodeProto) -> bool:
    stored = {tensor.name: tensor for tensor in graph.initializer}
    weights, *bias = (numpy_helper.to_array(stored[name]) for name in conv.input[1:])
    scale, shift, mean, variance = (numpy_helper.to_array(stored[name]) for name in norm.input[1:])
    if (scale < 0).any():
        return False
    epsilon = next((entry.f for entry in norm.attribute if entry.name == "epsilon"), 1e-5)
    factor = scale / np.sqrt(variance + np.float32(epsilon))
    folded = weights * factor[:, None, None, None], shift + (sum(bias) - mean) * factor
    conv.input[1:] = [f"{conv.output[0]} {part}" for part in ("weights", "bias")]
    graph.initializer.extend(map(numpy_helper.from_array, folded, conv.input[1:]))
    return True
