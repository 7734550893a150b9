"""Describe a LiteRT operator as plain data, from which a board's memory and time are estimated."""

from collections.abc import Callable
from typing import NamedTuple

from profiling.images import ImageSize


class Operator(NamedTuple):
    kind: str
    """This is LiteRT's name for the operator, such as CONV_2D."""
    inputs: int
    size: ImageSize
    outputs: int
    result: ImageSize
    """`inputs` and `size` describe the input, and `outputs` and `result` the output.

    `inputs` and `outputs` are numbers of channels.
    """
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    pads: bool = True

    @property
    def reads(self) -> int:
        return self.inputs * self.size.pixels

    @property
    def writes(self) -> int:
        return self.outputs * self.result.pixels

    @property
    def padding(self) -> ImageSize:
        """Return the padding above and to the left.

        An odd extra pixel goes below or to the right.
        """
        reach = self.dilation * (self.kernel - 1) + 1
        sides = zip(self.size, self.result, strict=True)
        totals = (max(0, (after - 1) * self.stride + reach - side) for side, after in sides)
        return ImageSize(*(self.pads * total // 2 for total in totals))

    @property
    def filters(self) -> int:
        """Return the number of filters that have their own quantisation scale."""
        return self.outputs if self.kind.endswith("CONV_2D") else 0

    @property
    def weights(self) -> int:
        if self.kind == "DEPTHWISE_CONV_2D":
            return self.kernel**2 * self.outputs
        is_dense = self.kind in ("CONV_2D", "FULLY_CONNECTED")
        return is_dense * self.kernel**2 * self.inputs * self.outputs


Scratch = Callable[[Operator], int]
"""This function gives the bytes of scratch space that a board's kernel needs for an operator."""
