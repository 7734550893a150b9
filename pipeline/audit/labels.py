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
MOST_FALSE_ALARMS, LEAST_PRECISION = 0.03, 0.75
"""A good teacher can judge the labels if it doubts at most this share of the right ones. Any other
can judge them only if so many are wrong that this share of its doubts seems well founded.
The estimate is hopeful, so the share is well above a half."""
LEAST_AGREEMENT = 0.9
"""A teacher is good if it agrees with this share of the labels that it does not doubt."""
SUREST_SHARE = 0.25
MOST_OF_A_CLASS, LEAST_DOUBTS = 0.4, 5
"""A teacher that doubts over this share of one class's labels does not know that class. The doubts
must also be this many, so that one wrong label in a tiny class proves nothing."""


@dataclass(frozen=True)
class Verdicts:
    """Each array has one row for each photo."""

    scores: Floats
    """A score is about 1 if another class is surely right, and under -1 if the label is."""
    suggested: NDArray[np.int64]
    """The likeliest class other than the photo's label."""
    reliable: bool
    """Whether the teacher can judge these labels. If not, no score reaches PROBABLY_WRONG."""

    @property
    def suspects(self) -> NDArray[np.intp]:
        """The indices of all the photos, starting with the one most likely to be mislabelled."""
        return np.argsort(-self.scores, kind="stable")

    @property
    def probably_wrong(self) -> NDArray[np.intp]:
        return self.suspects[: int((self.scores >= PROBABLY_WRONG).sum())]


@torch.no_grad()
def verdicts_on(
    features: Floats,
    labels: NDArray[np.int64],
    classes: int,
    groups: NDArray[np.int64] | None = None,
) -> Verdicts:
    """Score each label against the answer of a kernel ridge regression that has not seen its group.

    The ridge is then fitted again with less weight on the doubtful labels, so that wrong labels do
    not hide each other.
    """
    points, truth = embedded_features(features), torch.from_numpy(labels)
    given = functional.one_hot(truth, classes).bool()
    trust, order = (
        torch.ones(len(truth)),
        np.argsort(groups := labels[:0] if groups is None else groups),
    )
    members = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
    together = [torch.from_numpy(rows) for rows in members if 1 < len(rows) < len(labels)]
    for _ in range(ROUNDS):
        answers = _left_out(points, given.float() - 1 / classes, trust, together)
        best, suggested = answers.masked_fill(given, -torch.inf).max(dim=1)
        trust = torch.sigmoid(TRUST_SLOPE * (TRUST_OFFSET + answers[given] - best))
    scores = _scores(answers, truth)
    # An answer does not depend on the photo's own label, so any other label can be scored too.
    swapped = (truth + 1 + torch.arange(len(truth)) % (classes - 1)) % classes
    doubts = np.bincount(labels, scores.numpy() >= PROBABLY_WRONG)
    is_unknown = (doubts >= LEAST_DOUBTS) & (doubts > MOST_OF_A_CLASS * np.bincount(labels))
    agrees = (answers.argmax(dim=1) == truth)[scores < PROBABLY_WRONG].float().mean()
    allowed = MOST_FALSE_ALARMS if agrees >= LEAST_AGREEMENT else 0.0
    reliable = not is_unknown.any() and _can_judge(scores, _scores(answers, swapped), allowed)
    if not reliable:
        scores -= scores.max() - 0.99 * PROBABLY_WRONG
    return Verdicts(scores.numpy(), suggested.numpy(), reliable)


def _scores(answers: Tensor, labels: Tensor) -> Tensor:
    given = functional.one_hot(labels, classes := answers.shape[1]).bool()
    best = answers.masked_fill(given, -torch.inf).amax(dim=1)
    surely_wrong = RIVAL_SHARE * (1 - 1 / classes) + 1 / classes
    return (RIVAL_SHARE * best - answers[given]) / surely_wrong


def _can_judge(scores: Tensor, if_wrong: Tensor, false_alarms: float) -> bool:
    """Estimate how many of the teacher's doubts are its own mistakes.

    `if_wrong` has the scores that wrong labels get. Right labels hardly ever score as high as the
    surest of those do, so the labels that score that high show how many are wrong in all. And a
    teacher that nearly doubts many labels has doubted about as many by mistake.
    """

    def share(values: Tensor, least: Tensor | float) -> float:
        return float((values >= least).float().mean())

    wrong = share(scores, if_wrong.quantile(1 - SUREST_SHARE)) / SUREST_SHARE
    doubted = share(scores, PROBABLY_WRONG)
    nearly = min(doubted, share(scores, 0) - doubted)
    mistaken = max(nearly, doubted - wrong * share(if_wrong, PROBABLY_WRONG))
    return mistaken <= max(false_alarms, (1 - LEAST_PRECISION) * doubted)


def _left_out(points: Tensor, wanted: Tensor, weights: Tensor, groups: list[Tensor]) -> Tensor:
    """Return each photo's answer from a fit without it, and without the other rows of its group."""
    weighted = points * weights[:, None]
    gram, evidence = points.T @ weighted + PENALTY * torch.eye(points.shape[1]), weighted.T @ wanted
    solved = points @ torch.cholesky_inverse(torch.linalg.cholesky(gram.double())).float()
    leverage, fitted = torch.einsum("ij,ij->i", solved, weighted)[:, None], solved @ evidence
    answers: Tensor = (fitted - leverage * wanted) / (1 - leverage)
    for rows in groups:
        if len(rows) < points.shape[1]:
            hat = solved[rows] @ weighted[rows].T
            answers[rows] = torch.linalg.solve(
                torch.eye(len(rows)) - hat, fitted[rows] - hat @ wanted[rows]
            )
        else:  # For so large a group, it is quicker to fit again.
            own = weighted[rows].T
            answers[rows] = points[rows] @ torch.linalg.solve(
                gram - own @ points[rows], evidence - own @ wanted[rows]
            )
    return answers
