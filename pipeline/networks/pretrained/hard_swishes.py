"""Change a backbone's hard-swishes so that it survives 8 bits.

Unchanged, MobileNetV3 loses 12 points. Most channels of its stem vary by less than one quantisation
level, and a hard-swish prevents them from being rescaled. A ReLU allows rescaling, and needs no RAM
of its own. So each channel of the stem gets the shifted and scaled ReLU that best fits its
hard-swish, over the inputs that its BatchNorm implies. Later hard-swishes are capped, because a few
of their values are a hundred times the usual size. Fine-tuning recovers from both changes.
"""

from dataclasses import replace
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from pipeline.layers import Conv, HardSwish, Layers, Norm, Relu
from pipeline.networks.modules import Convolution
from pipeline.networks.pretrained.module import BlockModule

TOP = 12.0
POINTS = 201
KNEES = torch.linspace(-3.5, 2.5, 25)
"""The fit tries these positions for the ReLU's knee, in standard deviations of its input."""
REACH = 5.0
"""Each refitted channel is scaled to have this value at four standard deviations."""


@torch.no_grad()
def for_eight_bits(blocks: list[BlockModule]) -> list[BlockModule]:
    return [_capped(block) for block in (_with_relu(*blocks[:2]), *blocks[1:])]


def _capped(block: BlockModule) -> BlockModule:
    main = (replace(x, top=TOP) if isinstance(x, HardSwish) else x for x in block.config.main)
    return _rebuilt(block, tuple(main))


def _rebuilt(block: BlockModule, main: Layers) -> BlockModule:
    if main == block.config.main:
        return block
    rebuilt = BlockModule(replace(block.config, main=main)).eval()
    rebuilt.load_state_dict(block.state_dict())
    return rebuilt


def _with_relu(stem: BlockModule, first: BlockModule) -> BlockModule:
    """Return the stem with a ReLU for its hard-swish, and adjust the `first` block to suit.

    The stem stays unchanged unless `first` starts with a depthwise layer and has no shortcut.
    """
    match stem.config.main, first.config.main, first.config.side:
        case (*before, Norm() as norm, HardSwish()), (Conv(depthwise=True), Norm(), *_), None:
            changed = _rebuilt(stem, (*before, norm, Relu(norm.channels)))
        case _:
            return stem
    reader, after = cast(Any, first.main[:2])
    slope, offset = _refit(cast(nn.BatchNorm2d, changed.main[-2]))
    after.running_mean -= offset * reader.weight.sum(dim=(1, 2, 3))
    reader.weight *= slope[:, None, None, None]
    _keep_size(reader, after, slope)
    return changed


def _refit(norm: nn.BatchNorm2d) -> tuple[Tensor, Tensor]:
    """Change `norm` so that `slope * relu(new) + offset` approximates `hardswish(old)`.

    Return the slope and the offset of each channel.
    """
    # Use logistic quantiles, because activations have heavier tails than a normal distribution.
    draws = torch.linspace(0.5, POINTS - 0.5, POINTS).div(POINTS).logit() / 1.8
    wanted = functional.hardswish(norm.bias[:, None] + norm.weight[:, None] * draws)
    hinges = torch.cat([(side * draws - KNEES[:, None]).relu() for side in (1, -1)])
    centred = hinges - hinges.mean(dim=1, keepdim=True)
    slopes = wanted @ centred.T / centred.square().sum(dim=1)
    best = (slopes.abs() * centred.norm(dim=1)).argmax(dim=1)
    slope = slopes.gather(1, best[:, None])[:, 0]
    side, knee = 1 - 2 * (best // len(KNEES)), KNEES[best % len(KNEES)]
    scale = REACH / (4 - knee)
    norm.weight.copy_(scale * side)
    norm.bias.copy_(-scale * knee)
    return slope / scale, wanted.mean(dim=1) - slope * hinges[best].mean(dim=1)


def _keep_size(reader: Convolution, norm: nn.BatchNorm2d, slope: Tensor) -> None:
    """Rescale each filter to its original size, because its size affects how fast it learns."""
    factor = 1 / slope.abs().clamp(1e-2, 1e2)
    reader.weight *= factor[:, None, None, None]
    cast(Tensor, norm.running_mean).mul_(factor)
    variance = cast(Tensor, norm.running_var)
    variance.copy_(((variance + norm.eps) * factor**2 - norm.eps).clamp(min=0))
