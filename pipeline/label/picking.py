"""Choosing the photos to show next, and suggesting their classes, from the teacher's features."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from pipeline.audit.label_next import worth_labelling
from pipeline.label.messages import Progress
from pipeline.teacher.head import PENALTY, SHARPNESS, standardised
from profiling.runtimes.runner import Floats

MOST_FITTED, MOST_CONSIDERED = 1500, 800
"""With these limits, a screen takes under a second to choose."""
TYPICAL_FIRST = 20
LEAST_TESTED, LEAST_ACCURACY = 16, 0.6
"""Below this accuracy, correcting the suggestions is slower than labelling without them."""

Rows = NDArray[np.int64]


class Labelled(NamedTuple):
    rows: Rows
    """These are rows of the features, in the order in which they were labelled."""
    labels: Rows

    def first(self, count: int) -> "Labelled":
        return Labelled(self.rows[:count], self.labels[:count])


class Picker:
    """A kernel ridge regression like the teacher's head, but quick enough for every screen."""

    def __init__(self, features: Floats, train: Labelled, test: Labelled) -> None:
        every = np.linspace(0, len(train.rows) - 1, min(MOST_FITTED, len(train.rows))).astype(int)
        self.features, self.points = features, standardised(features)
        self.train, self.test = Labelled(train.rows[every], train.labels[every]), test

    def picks(self, among: Rows, count: int) -> tuple[list[int], list[int] | None]:
        """Return the rows to label, and a class for each if the teacher is good enough.

        Even a teacher that is often wrong picks better by its doubts than by what is typical.
        """
        has_classes = len(np.unique(self.train.labels)) > 1
        logits = self._logits(self.train, among) if has_classes else None
        doubts = logits if len(self.train.rows) >= TYPICAL_FIRST else None
        known, others = self.features[self.train.rows], self.features[among]
        places = worth_labelling(known, others, doubts, count, MOST_CONSIDERED)
        if logits is None or not self.is_trusted:
            return among[places].tolist(), None
        return among[places].tolist(), logits[places].argmax(1).tolist()

    @property
    def is_trusted(self) -> bool:
        progress = self.progress()
        return (progress.accuracy if progress else self.left_out_accuracy()) >= LEAST_ACCURACY

    def progress(self) -> Progress | None:
        """Score on the test photos. The photos that the teacher picked are its hardest ones."""
        if len(self.test.rows) < LEAST_TESTED or len(self.train.rows) < 4:
            return None
        half = len(self.train.rows) // 2
        whole, before = (
            float(np.mean(self._logits(own, self.test.rows).argmax(1) == self.test.labels))
            for own in (self.train, self.train.first(half))
        )
        return Progress(whole, before, len(self.test.rows))

    def left_out_accuracy(self) -> float:
        inverse, wanted = self._inverse(self.train), self._wanted(self.train)
        answers = wanted - inverse @ wanted / inverse.diag()[:, None]
        return float(np.mean(answers.argmax(1).numpy() == self.train.labels))

    def _logits(self, known: Labelled, rows: Rows) -> Floats:
        weights = SHARPNESS * self._inverse(known) @ self._wanted(known)
        kernel = (self.points[rows] @ self.points[known.rows].T).sub_(1).exp_()
        return (kernel @ weights).numpy()

    def _inverse(self, known: Labelled) -> Tensor:
        own = self.points[known.rows]
        kernel = (own @ own.T - 1).exp() + PENALTY * torch.eye(len(own))
        return torch.cholesky_inverse(torch.linalg.cholesky(kernel))

    def _wanted(self, known: Labelled) -> Tensor:
        classes = int(self.train.labels.max()) + 1
        return functional.one_hot(torch.from_numpy(known.labels), classes) - 1 / classes
