"""Work out how much memory an ONNX model needs for its activations, apart from its weights."""

import math
from collections import defaultdict
from pathlib import Path

import onnx

from profiling.errors import RunError

_VIEWS = {"Reshape", "Flatten", "Identity", "DequantizeLinear"}


def peak_activation_bytes(path: Path) -> int:
    """Return the most bytes of tensors alive at once, running the nodes in order at batch 1.

    A node's inputs and outputs are alive together, and a reshape shares its input's memory. In an
    int8 file, a tensor that is only ever quantised, or was just dequantised, counts as int8 alone.
    That is how a runtime that fuses those steps stores it.
    """
    graph = with_shapes(path)
    types = {
        value.name: value.type.tensor_type
        for value in (*graph.input, *graph.value_info, *graph.output)
    }
    readers = defaultdict(list)
    for node in graph.node:
        for name in node.input:
            readers[name].append(node.op_type)

    image = graph.input[0].name
    buffer_of = {image: image}
    size_bytes = {image: _size_bytes(image, types)}
    first_step, last_step = {image: 0}, {image: 0}
    for step, node in enumerate(graph.node):
        inputs = [buffer_of[name] for name in node.input if name in buffer_of]
        if not inputs:
            continue  # This node reads only weights, so it makes no activation.
        last_step.update(dict.fromkeys(inputs, step))
        source, result = node.input[0], node.output[0]
        if node.op_type in _VIEWS:
            buffer_of[result] = inputs[0]
        elif node.op_type == "QuantizeLinear" and _is_fused(source, image, buffer_of, readers):
            buffer_of[result] = source
            size_bytes[source] = _size_bytes(result, types)
        else:
            for name in node.output:
                buffer_of[name] = name
                size_bytes[name] = _size_bytes(name, types)
                first_step[name] = last_step[name] = step
    return max(
        sum(
            size for name, size in size_bytes.items() if first_step[name] <= step <= last_step[name]
        )
        for step in range(len(graph.node))
    )


def _is_fused(
    tensor: str, image: str, buffer_of: dict[str, str], readers: dict[str, list[str]]
) -> bool:
    """Tell whether the node that computes `tensor` can write it directly as int8."""
    return tensor != image and buffer_of[tensor] == tensor and readers[tensor] == ["QuantizeLinear"]


def with_shapes(path: Path) -> onnx.GraphProto:
    model = onnx.load(path)
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_value = 1
    for tensor in model.graph.initializer:
        if len(tensor.dims) > 1:
            # Shape inference copies the model, and needs only the shapes of the weights.
            tensor.ClearField("raw_data")
    return onnx.shape_inference.infer_shapes(model, data_prop=True).graph


def _size_bytes(name: str, types: dict[str, onnx.TypeProto.Tensor]) -> int:
    tensor = types.get(name)
    if tensor is None or not all(size.HasField("dim_value") for size in tensor.shape.dim):
        raise RunError(f"The size of the model's tensor {name!r} is known only when it runs.")
    item_bytes = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).itemsize
    return item_bytes * math.prod(size.dim_value for size in tensor.shape.dim)
