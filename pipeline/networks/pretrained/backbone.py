"""Describe a pretrained backbone as plain data: a chain of blocks that starts with the stem."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import takewhile
from typing import Any

from pipeline.layers import (
    Block,
    Conv,
    HardSwish,
    Join,
    Layer,
    Layers,
    LiveTensors,
    Norm,
    Pool,
    Relu,
    SqueezeExcite,
    branches,
    size_after,
    width_of,
)
from pipeline.networks.candidate import Origin, Stored
from profiling.images import ImageSize

_LAYERS = {kind.__name__: kind for kind in (Conv, Norm, Relu, HardSwish, SqueezeExcite, Pool)}
DROPPED = 2
"""This is the index of the block whose stride may be dropped."""


def is_dense(layer: Layer) -> bool:
    """Tell whether the layer mixes channels, and so can change their number."""
    return isinstance(layer, Conv) and not layer.depthwise


@dataclass(frozen=True)
class BackboneBlock:
    """A block computes `after(main(x) + side(x))`."""

    main: Layers
    side: Layers | None = None
    """This is None if there is no shortcut, and empty if the shortcut is the identity."""
    after: Layers = ()
    in_rows: LiveTensors | None = None
    """An early block has this marker, for runtimes that can run it a few rows at a time."""

    @cached_property
    def dense(self) -> tuple[int, ...]:
        """Return the indices in `main` of the convolutions that mix channels."""
        return tuple(index for index, layer in enumerate(self.main) if is_dense(layer))

    @cached_property
    def widths(self) -> tuple[int, ...]:
        """Return the output width of each dense convolution. All but the last are inner widths."""
        return tuple(c.outputs for c in self.main if isinstance(c, Conv) and not c.depthwise)

    @property
    def can_be_skipped(self) -> bool:
        return self.side == ()

    @property
    def expansion(self) -> "BackboneBlock":
        """Return the layers up to the block's widest features, where a subnet may end."""
        layers = self.main[: self.dense[-1]] if len(self.dense) > 1 else self.main
        return BackboneBlock(tuple(takewhile(lambda x: not isinstance(x, SqueezeExcite), layers)))

    def narrowed(self, inputs: int, inner: int, outputs: int) -> "BackboneBlock":
        main = _narrowed(self.main, inputs, [*[inner] * (len(self.dense) - 1), outputs])
        side = self.side and _narrowed(self.side, inputs, [outputs])
        return BackboneBlock(main, side, _narrowed(self.after, outputs, []))

    def with_sizes(self, size: ImageSize) -> Iterator[Block]:
        if self.side is None:
            yield ((self.in_rows, *self.main) if self.in_rows else self.main), size
        else:
            yield from branches(self.main, self.side, size)
            yield (Join("add", self.widths[-1]), *self.after), size_after(self.main, size)


def _narrowed(layers: Layers, width: int, outputs: list[int]) -> Layers:
    """Resize the layers for `width` input channels.

    The dense convolutions get `outputs` in turn.
    """
    result: list[Layer] = []
    later = iter(outputs)
    for layer in layers:
        if isinstance(layer, Conv):
            inputs, width = width, width if layer.depthwise else next(later)
            result.append(replace(layer, inputs=inputs, outputs=width))
        elif isinstance(layer, Norm | Relu | HardSwish | SqueezeExcite | Pool):
            result.append(replace(layer, channels=width))
    return tuple(result)


