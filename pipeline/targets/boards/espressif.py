"""Compute the scratch space that esp-nn 1.2.3 asks for. The original ESP32 needs none."""

from exporters.operators import Operator
from pipeline.targets.boards.board import rounded_up

KIB = 1024


def s3_scratch(each: Operator) -> int:
    if each.kind == "DEPTHWISE_CONV_2D":
        return _s3_depthwise(each)
    if each.kind != "CONV_2D":
        return 0
    if each.kernel == each.stride == 1:
        return _pointwise(each) + 64
    row, window = each.kernel * each.inputs, each.kernel**2 * each.inputs
    if row < 16 <= window:
        # This kernel stores the filters and one window of the input, each padded to whole vectors.
        return (each.outputs + 1) * rounded_up(window, 16) + 4 * each.outputs + 96
    filters = _padded_filters(each) + each.kernel * rounded_up(row, 16) * each.outputs
    copies = _input_with(each, *(2 * side for side in each.padding)) * any(each.padding)
    copies += _input_with(each, *_overhang(each)) * any(_overhang(each))
    return filters + copies + 4 * each.outputs + 64


def p4_scratch(each: Operator) -> int:
    if each.kind != "CONV_2D":
        return 0
    sums, row = 4 * each.outputs + 32, each.kernel * each.inputs
    if each.kernel == each.stride == 1:
        return _pointwise(each) + 32 if each.inputs >= 16 else sums + 16 * each.outputs + 32
    if row >= 16 and not any(each.padding):
        return sums + _padded_filters(each)
    if each.kernel * row >= 16:
        return sums + each.kernel * row
    if any(each.padding):
        # The kernel takes a large input in tiles, which need less than this estimate.
        copy = _input_with(each, *(2 * side for side in each.padding))
        return sums + _padded_filters(each) + copy
    return sums + _padded_filters(each) + 16 * each.size.pixels


def _pointwise(each: Operator) -> int:
    """Count a copy of the filters, a few transposed pixels, and the input if it must be padded."""
    width, pixels = rounded_up(each.inputs, 8), each.size.pixels
    return width * (each.outputs + 16 * (pixels >= 8) + pixels * (width != each.inputs))


def _s3_depthwise(each: Operator) -> int:
    channels, taps, both_sides = each.inputs, each.kernel**2, [2 * side for side in each.padding]
    if channels % 8:
        per_channel = 2 * (taps + each.size.pixels) + each.result.pixels + 12
        return rounded_up(channels, 8) * per_channel + 64 if channels > 3 else 32
    if each.kernel != 3 or channels == 8:
        # This kernel works on a 16-bit copy of the input: all of it, or a few rows at a time.
        whole = 2 * (taps * channels + each.reads)
        is_tiled = each.kernel != 3 and whole > 48 * KIB
        return 32 + (2 * channels * (taps + each.kernel * each.size.width) if is_tiled else whole)
    if channels % 16:
        # This kernel pads the channels of both the input and the output to a multiple of 16.
        down, across = (a + b for a, b in zip(both_sides, _overhang(each), strict=True))
        pixels = taps + _input_with(each, down, across) // channels + each.result.pixels
        return rounded_up(channels, 16) * pixels + 64
    down, across = both_sides if any(both_sides) else _overhang(each)
    if (copy := _input_with(each, down, across) * any((down, across))) > 40 * KIB:
        copy = 3 * (each.size.width + across) * channels
    return taps * channels + copy + 16


def _padded_filters(each: Operator) -> int:
    return each.kernel**2 * rounded_up(each.inputs, 16) * each.outputs


def _overhang(each: Operator) -> list[int]:
    """Return how far esp-nn assumes that the windows reach past the bottom and right edges."""
    sides = zip(each.size, each.result, strict=True)
    return [max(0, after * each.stride + each.kernel - 1 - side) for side, after in sides]


def _input_with(each: Operator, rows: int, columns: int) -> int:
    return (each.size.height + rows) * (each.size.width + columns) * each.inputs
