"""Which labels are probably wrong: each photo against what all the others say of it."""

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
"""A photo whose margin is under minus the offset has less than half a say about the others."""
RIVAL_SHARE = 0.3
"""A label's own weakness says more than another class's strength, which counts this much."""
PROBABLY_WRONG = 0.25
"""Of a score."""


@dataclass(frozen=True)
class Verdicts:
    """A row a photo."""

    scores: Floats
    """About 1 where another class is surely right, and under -1 where its label is."""
    suggested: NDArray[np.int64]
    """The likeliest class that is not its label."""

    @property
    def suspects(self) -> NDArray[np.intp]:
        """All of the photos, the likeliest to be wrong first."""
        return np.argsort(-self.scores, kind="stable")

    @property
    def probably_wrong(self) -> NDArray[np.intp]:
        return self.suspects[: int((self.scores >= PROBABLY_WRONG).sum())]


@torch.no_grad()
def verdicts_on(features: Floats, labels: NDArray[np.int64], classes: int) -> Verdicts:
    """By a kernel ridge's leave-one-out answers. Doubtful labels then count less, and it is fitted
    again, so that wrong labels do not hide each other.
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
