"""Convert a timm model to a backbone and its weights, by recognising the classes of its blocks."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, cast

import torch
from timm.layers import BatchNormAct2d, Conv2dSame, ConvNormAct
from torch import nn

from pipeline.layers import Conv, HardSwish, Layer, Layers, Norm, Pool, Relu, SqueezeExcite
from pipeline.networks.pretrained.backbone import Backbone, BackboneBlock
from pipeline.networks.pretrained.hard_swishes import for_eight_bits
from pipeline.networks.pretrained.hub import TimmModel
from pipeline.networks.pretrained.module import BlockModule
from profiling.errors import InputError

SUPPORTED = (
    "EfficientNet-Lite (tf_efficientnet_lite0.in1k), MobileNetV2 (mobilenetv2_100.ra_in1k), "
    "MobileNetV3 (mobilenetv3_small_100.lamb_in1k), "
    "MobileNetV4-conv (mobilenetv4_conv_small.e2400_r224_in1k) and ResNets (resnet18.a1_in1k)"
)
_INVERTED = (
    *("ConvBnAct", "DepthwiseSeparableConv", "InvertedResidual"),
    *("EdgeResidual", "UniversalInvertedResidual"),
)
_RESIDUAL = {"BasicBlock": "act2", "Bottleneck": "act3"}
"""This maps each class of ResNet block to the name of its activation after the sum."""


class _UnsupportedError(Exception):
    pass


class _Modules(NamedTuple):
    """This holds the timm modules that make up one block."""

    main: list[Any]
    side: list[Any] | None = None
    after: tuple[Any, ...] = ()


def converted(source: TimmModel, model: nn.Module) -> tuple[Backbone, nn.ModuleList]:
    """Return the backbone, and a module for each of its blocks with `model`'s weights."""
    try:
        found = _merged(_blocks_of(model))
        blocks = tuple(map(_described, found))
        modules = nn.ModuleList(map(_with_weights, blocks, found)).eval()
        _require_same_features(model, modules)
    except _UnsupportedError as error:
        raise InputError(
            f"{source.name} cannot be used as a backbone: {error}. These can: {SUPPORTED}. "
            "Any timm classifier can be a --teacher."
        ) from None
    mean, std = (tuple(map(float, source.about[key])) for key in ("mean", "std"))
    own = for_eight_bits(cast(list[BlockModule], list(modules)))
    backbone = Backbone(source.origin, mean, std, tuple(block.config for block in own))
    return backbone, nn.ModuleList(own)


def _blocks_of(model: Any) -> list[_Modules]:
    if all(hasattr(model, name) for name in ("conv_stem", "bn1", "blocks")):
        stem, stages = [model.conv_stem, model.bn1], model.blocks
        last = [model.conv_head, model.bn2] if hasattr(model, "bn2") else []
    elif all(hasattr(model, name) for name in ("conv1", "bn1", "act1", "maxpool", "layer1")):
        stem, last = [model.conv1, model.bn1, model.act1, model.maxpool], []
        stages = [stage for name, stage in model.named_children() if name.startswith("layer")]
    else:
        raise _UnsupportedError("it is not a chain of inverted or plain residual blocks")
    blocks = [_Modules(_leaves(stem)), *(_block(block) for stage in stages for block in stage)]
    return blocks if not last and _is_plain(blocks[-1]) else [*blocks, _Modules(_leaves(last))]


def _block(block: Any) -> _Modules:
    """Split a timm block into branches.

    The supported classes list their children in running order.
    """
    kind, children = type(block).__name__, dict(block.named_children())
    if kind in _INVERTED:
        return _Modules(_leaves(children.values()), [] if block.has_skip else None)
    if kind not in _RESIDUAL:
        raise _UnsupportedError(f"it has {kind} blocks")
    after, side = children.pop(_RESIDUAL[kind]), children.pop("downsample", None)
    return _Modules(_leaves(children.values()), _leaves([side]), (after,))


def _leaves(modules: Iterable[Any]) -> list[Any]:
    def of(module: Any) -> Iterator[Any]:
        if type(module) in (nn.Sequential, ConvNormAct):
            yield from _leaves(module.children())
        elif isinstance(module, BatchNormAct2d):
            yield from (module, *_leaves([module.act]))
        elif module is not None and not isinstance(module, nn.Identity):
            yield module

    return [leaf for module in modules for leaf in of(module)]


def _is_plain(block: _Modules) -> bool:
    return block.side is None and sum(isinstance(leaf, nn.Conv2d) for leaf in block.main) == 1


def _merged(blocks: list[_Modules]) -> list[_Modules]:
    """Merge two plain convolutions in a row into one block, whose inner width can be searched."""
    merged = blocks[:1]
    for block in blocks[1:-1]:
        if len(merged) > 1 and _is_plain(merged[-1]) and _is_plain(block):
            block = _Modules(merged.pop().main + block.main)
        merged.append(block)
    return [*merged, blocks[-1]]


def _described(block: _Modules) -> BackboneBlock:
    def layers(leaves: Iterable[Any], width: int) -> Layers:
        found = []
        for leaf in leaves:
            width = getattr(leaf, "out_channels", width)
            found.append(_layer(leaf, width))
        return tuple(found)

    inputs = block.main[0].in_channels if block.main else 0
    main = BackboneBlock(layers(block.main, inputs))
    if block.side is None:
        return main
    return BackboneBlock(
        main.main, layers(block.side, inputs), layers(block.after, main.widths[-1])
    )


def _layer(leaf: Any, width: int) -> Layer:
    match leaf:
        case nn.Conv2d(bias=None, dilation=(1, 1), kernel_size=(kernel, _), stride=(stride, _)):
            depthwise = leaf.groups > 1
            if not depthwise or leaf.groups == leaf.in_channels == width:
                same = isinstance(leaf, Conv2dSame)
                return Conv(leaf.in_channels, width, kernel, stride, 1, depthwise, same)
            raise _UnsupportedError("it has grouped convolutions")
        case nn.BatchNorm2d():
            return Norm(width, leaf.eps)
        case nn.ReLU() | nn.ReLU6():
            return Relu(width, capped=isinstance(leaf, nn.ReLU6))
        case nn.Hardswish():
            return HardSwish(width)
        case nn.Module(conv_reduce=nn.Conv2d() as first, act1=nn.ReLU(), gate=nn.Hardsigmoid()):
            return SqueezeExcite(width, first.out_channels)
        case nn.MaxPool2d(kernel_size=3, stride=2):
            return Pool("max", width, 2)
        case nn.AvgPool2d(kernel_size=2, stride=2):
            return Pool("average", width, 2, 2)
    raise _UnsupportedError(f"it has {type(leaf).__name__} layers")


def _with_weights(block: BackboneBlock, theirs: _Modules) -> BlockModule:
    module = BlockModule(block)
    pairs = zip([*module.main, *module.side], [*theirs.main, *(theirs.side or [])], strict=True)
    for ours, leaf in pairs:
        ours.load_state_dict(leaf.state_dict())
    return module


@torch.no_grad()
def _require_same_features(model: Any, blocks: nn.ModuleList) -> None:
    """Check the conversion against timm, since a block of a known class may be customised."""
    images = torch.randn(1, 3, 48, 64, generator=torch.Generator().manual_seed(0))
    try:
        expected, found = model.forward_features(images), nn.Sequential(*blocks)(images)
        same = (found - expected).norm() <= 1e-3 * expected.norm()
    except RuntimeError:
        same = False
    if not same:
        raise _UnsupportedError("its blocks do not give the expected features for RGB images")
