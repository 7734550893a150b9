"""Describe layers as plain data, each of which counts its own parameters.

Every network is described in these terms. Its cost is a sum over the description, so a
candidate is costed without a tensor, and `modules.build` makes the PyTorch module from it.
"""

from dataclasses import dataclass
from typing import Literal, assert_never

from profiling.images import ImageSize


@dataclass(frozen=True)
class Conv:
    """A convolution without bias, padded so that only its stride changes the image's size."""

    inputs: int
    outputs: int
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    depthwise: bool = False
    pads_after: bool = False
    """Whether an odd pixel of padding, which a stride may leave, goes last as in TensorFlow."""

    @property
    def padding(self) -> int:
        return self.dilation * (self.kernel // 2)

    @property
    def groups(self) -> int:
        return self.inputs if self.depthwise else 1

    @property
    def params(self) -> int:
        return self.kernel**2 * self.inputs * self.outputs // self.groups


@dataclass(frozen=True)
class FactorisedReduce:
    """Two 1x1 stride-2 convolutions, the second shifted by a pixel, each giving half the width."""

    inputs: int
    outputs: int
    stride = 2

    @property
    def halves(self) -> tuple[Conv, Conv]:
        half = self.outputs // 2
        return Conv(self.inputs, half, stride=2), Conv(self.inputs, self.outputs - half, stride=2)

    @property
    def params(self) -> int:
        return self.inputs * self.outputs


@dataclass(frozen=True)
class Norm:
    channels: int
    epsilon: float = 1e-5
    stride = 1

    @property
    def params(self) -> int:
        return 2 * self.channels


@dataclass(frozen=True)
class Relu:
    channels: int
    capped: bool = False
    """Whether the output is capped at 6, which makes this a ReLU6."""
    stride = 1
    params = 0


@dataclass(frozen=True)
class HardSwish:
    channels: int
    top: float | None = None
    """If this is set, the input is capped at this value."""
    stride = 1
    params = 0


@dataclass(frozen=True)
class SqueezeExcite:
    """Scales each channel by a hard sigmoid of two small layers on the image's mean."""

    channels: int
    squeezed: int
    stride = 1

    @property
    def weights(self) -> int:
        return 2 * self.channels * self.squeezed

    @property
    def params(self) -> int:
        return self.weights + self.channels + self.squeezed


@dataclass(frozen=True)
class Pool:
    """A pool that, like a convolution, rounds an odd size up. An average leaves padding out."""

    kind: Literal["max", "average"]
    channels: int
    stride: int
    kernel: Literal[2, 3] = 3
    params = 0


@dataclass(frozen=True)
class Join:
    """A join merges branches into `channels` channels. The cell or unit that holds it runs it."""

    kind: Literal["add", "concat", "shuffle"]
    channels: int
    stride = 1
    params = 0


@dataclass(frozen=True)
class Classify:
    """The classifier is a global average pool followed by a linear layer."""

    channels: int
    classes: int
    stride = 1

    @property
    def params(self) -> int:
        return (self.channels + 1) * self.classes


@dataclass(frozen=True)
class Heatmap:
    """A 1x1 convolution with a bias, which gives a map of logits for each class."""

    channels: int
    classes: int
    stride = 1

    @property
    def params(self) -> int:
        return (self.channels + 1) * self.classes


Output = Classify | Heatmap
"""The last layer of a network."""


@dataclass(frozen=True)
class LiveTensors:
    """This marker opens a block, and is used only for estimating RAM.

    `values` counts the activations that other branches keep in memory while the block runs.
    """

    values: int
    keeps_input: bool = False
    """Whether the block's own input also stays in memory, because a later block reads it."""
    shares_relu: bool = False
    """Whether every reader of the input starts with a ReLU, whose result is then kept instead."""
    reads_rows: bool = False
    writes_rows: bool = False
    """Whether the input, and the output, are so early that a runtime may never hold them whole."""
    held_per_column: int = 0
    """If the input comes in rows, the values that earlier blocks hold for each of its columns."""
    stride = 1
    params = 0


Layer = (
    Conv | FactorisedReduce | SqueezeExcite | Output
    | Norm | Relu | HardSwish | Pool | Join | LiveTensors
)  # fmt: skip
Layers = tuple[Layer, ...]
Block = tuple[Layers, ImageSize]
"""A block is some layers that run in order, and the size of the first one's input."""


def size_after(layers: Layers, size: ImageSize) -> ImageSize:
    for layer in layers:
        size = size.reduced(layer.stride)
    return size


def macs(layer: Layer, size: ImageSize) -> int:
    """Count the multiply-accumulates on one input of `size`, in convolutions and linear layers."""
    match layer:
        case Conv() | FactorisedReduce():
            return layer.params * size.reduced(layer.stride).pixels
        case Classify():
            return layer.channels * layer.classes
        case Heatmap():
            return layer.channels * layer.classes * size.pixels
        case SqueezeExcite():
            return layer.weights
        case Norm() | Relu() | HardSwish() | Pool() | Join() | LiveTensors():
            return 0
    assert_never(layer)


def split_live(layers: Layers) -> tuple[LiveTensors, Layers]:
    """Split a block into its opening `LiveTensors` marker and the layers that compute."""
    match layers:
        case LiveTensors() as live, *rest:
            return live, tuple(rest)
    return LiveTensors(0), layers


def width_of(layer: Layer, after: bool = False) -> int:
    """Return the number of channels that the layer reads or, with `after`, that it writes."""
    if isinstance(layer, Conv | FactorisedReduce):
        return layer.outputs if after else layer.inputs
    if isinstance(layer, Heatmap) and after:
        return layer.classes
    return 0 if isinstance(layer, LiveTensors) else layer.channels


def values_after(layers: Layers, size: ImageSize) -> int:
    return width_of(layers[-1], after=True) * size_after(layers, size).pixels


def branches(main: Layers, side: Layers, size: ImageSize) -> tuple[Block, Block]:
    """Return the blocks of two branches that read the same input. `main` runs first."""
    return ((LiveTensors(0, True), *main), size), (
        (LiveTensors(values_after(main, size)), *side),
        size,
    )


def live_values(layer: Layer, size: ImageSize) -> int:
    """Count the values that a layer reads and writes, which are in memory together."""
    reads = width_of(layer) * size.pixels
    writes = width_of(layer, after=True) * size.reduced(layer.stride).pixels
    match layer:
        case Classify():
            return reads + layer.channels
        case Join("add"):
            return 2 * reads + writes
        case SqueezeExcite():
            return reads + layer.channels + writes
        case Conv() | FactorisedReduce() | Pool() | Join() | Heatmap():
            return reads + writes
        case Norm() | Relu() | HardSwish() | LiveTensors():
            return reads + writes
    assert_never(layer)


def is_pooled_norm(layers: Layers, index: int) -> bool:
    """Tell whether this is a BatchNorm that is folded into a convolution across a max pool."""
    match layers[max(0, index - 2) : index + 1]:
        case Conv(), Pool(kind="max"), Norm():
            return True
    return False


def conv_norm(inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> Layers:
    return Conv(inputs, outputs, kernel, stride), Norm(outputs)


def depthwise(channels: int, kernel: int, stride: int, dilation: int = 1) -> Conv:
    return Conv(channels, channels, kernel, stride, dilation, depthwise=True)


def conv_pool(inputs: int, outputs: int, stride: int) -> Layers:
    """A 3x3 convolution that halves the image by a max pool, so that it sees every pixel."""
    if stride == 1:
        return conv_norm(inputs, outputs, 3)
    return Conv(inputs, outputs, 3), Pool("max", outputs, stride, 2), Norm(outputs)


def stem(inputs: int, outputs: int, stride: int, pooled: bool = False) -> Layers:
    """One 3x3 convolution up to stride 2, and one more for each further halving.

    If `pooled` is true, a max pool does the last halving instead of a stride.
    """
    before: Layers = ()
    if stride > 2:
        middle = min(outputs, 32)
        before, inputs, stride = (*stem(inputs, middle, stride // 2), Relu(middle)), middle, 2
    last = conv_pool(inputs, outputs, stride) if pooled else conv_norm(inputs, outputs, 3, stride)
    return *before, *last


def head(features: int, channels: int, classes: int, output: type[Output] = Classify) -> Layers:
    """Return the last layer. A 1x1 convolution to `channels` precedes it, unless that is 0."""
    widen = (*conv_norm(features, channels), Relu(channels)) if channels else ()
    return *widen, output(channels or features, classes)
