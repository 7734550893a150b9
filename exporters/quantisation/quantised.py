"""Hold a network together with the scales that turn its activations and weights into integers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from exporters.operations import Network, Operation
from profiling.runtimes.runner import Floats


class QuantParams(NamedTuple):
    """A value is `scale * (level - zero_point)`, for a level from 0 to 255."""

    scale: float
    zero_point: int


class Filters(NamedTuple):
    values: NDArray[np.int8]
    scales: Floats
    bias: NDArray[np.int32]


@dataclass(frozen=True)
class Quantised:
    """Both mappings are keyed by an operation's output.

    A tensor that is not listed stays in float.
    """

    network: Network
    activations: Mapping[str, QuantParams]
    weight_scales: Mapping[str, Floats]
    """A convolution has one scale for each output channel.

    A layer on a vector has a single scale.
    """

    def filters(self, each: Operation) -> Filters:
        scales, input_scale = self.weight_scales[each.output], self.activations[each.inputs[0]][0]
        values = np.rint(each.weight.T / scales).T.astype(np.int8)
        return Filters(values, scales, np.rint(each.bias / (scales * input_scale)).astype(np.int32))
