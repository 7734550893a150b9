"""How photos differ in the field from those of the training set. All work on a batch of pixels
from 0 to 1, with random numbers drawn on its device, so that a CUDA graph can capture them.
"""

import math
from collections.abc import Callable, Collection

import torch
from torch import Tensor
from torch.nn import functional

SHARE_CHANGED = 0.5
"""By each change. So the usual view is still the one that the model sees most."""
ZOOM = 0.65, 1.05
"""The share of each side that is seen."""
STRETCH = 0.1
SHIFT = 0.05
TURN_DEGREES = 10
EXPOSURE = 0.5, 1.45
CONTRAST = 0.8, 1.25
WHITE_BALANCE = 1.06
SHARPNESS = -1.0, 1.0
"""How much of an image's fine detail is added to it. At -1 it is a 3x3 blur."""
NOISE = 0.03
"""The most, as a standard deviation."""
SHARE_ALIASED = 0.3
ALIASED_SHARPNESS = 1.5


def _between(images: Tensor, low: float, high: float, channels: int = 1) -> Tensor:
    return low + (high - low) * torch.rand(len(images), channels, 1, 1, device=images.device)


def _sometimes(images: Tensor, low: float, high: float, channels: int = 1) -> Tensor:
    """0 for the images that are left as they are."""
    return _between(images, low, high, channels) * (_between(images, 0, 1) < SHARE_CHANGED)


def _factor(images: Tensor, low: float, high: float, channels: int = 1) -> Tensor:
    return _sometimes(images, math.log(low), math.log(high), channels).exp()


def speckle_like(images: Tensor) -> Tensor:
    """Normal noise. On a CPU it is drawn five times as fast in plain order as channels-last."""
    count, channels, height, width = images.shape
    return torch.randn(count, height, width, channels, device=images.device).permute(0, 3, 1, 2)


def _detail(images: Tensor) -> Tensor:
    """What a 3x3 blur takes away. On three channels, a pool is ten times slower than this."""
    padded = functional.pad(images, (1, 1, 1, 1), mode="replicate")
    rows = padded[:, :, :-2] + padded[:, :, 1:-1] + padded[:, :, 2:]
    return images.sub(rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:], alpha=1 / 9)


def _moved(images: Tensor, zoom: bool, turn: bool) -> Tensor:
    height, width = images.shape[2:]
    zoomed = (_between(images, 0, 1) < SHARE_CHANGED) * zoom
    scale = 1 + (_between(images, *ZOOM) - 1) * zoomed
    stretch = (_between(images, -STRETCH, STRETCH) * zoomed).exp()
    angle = _sometimes(images, -1, 1) * math.radians(TURN_DEGREES * turn)
    across, down = scale * stretch, scale / stretch
    x, y = (_between(images, -1, 1) * ((1 - s).abs() + SHIFT * zoomed) for s in (across, down))
    first = across * angle.cos(), -down * angle.sin() * height / width, x
    second = across * angle.sin() * width / height, down * angle.cos(), y
    columns = (torch.arange(width, device=images.device) * 2 + 1) / width - 1
    rows = (torch.arange(height, device=images.device)[:, None] * 2 + 1) / height - 1
    grid = torch.stack([(a * columns + c + b * rows)[:, 0] for a, b, c in (first, second)], dim=3)
    return functional.grid_sample(images, grid, padding_mode="reflection", align_corners=False)


def _aliased(images: Tensor) -> Tensor:
    """A resize with no antialiasing keeps edges hard, and takes each pixel from a random place
    near its own. So this adds the fine detail back, by a random amount at each pixel.
    """
    chosen = _between(images, 0, 1) < SHARE_ALIASED
    strength = _between(images, 0, ALIASED_SHARPNESS) * chosen
    return images + _detail(images) * strength * (1 + speckle_like(images[:, :1]))


def _sharpness(images: Tensor) -> Tensor:
    return torch.addcmul(images, _detail(images), _sometimes(images, *SHARPNESS))


def _contrast(images: Tensor) -> Tensor:
    return torch.lerp(images.mean(dim=(1, 2, 3), keepdim=True), images, _factor(images, *CONTRAST))


def _white_balance(images: Tensor) -> Tensor:
    return images * _factor(images, 1 / WHITE_BALANCE, WHITE_BALANCE, images.shape[1])


def _exposure(images: Tensor) -> Tensor:
    return images * _factor(images, *EXPOSURE)


def _noise(images: Tensor) -> Tensor:
    strength = _sometimes(images, 0, NOISE)
    return torch.addcmul(images, speckle_like(images), strength)


_IN_PLACE: dict[str, Callable[[Tensor], Tensor]] = {
    "sharpness": _sharpness,
    "resize_filter": _aliased,
    "contrast": _contrast,
    "white_balance": _white_balance,
    "exposure": _exposure,
    "noise": _noise,
}
CHANGES = "zoom", "turn", *_IN_PLACE
"""Each is also a switch in the `augment` settings."""


def vary(images: Tensor, changes: Collection[str]) -> Tensor:
    if "zoom" in changes or "turn" in changes:
        images = _moved(images, "zoom" in changes, "turn" in changes)
    for name, change in _IN_PLACE.items():
        if name in changes:
            images = change(images)
    return images.clamp(0, 1)
