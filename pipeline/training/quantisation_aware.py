"""Fine-tune a quantised network under simulated rounding, to match its own unrounded logits."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from exporters.quantisation.quantised import Quantised
from exporters.quantisation.simulation import simulate, weights_of
from profiling.runtimes.runner import Images

BATCH = 16
STEPS = 100
"""Four times as many steps reduce the logits' error by only a further twentieth."""
RATE = 0.02
"""The first step's learning rate is this share of one quantisation level of each weight."""


def fine_tuned(quantised: Quantised, weight_limit: int, images: Images) -> Quantised:
    """Return the tuned network. Only weights and biases change, and the scales stay fixed."""
    network, activations = quantised.network, quantised.activations
    exact, weights = weights_of(network), weights_of(network)
    scales, groups = {}, []
    for each in (each for each in network.operations if each.output in quantised.weight_scales):
        own = torch.tensor(quantised.weight_scales[each.output])
        scales[each.output] = own.view(-1, *[1] * (each.weight.ndim - 1))
        rates = float(own.median()), activations.get(each.output, activations[each.inputs[0]]).scale
        for tensor, rate in zip(weights[each.output], rates, strict=True):
            groups.append({"params": [tensor.requires_grad_()], "lr": RATE * rate})
    optimiser = torch.optim.Adam(groups)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, STEPS)

    def fake_quantised(name: str, tensor: Tensor) -> Tensor:
        if name not in activations:
            return tensor
        return torch.fake_quantize_per_tensor_affine(tensor, *activations[name], 0, 255)

    def rounded(name: str) -> tuple[Tensor, Tensor]:
        weight, bias = weights[name]
        nearest = (weight / scales[name]).round().clamp(-weight_limit, weight_limit) * scales[name]
        return weight + (nearest - weight).detach(), bias

    generator = np.random.default_rng(0)
    for _ in range(STEPS):
        batch = images[np.sort(generator.integers(len(images), size=BATCH))]
        wanted = simulate(network, exact, batch, lambda _, tensor: tensor)
        found = simulate(network, exact | {n: rounded(n) for n in scales}, batch, fake_quantised)
        optimiser.zero_grad()
        functional.mse_loss(found, wanted).backward()
        optimiser.step()
        schedule.step()
    operations = list(network.operations)
    for index, each in enumerate(operations):
        if each.output in scales:
            weight, bias = (tensor.detach().numpy() for tensor in rounded(each.output))
            operations[index] = replace(each, weight=weight, bias=bias)
    return replace(quantised, network=replace(network, operations=tuple(operations)))
