"""Convert an fp32 ONNX file to fp16. The converted model still takes and returns float32."""

from pathlib import Path

import onnx

from exporters.graph import compact, set_metadata, set_nodes
from profiling.files import write_bytes


def write_fp16(source: Path, path: Path) -> None:
    write_bytes(path, encode_fp16(source.read_bytes()))


def encode_fp16(content: bytes) -> bytes:
    # This import loads ONNX Runtime, so it must wait until telemetry has been switched off.
    from onnxruntime.transformers.float16 import convert_float_to_float16

    model = convert_float_to_float16(onnx.load_from_string(content), keep_io_types=True)
    _sort_nodes(model.graph)
    compact(model)
    set_metadata(model, {"precision": "fp16"})
    onnx.checker.check_model(model)
    return bytes(model.SerializeToString())


def _sort_nodes(graph: onnx.GraphProto) -> None:
    """Move each node before its readers, because the converter appends its casts at the end.

    The other nodes keep their order, since the peak of memory depends on that order.
    """
    makers = {name: node for node in graph.node for name in node.output}
    placed: dict[str, onnx.NodeProto] = {}

    def place(node: onnx.NodeProto) -> None:
        if node.output[0] not in placed:
            for name in node.input:
                if name in makers:
                    place(makers[name])
            placed[node.output[0]] = node

    for node in graph.node:
        place(node)
    set_nodes(graph, placed.values())
