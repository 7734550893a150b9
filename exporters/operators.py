"""A LiteRT operator as plain data, from which a board's memory and time are worked out."""

from collections.abc import Callable
from typing import NamedTuple

from profiling.images import ImageSize


class Operator(NamedTuple):
    kind: str
    """As LiteRT names it."""
    inputs: int
    size: ImageSize
    outputs: int
    result: ImageSize
    """The channels and size of what it reads, and then of what it writes."""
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
        """Above and to the left. An odd pixel more goes at the end."""
        reach = self.dilation * (self.kernel - 1) + 1
        sides = zip(self.size, self.result, strict=True)
        totals = (max(0, (after - 1) * self.stride + reach - side) for side, after in sides)
        return ImageSize(*(self.pads * total // 2 for total in totals))

    @property
    def filters(self) -> int:
        """Those with a scale of their own."""
        return self.outputs if self.kind.endswith("CONV_2D") else 0

    @property
    def weights(self) -> int:
        if self.kind == "DEPTHWISE_CONV_2D":
            return self.kernel**2 * self.outputs
        is_dense = self.kind in ("CONV_2D", "FULLY_CONNECTED")
        return is_dense * self.kernel**2 * self.inputs * self.outputs


Scratch = Callable[[Operator], int]
"""The bytes that a board's kernel wants beside an operator's tensors, while it runs."""
