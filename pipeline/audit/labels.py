"""Finds labels that are probably wrong, by predicting each photo's class from all the others."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from pipeline.teacher.head import embedded_features
from profiling.runtimes.runner import Floats

PENALTY = 0.1
ROUNDS = 3
TRUST_SLOPE, TRUST_OFFSET = 10.0, 0.2
"""A photo counts less than half if another class beats its label by more than the offset."""
RIVAL_SHARE = 0.3
"""The best rival class counts only this much, because a weak label is the stronger evidence."""
PROBABLY_WRONG = 0.25
"""A label with a score of this or more is reported as probably wrong."""


@dataclass(frozen=True)
class Verdicts:
    """Each array has one row for each photo."""

    scores: Floats
    """A score is about 1 if another class is surely right, and under -1 if the label is."""
    suggested: NDArray[np.int64]
    """The likeliest class other than the photo's label."""

    @property
    def suspects(self) -> NDArray[np.intp]:
        """The indices of all the photos, starting with the one most likely to be mislabelled."""
        return np.argsort(-self.scores, kind="stable")

    @property
    def probably_wrong(self) -> NDArray[np.intp]:
        return self.suspects[: int((self.scores >= PROBABLY_WRONG).sum())]


@torch.no_grad()
def verdicts_on(features: Floats, labels: NDArray[np.int64], classes: int) -> Verdicts:
    """Score each label against the leave-one-out answer of a kernel ridge regression.

    The ridge is then fitted again with less weight on the doubtful labels, so that wrong labels do
    not hide each other.
    """
    points, truth = embedded_features(features), torch.from_numpy(labels)
    given = functional.one_hot(truth, classes).bool()
    trust = torch.ones(len(truth))
    for _ in range(ROUNDS):
        answers = _left_out(points, given.float() - 1 / classes, trust)
        best, suggested = answers.masked_fill(given, -torch.inf).max(dim=1)
        trust = torch.sigmoid(TRUST_SLOPE * (TRUST_OFFSET + answers[given] - best))
    surely_wrong = RIVAL_SHARE * (1 - 1 / classes) + 1 / classes
    scores = (RIVAL_SHARE * best - answers[given]) / surely_wrong
    return Verdicts(scores.numpy(), suggested.numpy())


def _left_out(points: Tensor, wanted: Tensor, weights: Tensor) -> Tensor:
    weighted = points * weights[:, None]
    gram = points.T @ weighted + PENALTY * torch.eye(points.shape[1])
    solved = points @ torch.cholesky_inverse(torch.linalg.cholesky(gram.double())).float()
    leverage = torch.einsum("ij,ij->i", solved, weighted)[:, None]
    answers: Tensor = (solved @ (weighted.T @ wanted) - leverage * wanted) / (1 - leverage)
    return answers
