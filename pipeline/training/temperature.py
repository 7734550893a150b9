"""Calibrating a model's probabilities by temperature scaling (Guo et al. 2017)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from pipeline.networks.model import classifier_name

FACTORS = torch.logspace(-2, 2, 81, base=2)


def best_factor(logits: Tensor, labels: Tensor) -> float:
    """Find the factor for the logits that gives the lowest loss.

    The labels are smoothed, and more so when they are few. Otherwise a few validation images that
    are all classified correctly would push the factor up without limit.
    """
    doubt = 1 / (len(labels) + 2)
    losses = [functional.cross_entropy(f * logits, labels, label_smoothing=doubt) for f in FACTORS]
    return float(FACTORS[torch.stack(losses).argmin()])


def scale_logits(model: nn.Module, weights: dict[str, Tensor], factor: float) -> None:
    """Scale the last linear layer in `weights`, so that the exported graph needs no extra node."""
    last = classifier_name(model)
    for part in ("weight", "bias"):
        weights[f"{last}.{part}"] = weights[f"{last}.{part}"] * factor
