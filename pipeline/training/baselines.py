"""The networks that a searched model is compared with, as PyTorch modules."""

import torch
from torch import Tensor, nn

from pipeline.data.dataset import Shape
from pipeline.space.layers import Join
from pipeline.space.modules import build, shuffle_channels
from pipeline.training.rivals import Rival, Unit


def stock(name: str, shape: Shape) -> nn.Module:
    """One of torchvision's models as it ships, but for the numbers of channels and classes."""
    import torchvision  # Slow to import, and many runs never need it.

    model: nn.Module = torchvision.models.get_model(name, weights=None, num_classes=shape.classes)
    first = next(module for module in model.modules() if isinstance(module, nn.Conv2d))
    if first.in_channels != shape.channels:
        first.in_channels = shape.channels
        first.weight = nn.Parameter(first.weight[:, : shape.channels].detach().clone())
    return model


class _Unit(nn.Module):
    def __init__(self, unit: Unit) -> None:
        super().__init__()
        side, main, (join, *_) = unit
        self.side, self.main = build(side), build(main)
        self.adds = isinstance(join, Join) and join.kind == "add"

    def forward(self, images: Tensor) -> Tensor:
        if self.adds:
            return torch.relu(self.main(images) + self.side(images))
        left, right = (images, images) if len(self.side) else images.chunk(2, dim=1)
        return shuffle_channels([self.side(left), self.main(right)], self.training)


def matched(rival: Rival, shape: Shape) -> nn.Module:
    units = map(_Unit, rival.units())
    return nn.Sequential(build(rival.stem(shape)), *units, build(rival.head(shape)))


def count_params(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())


@torch.no_grad()
def count_macs(model: nn.Module, shape: Shape) -> int:
    """Count on the built network, by running one image through it."""
    counts = []

    def count(module: nn.Conv2d | nn.Linear, _: object, output: Tensor) -> None:
        counts.append(output.numel() * module.weight[0].numel())

    layers = [module for module in model.modules() if isinstance(module, nn.Conv2d | nn.Linear)]
    hooks = [layer.register_forward_hook(count) for layer in layers]
    model.eval()(torch.zeros(1, shape.channels, shape.image_size, shape.image_size))
    for hook in hooks:
        hook.remove()
    return sum(counts)
