"""Small ONNX models, one block each, whose timings make a device's cost table.

Every block sits between a stem and a depthwise convolution, so that the runtime fuses and reorders
around it as it does in a network. Weights are made at load time, which keeps the files tiny.
"""

from functools import cache

import onnx.parser

from exporters.graph import IR_VERSION, OPSET
from profiling.calibration import BARE, GRID, STEM, block_name


def _conv(source: str, result: str, inputs: int, outputs: int, kernel: int, **more: int) -> str:
    stride, dilation, groups = (more.get(key, 1) for key in ("stride", "dilation", "groups"))
    shape = f"{outputs}, {inputs // groups}, {kernel}, {kernel}"
    return f"""
        {result}_shape = Constant<value = int64[4] {{{shape}}}>()
        {result}_weight = ConstantOfShape<value = float[1] {{0.01}}>({result}_shape)
        {_vector(f"{result}_bias", outputs)}
        {result} = Conv<
            strides = {[stride] * 2}, dilations = {[dilation] * 2}, group = {groups},
            pads = {[dilation * (kernel // 2)] * 4}, kernel_shape = {[kernel] * 2}
        >({source}, {result}_weight, {result}_bias)"""


def _vector(name: str, length: int) -> str:
    return f"""{name}_length = Constant<value = int64[1] {{{length}}}>()
        {name} = ConstantOfShape<value = float[1] {{0.5}}>({name}_length)"""


def _integers(name: str, *values: int) -> str:
    return f"{name} = Constant<value = int64[{len(values)}] {{{', '.join(map(str, values))}}}>()\n"


def _bodies(width: int, size: int) -> dict[str, tuple[str, int]]:
    """For each kind of block: nodes from `x` to `y`, and the width of `y`."""
    bodies = {BARE: "y = Identity(x)", "relu": "y = Relu(x)", "add": "y = Add(x, x)"}
    bodies |= {f"conv{k}": _conv("x", "y", width, width, k) for k in (1, 3)}
    for name, dilation in (("depthwise", 1), ("dilated", 2)):
        for k in (3, 5):
            bodies[f"{name}{k}"] = _conv("x", "y", width, width, k, dilation=dilation, groups=width)
    for name, operator in (("max", "MaxPool"), ("average", "AveragePool")):
        for stride in (1, 2):
            window = f"kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = {[stride] * 2}"
            bodies[f"{name}3s{stride}"] = f"y = {operator}<{window}>(x)"
    bodies["max2s2"] = "y = MaxPool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1>(x)"
    bodies["norm"] = f"{_vector('v', width)} y = BatchNormalization(x, v, v, v, v)"
    bodies["reduce"] = (
        _integers("pads", 0, 0, 0, 0, 0, 0, 1, 1)
        + _integers("starts", 1, 1)
        + _integers("ends", size + 1, size + 1)
        + _integers("axes", 2, 3)
        + "padded = Pad(x, pads) moved = Slice(padded, starts, ends, axes)"
        + _conv("x", "even", width, width // 2, 1, stride=2)
        + _conv("moved", "odd", width, width // 2, 1, stride=2)
        + f"both = Concat<axis = 1>(even, odd) {_vector('v', width)}"
        + " y = BatchNormalization(both, v, v, v, v)"
    )
    bodies["shuffle"] = (
        _integers("pairs", -1, 2, width // 2, size, size)
        + _integers("flat", -1, width, size, size)
        + "a, b = Split<axis = 1>(x) both = Concat<axis = 1>(b, a) paired = Reshape(both, pairs)"
        + " dealt = Transpose<perm = [0, 2, 1, 3, 4]>(paired) y = Reshape(dealt, flat)"
    )
    bodies["concat"] = "y = Concat<axis = 1>(x, x)"
    return {kind: (body, 2 * width if kind == "concat" else width) for kind, body in bodies.items()}


def _model(width: int, size: int, body: str | None, outputs: int) -> bytes:
    tail = "z = Identity(x)"
    if body:
        tail = body + _conv("y", "z", outputs, outputs, 3, groups=outputs)
    text = f"""
    <ir_version: {IR_VERSION}, opset_import: ["" : {OPSET}]>
    block (float[N, 3, {size}, {size}] image) => (float[N, 10] logits) {{
        mean = Constant<value = float[1, 3, 1, 1] {{0.4, 0.5, 0.6}}>()
        centred = Sub(image, mean)
        scaled = Div(centred, mean)
        {_conv("scaled", "stem", 3, width, 3)}
        x = Relu(stem)
        {tail}
        pooled = GlobalAveragePool(z)
        features = Flatten(pooled)
        {_integers("linear_shape", 10, outputs)}
        linear = ConstantOfShape<value = float[1] {{0.01}}>(linear_shape)
        logits = Gemm<transB = 1>(features, linear)
    }}"""
    content: bytes = onnx.parser.parse_model(text).SerializeToString()
    return content


@cache
def calibration_blocks() -> dict[str, bytes]:
    """ONNX models by `block_name`."""
    blocks = {}
    for width, size in GRID:
        blocks[block_name(STEM, width, size)] = _model(width, size, None, width)
        for kind, (body, outputs) in _bodies(width, size).items():
            blocks[block_name(kind, width, size)] = _model(width, size, body, outputs)
    return blocks
