"""The teacher's head: a kernel ridge on its features, which also learns from its own answers on
unlabelled photos, so that classes spread along their neighbours.
"""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from pipeline.training.temperature import best_factor
from profiling.runtimes.runner import Floats

PENALTY = 0.05
LANDMARKS = 2048
"""The kernel is approximated through this many photos (Nyström), so time grows linearly."""
UNLABELLED_WEIGHT = 0.05
ROUNDS = 4
SHARPNESS = 10.0
"""From a ridge's scores to logits, before they are calibrated."""
FOLDS = 5
COMPONENTS = 64
"""Of the features, that a student learns to match."""
NEIGHBOURS = 3
ODD_SHARE, MOST_OF_THE_MEDIAN, STRAY_OF_THE_MEDIAN = 0.02, 0.8, 0.6
_ROWS_AT_ONCE = 2048


@dataclass(frozen=True)
class Head:
    targets: Floats
    """As in `Targets`, for the labelled photos and then the others."""
    accuracy: float
    held_out_answers: NDArray[np.int64]
    """Both are cross-validated, for the labelled photos."""


def are_of_no_class(labelled: Floats, others: Floats) -> NDArray[np.bool_]:
    """Whether each is further from its nearest labelled photos than nearly all of those are from
    theirs. Where those are all much alike, it must be clearly further.
    """
    own = _similarity(labelled, labelled[: 4 * LANDMARKS], 1)
    least = min(own.quantile(ODD_SHARE), MOST_OF_THE_MEDIAN * own.median())
    odd: NDArray[np.bool_] = (_similarity(labelled, others, 0) < least).numpy()
    return odd


def are_unlike_the_rest(labelled: Floats) -> NDArray[np.bool_]:
    own = _similarity(labelled, labelled, 1)
    odd: NDArray[np.bool_] = (
        own < min(own.quantile(ODD_SHARE), STRAY_OF_THE_MEDIAN * own.median())
    ).numpy()
    return odd


def embedded_features(features: Floats) -> Tensor:
    """Vectors on which a linear ridge is the head's kernel ridge."""
    points = standardised(features)
    return _nystrom(points, points[:LANDMARKS])


def _similarity(labelled: Floats, features: Floats, skip: int) -> Tensor:
    """To the nearest few labelled photos, after the very nearest `skip`."""
    known = functional.normalize(torch.from_numpy(labelled[: 4 * LANDMARKS]))
    count = min(NEIGHBOURS, len(known) - 1)
    parts = map(functional.normalize, torch.from_numpy(features).split(_ROWS_AT_ONCE))
    return torch.cat([(p @ known.T).topk(count + skip).values[:, skip:].mean(1) for p in parts])


@torch.no_grad()
def fit_head(
    features: Floats,
    labels: NDArray[np.int64],
    classes: int,
    unseen: int = 0,
    clips: NDArray[np.int64] | None = None,
) -> Head:
    """`features` are those of the labelled photos, and then of any others. It only answers for the
    last `unseen`, and does not learn from them.
    """
    points, count, end = standardised(features), len(labels), len(features) - unseen
    # Splits are in order of hashes, so their first rows are a random sample.
    first = min(count, max(3 * LANDMARKS // 4, LANDMARKS - end + count))
    landmarks = torch.cat([points[:first], points[count:end][: LANDMARKS - first]])
    embedded = _nystrom(points, landmarks)
    known, rest = embedded[:count], embedded[count:end]
    truth = torch.from_numpy(labels)
    wanted = functional.one_hot(truth, classes) - 1 / classes
    prior, gram = PENALTY * torch.eye(len(landmarks)), _gram(known)
    of_rest = UNLABELLED_WEIGHT * _gram(rest)

    def weights(left_out: Tensor) -> Tensor:
        own = gram - _gram(known[left_out]) + prior
        evidence = known.T @ (wanted * ~left_out[:, None])
        found = torch.cholesky_solve(evidence, torch.linalg.cholesky(own))
        factor = torch.linalg.cholesky(own + of_rest)
        for _ in range(ROUNDS):
            guesses = (SHARPNESS * rest @ found).softmax(dim=1) - 1 / classes
            found = torch.cholesky_solve(evidence + UNLABELLED_WEIGHT * rest.T @ guesses, factor)
        return SHARPNESS * found

    folds, held_out = torch.from_numpy(folds_of(labels, FOLDS, clips)), torch.zeros_like(wanted)
    for fold in range(FOLDS):
        held_out[folds == fold] = known[folds == fold] @ weights(folds == fold)
    logits = best_factor(held_out, truth) * (embedded @ weights(folds < 0))
    targets = torch.cat([logits, _components(points, landmarks)], dim=1)
    return Head(
        targets.numpy(),
        float((held_out.argmax(1) == truth).float().mean()),
        held_out.argmax(1).numpy(),
    )


def folds_of(
    labels: NDArray[np.int64], count: int, clips: NDArray[np.int64] | None
) -> NDArray[np.int64]:
    """Each class is dealt round. A clip stays whole, since the head learns its frames by heart."""
    clips = np.arange(len(labels)) if clips is None else clips
    _, firsts, clip_of = np.unique(clips, return_index=True, return_inverse=True)
    folds: NDArray[np.int64] = labels[firsts].argsort(kind="stable").argsort()[clip_of] % count
    return folds


def standardised(features: Floats) -> Tensor:
    """Halfway to unit variance, which suits both fine and coarse classes; then to unit length."""
    points = torch.from_numpy(features)
    points = (points - points.mean(0)).div_(points.std(0).sqrt().clamp(min=1e-6))
    return points.div_(points.norm(dim=1, keepdim=True).clamp(min=1e-6))


def _nystrom(points: Tensor, landmarks: Tensor) -> Tensor:
    """Vectors whose products are a Gaussian kernel's values."""
    among = (landmarks @ landmarks.T - 1).exp() + 1e-3 * torch.eye(len(landmarks))
    factor = torch.linalg.cholesky(among).T
    kernel = (points @ landmarks.T).sub_(1).exp_()
    for rows in kernel.split(_ROWS_AT_ONCE):
        rows.copy_(torch.linalg.solve_triangular(factor, rows, upper=True, left=False))
    return kernel


def _gram(rows: Tensor) -> Tensor:
    return rows.T @ rows


def _components(points: Tensor, sample: Tensor) -> Tensor:
    """The leading principal components, half whitened."""
    variances, axes = torch.linalg.eigh(_gram(sample))
    leading = axes[:, -COMPONENTS:] / variances[-COMPONENTS:].clamp(min=1e-3) ** 0.25
    return functional.normalize(points @ leading)
