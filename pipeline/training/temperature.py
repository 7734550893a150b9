"""Making a model's probabilities mean what they say, by one temperature (Guo et al. 2017)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from pipeline.networks.model import classifier_name

FACTORS = torch.logspace(-2, 2, 81, base=2)


def best_factor(logits: Tensor, labels: Tensor) -> float:
    """What to multiply logits by. Labels count as a little uncertain, by their number, so that a
    few validation images which are all right do not drive it without limit.
    """
    doubt = 1 / (len(labels) + 2)
    losses = [functional.cross_entropy(f * logits, labels, label_smoothing=doubt) for f in FACTORS]
    return float(FACTORS[torch.stack(losses).argmin()])


def scale_logits(model: nn.Module, weights: dict[str, Tensor], factor: float) -> None:
    """In the last linear layer of `weights`, so that the exported graph gains nothing."""
    last = classifier_name(model)
    for part in ("weight", "bias"):
        weights[f"{last}.{part}"] = weights[f"{last}.{part}"] * factor