@dataclass(frozen=True, eq=False)
class Backbone:
    """A backbone's last block can only end a subnet. It is a widening convolution, or is empty."""

    origin: Origin
    mean: tuple[float, ...]
    std: tuple[float, ...]
    blocks: tuple[BackboneBlock, ...]
    is_repadded: bool = False

    @property
    def can_drop_a_stride(self) -> bool:
        """Tell whether every early block has a stride.

        If not, the feature maps would be too large.
        """
        early = self.blocks[: DROPPED + 1]
        return all(b.side is None and any(x.stride > 1 for x in b.main) for b in early)

    @cached_property
    def without_a_stride(self) -> "Backbone":
        """Return the backbone with the stride of block DROPPED removed.

        The later feature maps are then as large as for an input of twice the side. The first maps,
        which set the peak of RAM, do not grow. Dropping the previous or the next stride instead
        gains far less.
        """
        blocks = list(self.blocks)
        main = (replace(x, stride=1) if isinstance(x, Conv) else x for x in blocks[DROPPED].main)
        blocks[DROPPED] = replace(blocks[DROPPED], main=tuple(main))
        return replace(self, blocks=tuple(blocks))

    @cached_property
    def repadded(self) -> "Backbone":
        """Return the backbone with LiteRT's padding, which saves a copy before each strided layer.

        The same weights still work, because the feature maps move by only one pixel.
        """

        def moved(layer: Layer) -> Layer:
            strided = isinstance(layer, Conv) and layer.stride > 1 and layer.kernel > 1
            return replace(layer, pads_after=True) if isinstance(layer, Conv) and strided else layer

        blocks = tuple(replace(block, main=tuple(map(moved, block.main))) for block in self.blocks)
        return replace(self, blocks=blocks, is_repadded=True)

    @cached_property
    def whole(self) -> tuple[int, ...]:
        """Return each block's full searchable width: the stem's output, or an inner width."""
        stem, *blocks, last = self.blocks
        inner = [block.widths[0] for block in blocks]
        return stem.widths[-1], *inner, (last.widths or blocks[-1].widths)[-1]

    def can_be_narrowed(self, index: int) -> bool:
        at_an_end = index in (0, len(self.blocks) - 1)
        return len(self.blocks[index].dense) > (0 if at_an_end else 1)

    def can_end_at(self, index: int) -> bool:
        return index == len(self.blocks) - 1 or (index > 0 and self.can_be_narrowed(index))

    def stride_at(self, last: int) -> int:
        return math.prod(layer.stride for block in self.blocks[: last + 1] for layer in block.main)

    def blocks_reading(self, stride: int) -> int:
        """Count the blocks whose input has a total stride of at most `stride`."""
        return sum(self.stride_at(index - 1) <= stride for index in range(len(self.blocks)))

    def block_at(
        self, index: int, inputs: int, width: int, ends: bool, stem: int
    ) -> tuple[BackboneBlock, int]:
        """Return a block narrowed to `width`, and the number of channels that it outputs.

        `stem` is the stem's width, on which an early block's RAM depends.
        """
        block, outputs = self._narrowed_at(index, inputs, width, ends)
        if index < self._early_blocks:
            writes_rows = not ends and index + 1 < self._early_blocks
            held = self._held_per_column(index, stem)
            marker = LiveTensors(0, reads_rows=True, writes_rows=writes_rows, held_per_column=held)
            block = replace(block, in_rows=marker)
        return block, outputs

    def _narrowed_at(
        self, index: int, inputs: int, width: int, ends: bool
    ) -> tuple[BackboneBlock, int]:
        block = self.blocks[index]
        if index == 0:
            return block.narrowed(inputs, block.widths[0], width), width
        if ends:
            return block.expansion.narrowed(inputs, width, width), width
        outputs = inputs if block.can_be_skipped else block.widths[-1]
        return block.narrowed(inputs, width, outputs), outputs

    def _held_per_column(self, index: int, stem: int) -> int:
        """Count the values that earlier blocks hold, for each column of this block's input.

        Each layer holds as many rows as its kernel has, and a stride makes all the rows before it
        that many times as long. The blocks after the stem are taken at their full inner widths.
        """
        held, channels = 0, len(self.mean)
        for earlier, width in enumerate((stem, *self.whole[1:])[:index]):
            block, channels = self._narrowed_at(earlier, channels, width, ends=False)
            for layer in block.main:
                if isinstance(layer, Conv | Pool):
                    held = (held + layer.kernel * width_of(layer)) * layer.stride
        return held

    @cached_property
    def _early_blocks(self) -> int:
        """Count the first blocks with no shortcut that read the image or the stem's large map."""
        early = self.blocks[: self.blocks_reading(2)]
        return len(list(takewhile(lambda block: block.side is None, early)))

    def to_json(self) -> Stored:
        def listed(layers: Layers | None) -> list[Any] | None:
            return None if layers is None else [[type(x).__name__, asdict(x)] for x in layers]

        blocks = [
            [listed(block.main), listed(block.side), listed(block.after)] for block in self.blocks
        ]
        return {**asdict(self.origin), "mean": self.mean, "std": self.std, "links": blocks}

    @staticmethod
    def read(stored: Stored) -> "Backbone":
        def layers(listed: list[Any]) -> Layers:
            return tuple(_LAYERS[kind](**fields) for kind, fields in listed)

        blocks = tuple(
            BackboneBlock(layers(main), None if side is None else layers(side), layers(after))
            for main, side, after in stored["links"]
        )
        origin = Origin(stored["name"], stored["licence"])
        return Backbone(origin, tuple(stored["mean"]), tuple(stored["std"]), blocks)
