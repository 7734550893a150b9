"""The teacher's head, which is a kernel ridge regression on the teacher's features.

The head also learns from its own answers on unlabelled photos, so that each label spreads to the
photos that resemble it.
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
"""The kernel is approximated through this many photos (Nyström's method), so that the time grows
only linearly with the number of photos.
"""
UNLABELLED_WEIGHT = 0.05
ROUNDS = 4
SHARPNESS = 10.0
"""This factor turns the ridge's scores into logits, before the logits are calibrated."""
FOLDS = 5
COMPONENTS = 64
"""A student learns to match this many principal components of the teacher's features."""
NEIGHBOURS = 3
ODD_SHARE, MOST_OF_THE_MEDIAN, STRAY_OF_THE_MEDIAN = 0.02, 0.8, 0.6
_ROWS_AT_ONCE = 2048


@dataclass(frozen=True)
class Head:
    logits: Floats
    """The calibrated answers, first for the labelled photos and then for the others."""
    accuracy: float
    held_out: Floats
    """The accuracy and these logits come from cross-validation on the labelled photos."""


def are_of_no_class(labelled: Floats, others: Floats) -> NDArray[np.bool_]:
    """Say which of the `others` seem to belong to no class.

    Such a photo is further from its nearest labelled photos than nearly every labelled photo is
    from its own neighbours. If the labelled photos are all much alike, it must be clearly further.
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
    """Return vectors on which a linear ridge regression equals the head's kernel ridge."""
    points = standardised(features)
    return _nystrom(points, points[:LANDMARKS])


def _similarity(labelled: Floats, features: Floats, skip: int) -> Tensor:
    """Return each row's mean similarity to its nearest labelled photos, less the `skip` nearest."""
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
    groups: NDArray[np.int64] | None = None,
    stand_ins: int = 0,
) -> Head:
    """Fit the head to `features`, which has the labelled photos first and then any others.

    The head gives answers for the last `unseen` photos, but does not learn from them. Nor does it
    learn from the first `stand_ins` unlabelled photos, whose probabilities will serve as true
    labels. It is too sure of a photo once it has learned its own answer for that photo.
    """
    points, count, end = standardised(features), len(labels), len(features) - unseen
    embedded = _nystrom(points, landmarks := _landmarks(points[:end], count))
    known, rest = embedded[:count], embedded[count + stand_ins : end]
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

    folds, held_out = torch.from_numpy(folds_of(labels, FOLDS, groups)), torch.zeros_like(wanted)
    for fold in range(FOLDS):
        held_out[folds == fold] = known[folds == fold] @ weights(folds == fold)
    logits = best_factor(held_out, truth) * (embedded @ weights(folds < 0))
    accuracy = float((held_out.argmax(1) == truth).float().mean())
    return Head(logits.numpy(), accuracy, held_out.numpy())


def folds_of(
    labels: NDArray[np.int64], count: int, groups: NDArray[np.int64] | None
) -> NDArray[np.int64]:
    """Deal each class's photos evenly among the folds, and return each photo's fold.

    A group stays in one fold, because the head would recognise a photo from the group's others.
    """
    groups = np.arange(len(labels)) if groups is None or not np.ptp(groups) else groups
    _, firsts, group_of = np.unique(groups, return_index=True, return_inverse=True)
    folds: NDArray[np.int64] = labels[firsts].argsort(kind="stable").argsort()[group_of] % count
    return folds


def standardised(features: Floats) -> Tensor:
    """Scale each feature halfway to unit variance, and then each photo's vector to unit length.

    Going only halfway suits both finely and coarsely divided classes.
    """
    # Subtracting a row makes a constant feature exactly zero. Otherwise the rounding error of its
    # mean would be divided by a spread of zero, and could outweigh the features that do vary.
    points = torch.from_numpy(features - features[0])
    points.sub_(points.mean(0)).div_(points.std(0).sqrt().clamp(min=1e-6))
    return points.div_(points.norm(dim=1, keepdim=True).clamp(min=1e-6))


def _landmarks(points: Tensor, labelled: int) -> Tensor:
    """Splits are in order of hashes, so their first rows are a random sample."""
    first = min(labelled, max(3 * LANDMARKS // 4, LANDMARKS - len(points) + labelled))
    return torch.cat([points[:first], points[labelled:][: LANDMARKS - first]])


def _nystrom(points: Tensor, landmarks: Tensor) -> Tensor:
    """Return vectors whose dot products approximate a Gaussian kernel between the points."""
    among = (landmarks @ landmarks.T - 1).exp() + 1e-3 * torch.eye(len(landmarks))
    factor = torch.linalg.cholesky(among).T
    kernel = (points @ landmarks.T).sub_(1).exp_()
    for rows in kernel.split(_ROWS_AT_ONCE):
        rows.copy_(torch.linalg.solve_triangular(factor, rows, upper=True, left=False))
    return kernel


def _gram(rows: Tensor) -> Tensor:
    return rows.T @ rows


def components_of(features: Floats, labelled: int, unseen: int) -> Floats:
    """Project the features on their leading principal components, and whiten them halfway.

    The rows are in the order that `fit_head` takes. The unseen ones have no say in the components.
    """
    points = standardised(features)
    sample = _landmarks(points[: len(points) - unseen], labelled).double()
    # The Gram matrix of the photos has the same eigenvalues as that of the features, and a bounded
    # size. Repeated photos give many eigenvalues of about zero, on which the solver may not
    # converge. Adding to the diagonal moves them away from zero, and leaves the axes as they are.
    variances, axes = torch.linalg.eigh(_gram(sample.T) + 1e-3 * torch.eye(len(sample)))
    leading = sample.T @ axes[:, -COMPONENTS:] / variances[-COMPONENTS:] ** 0.75
    return functional.normalize(points @ leading.float()).numpy()
