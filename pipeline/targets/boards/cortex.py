"""Model CMSIS-NN's scratch space and time on a Cortex-M, with DSP (M4, M7) or Helium (M55)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from exporters.operators import Operator
from pipeline.targets.boards.board import rounded_up


def dsp_scratch(each: Operator) -> int:
    match _kernel(each):
        case "convolution":
            return 4 * rounded_up(each.kernel**2 * each.inputs, 4)
        case "depthwise":
            return 2 * each.weights
        case "mean" | "AVERAGE_POOL_2D":
            return 4 * each.inputs
    return 0


def helium_scratch(each: Operator) -> int:
    match _kernel(each):
        case "convolution":
            return 4 * rounded_up(each.kernel**2 * each.inputs, 16)
        case "depthwise" | "depthwise 3x3":
            return 496 * each.kernel**2
    return 0


def _kernel(each: Operator) -> str:
    """Return the name of the CMSIS-NN routine that runs this operator."""
    match each:
        case Operator("CONV_2D"):
            return "pointwise" if each.kernel == 1 else "convolution"
        case Operator("DEPTHWISE_CONV_2D", dilation=1):
            return "depthwise 3x3" if each.kernel == 3 else "depthwise"
        case Operator("DEPTHWISE_CONV_2D"):
            return "dilated"
        case Operator("AVERAGE_POOL_2D", pads=False):
            return "mean"
        case Operator("RELU6"):
            return "RELU"
    return each.kind


def work_of(each: Operator, lanes: int) -> tuple[str, tuple[int, int, int]]:
    """Return the operator's routine, and its counts of inner steps, writes and reads."""
    kind, taps, pixels = _kernel(each), each.kernel**2, each.result.pixels
    if kind in ("pointwise", "convolution", "FULLY_CONNECTED"):
        window = rounded_up(taps * each.inputs, lanes)
        gathered = window if kind == "pointwise" else taps * (lanes + each.inputs)
        return kind, (window * each.writes, each.writes, gathered * pixels)
    if kind == "mean":
        return kind, (each.reads, each.writes, each.size.pixels)
    return kind, (taps * each.writes, each.writes, taps * pixels)


@dataclass(frozen=True)
class Instructions:
    """This model of an operator's instructions is fitted to counts in QEMU, with GCC 12 at -O2."""

    lanes: int
    each: Mapping[str, Sequence[float]]
    """This gives each routine's instructions for one unit of each of the counts of `work_of`."""

    def __call__(self, operator: Operator) -> float:
        kind, work = work_of(operator, self.lanes)
        return sum(count * cost for count, cost in zip(work, self.each[kind], strict=True))


DSP = Instructions(
    4,
    {
        "ADD": (40.6, 40.6, 0.394),
        "AVERAGE_POOL_2D": (5.19, 15.4, 27.2),
        "CONCATENATION": (0.401, 0.401, 85.5),
        "FULLY_CONNECTED": (1.76, 61, 3.43),
        "HARD_SWISH": (45.9, 45.9, 0),
        "MAX_POOL_2D": (6.61, 7.05, 29.8),
        "MUL": (25.2, 25.2, 34.2),
        "PAD": (0.27, 0.27, 1.35),
        "RELU": (25.1, 25.1, 0),
        "RESHAPE": (0.267, 0.267, 0.0805),
        "SLICE": (18.5, 18.5, 17.5),
        "TRANSPOSE": (2.54, 2.54, 1.27),
        "convolution": (1.58, 57.1, 4.98),
        "depthwise": (6.96, 40.9, 45.6),
        "depthwise 3x3": (7.84, 0.871, 7.8),
        "dilated": (9.16, 199, 33.3),
        "mean": (5.98, 17.6, 14.3),
        "pointwise": (1.45, 40.6, 0.0957),
    },
)
HELIUM = Instructions(
    16,
    {
        "ADD": (6.9, 6.9, 0),
        "AVERAGE_POOL_2D": (1.09, 13.1, 12),
        "CONCATENATION": (0.429, 0.429, 89),
        "FULLY_CONNECTED": (0.355, 22.9, 3.86),
        "HARD_SWISH": (46.7, 46.7, 0),
        "MAX_POOL_2D": (0.735, 1.56, 27),
        "MUL": (24.9, 24.9, 31.6),
        "PAD": (0.0934, 0.0934, 0.487),
        "RELU": (25.3, 25.3, 0),
        "RESHAPE": (0.282, 0.282, 0.0742),
        "SLICE": (18.5, 18.5, 21.5),
        "TRANSPOSE": (5.76, 5.76, 2.88),
        "convolution": (0.152, 18.6, 1.08),
        "depthwise": (1.16, 8.05, 19.3),
        "depthwise 3x3": (1.89, 0.21, 27.2),
        "dilated": (8.23, 208, 30.2),
        "mean": (1.3, 18.5, 7.83),
        "pointwise": (0.166, 14.3, 0.351),
    },
)
