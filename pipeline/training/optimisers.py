"""Implement SGD, Adam and Muon, with all their state in tensors that exist from the start.

`torch.optim` creates its state lazily. State that exists from the start can be saved without
pickle, restored in place, and captured in a CUDA graph. The schedule's `rate_factor` is a tensor
for the same reason.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import median
from typing import Protocol

import torch
from torch import Tensor, nn

from pipeline.config.schema import Recipe

MOMENTUM = 0.9
ADAM_RATE_OF_MUON = 0.4
"""Under Muon, Adam trains every parameter that is not a filter, at this share of the rate."""
USUAL_WEIGHT = 0.2
"""This is the root mean square of MobileNetV2's filters. `train.tuning_rate` suits that size."""


class Optimiser(Protocol):
    parameters: list[Tensor]
    state: list[Tensor]

    def step(self, gradients: Sequence[Tensor], rate_factor: Tensor) -> None: ...


class Sgd:
    def __init__(self, parameters: Sequence[Tensor], rate: float, decay: float) -> None:
        self.parameters, self.rate, self.decay = list(parameters), rate, decay
        self.state = [torch.zeros_like(parameter) for parameter in parameters]

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor], rate_factor: Tensor) -> None:
        torch._foreach_mul_(self.state, MOMENTUM)
        torch._foreach_add_(self.state, list(gradients))
        torch._foreach_add_(self.state, self.parameters, alpha=self.decay)
        torch._foreach_sub_(
            self.parameters, torch._foreach_mul(self.state, self.rate * rate_factor)
        )


class Adam:
    """`decay` is added to the gradient, as in `torch.optim.Adam`.

    `shares` maps a parameter to a factor on its learning rate.
    """

    def __init__(
        self,
        parameters: Sequence[Tensor],
        rate: float,
        betas: tuple[float, float],
        decay: float,
        shares: Mapping[Tensor, float] | None = None,
    ) -> None:
        self.parameters, self.rate, self.betas, self.decay = list(parameters), rate, betas, decay
        self.sizes = [parameter.numel() for parameter in parameters]
        flat = parameters[0].new_zeros(sum(self.sizes))
        self.state = [flat, flat.clone(), flat.new_zeros(())]
        own = (p.new_full([p.numel()], (shares or {}).get(p, 1.0)) for p in parameters)
        self.shares = torch.cat(list(own))

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor], rate_factor: Tensor) -> None:
        mean, square, steps = self.state
        gradient = torch.cat([gradient.flatten() for gradient in gradients])
        if self.decay:
            gradient += self.decay * torch.cat([p.flatten() for p in self.parameters])
        first, second = self.betas
        steps += 1
        mean.lerp_(gradient, 1 - first)
        square.lerp_(gradient.square(), 1 - second)
        scale = (square / (1 - second**steps)).sqrt() + 1e-8
        update = self.rate * rate_factor / (1 - first**steps) * mean / scale * self.shares
        parts = zip(update.split(self.sizes), self.parameters, strict=True)
        torch._foreach_sub_(self.parameters, [part.view_as(p) for part, p in parts])


class Muon:
    """Muon trains filters by orthogonalised Nesterov momentum (Jordan et al. 2024).

    Adam trains the other parameters.
    """

    def __init__(self, parameters: Sequence[Tensor], rate: float, decay: float) -> None:
        by_shape = defaultdict(list)
        for parameter in parameters:
            if parameter.dim() == 4:
                by_shape[parameter.shape].append(parameter)
        rest = [parameter for parameter in parameters if parameter.dim() != 4]
        self.groups, self.rate, self.decay = list(by_shape.values()), rate, decay
        self.adam = Adam(rest, ADAM_RATE_OF_MUON * rate, (0.9, 0.99), 0.0)
        self.momenta = [torch.zeros_like(torch.stack(group)).flatten(2) for group in self.groups]
        self.parameters = [parameter for group in self.groups for parameter in group] + rest
        self.state = self.momenta + self.adam.state

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor], rate_factor: Tensor) -> None:
        rate = self.rate * rate_factor
        start = 0
        for group, momentum in zip(self.groups, self.momenta, strict=True):
            gradient = torch.stack(list(gradients[start : start + len(group)])).flatten(2)
            start += len(group)
            momentum.mul_(MOMENTUM).add_(gradient)
            update = orthogonalise(gradient.add_(momentum, alpha=MOMENTUM))
            update = update * (rate * math.sqrt(max(1, update.shape[1] / update.shape[2])))
            if self.decay:
                torch._foreach_mul_(group, 1 - self.decay * rate)
            torch._foreach_sub_(group, update.reshape(-1, *group[0].shape).unbind())
        self.adam.step(gradients[start:], rate_factor)


def orthogonalise(matrices: Tensor) -> Tensor:
    """Bring the singular values of each matrix near 1, by five Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    result: Tensor = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(5):
        gram = result @ result.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.7750, alpha=2.0315)
        result = torch.baddbmm(result, polynomial, result, beta=3.4445)
    return result


def optimiser_for(model: nn.Module, recipe: Recipe) -> Optimiser:
    kind = Muon if recipe.optimiser == "muon" else Sgd
    return kind(list(model.parameters()), recipe.learning_rate, recipe.weight_decay)


def tuner_for(model: nn.Module, rate: float, inherited: Sequence[Tensor] = ()) -> Optimiser:
    """Return an optimiser for pretrained weights: Adam, which disturbs them less than Muon does.

    Adam's steps have the same size however small the weights are. So if the `inherited` filters are
    small, they get a lower rate. Otherwise they would forget their pretraining.
    """
    sizes = [float(p.detach().square().mean().sqrt()) for p in inherited]
    shares = dict.fromkeys(inherited, min(1.0, median(sizes or [1]) / USUAL_WEIGHT) ** 1.25)
    return Adam([p for p in model.parameters() if p.requires_grad], rate, (0.9, 0.99), 0.0, shares)


def gradient_step(
    loss: Tensor, optimiser: Optimiser, rate_factor: Tensor, clip: float = 0.0
) -> None:
    """Take one step. Gradients are computed only for the parameters that the optimiser updates."""
    gradients = list(torch.autograd.grad(loss, optimiser.parameters, materialize_grads=True))
    if clip:
        norm = torch.stack(torch._foreach_norm(gradients)).norm()
        gradients = list(torch._foreach_mul(gradients, (clip / (norm + 1e-6)).clamp(max=1)))
    optimiser.step(gradients, rate_factor)


def rate_factor_at(step: int, total: int, recipe: Recipe) -> float:
    """Return the share of the full learning rate: it warms up linearly, and then decays to zero."""
    warm = int(recipe.warmup * total)
    if step < warm:
        return (step + 1) / warm
    done = (step - warm) / (total - warm)
    return 1 - done if recipe.schedule == "linear" else (1 + math.cos(math.pi * done)) / 2
