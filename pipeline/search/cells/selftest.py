"""Check a device's training arithmetic against the plain supernet on the CPU."""

import copy

import torch

from pipeline.data.dataset import Shape
from pipeline.networks.cells.darts import DARTS
from pipeline.networks.cells.skeleton import Plan
from pipeline.search.cells import tuned
from pipeline.search.cells.architecture import Architecture
from pipeline.search.cells.mixed import MixedNetwork

TOLERANCE = 1e-6


def gradient_error(device: torch.device) -> float:
    """Return the error of the tuned gradient, relative to the norm of the plain gradient.

    The check runs in float64, so that rounding errors cannot hide a wrong kernel.
    """
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        supernet = MixedNetwork(
            DARTS, Plan(3, 8), Shape(4, 8, 8, 3), partial_channels=False
        ).double()
        architecture = Architecture(DARTS, False, torch.device("cpu"))
        images = torch.randn(4, 3, 8, 8, dtype=torch.float64)
    architecture.alpha = architecture.alpha.detach().double()

    def gradient(model: MixedNetwork, logits: torch.Tensor) -> torch.Tensor:
        parts = torch.autograd.grad(logits.sin().sum(), list(model.parameters()))
        return torch.cat([part.flatten() for part in parts]).cpu()

    expected = gradient(supernet, supernet(images, architecture.mixes()))
    moved = copy.deepcopy(supernet).to(device)
    architecture.alpha = architecture.alpha.to(device)
    images = images.to(device, memory_format=torch.channels_last)
    found = gradient(moved, tuned.forward(moved, images, architecture.mixes(), frozen=False))
    return float((found - expected).norm() / expected.norm())
