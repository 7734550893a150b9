"""Turning a model's logits into answers: a class for the whole image, or the points of objects.

The firmware's decoders follow the same rules.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from profiling.card import CARD_FILE, ModelCard
from profiling.errors import InputError, RunError
from profiling.images import ImageSize
from profiling.runtimes.runner import Floats

PEAK = np.dtype([("label", np.int64), ("probability", float), ("x", float), ("y", float)])
"""A peak's `x` and `y` are fractions of the model's input."""
_AROUND = [(down, across) for down in (-1, 0, 1) for across in (-1, 0, 1)]


@dataclass(frozen=True)
class Answer:
    label: str
    probability: float
    probabilities: dict[str, float]
    unsure: bool
    """This is true if the probability is below the threshold. `label` is still the likeliest."""

    def to_json(self) -> dict[str, Any]:
        return {"class": self.label} | {k: v for k, v in vars(self).items() if k != "label"}

    def lines(self) -> Iterator[str]:
        yield f"{self.label}\t{self.probability:.3f}"


@dataclass(frozen=True)
class Point:
    """`x` and `y` are in the pixels of the upright image, from its top left corner."""

    label: str
    probability: float
    x: float
    y: float


@dataclass(frozen=True)
class Located:
    points: list[Point]
    """The likeliest comes first."""
    counts: dict[str, int]
    """The number of points of every class."""
    unsure = False
    """A peak that the model is unsure of is left out, so the answer as a whole is never unsure."""

    def to_json(self) -> dict[str, Any]:
        points = [
            {"class": each.label, "probability": each.probability, "x": each.x, "y": each.y}
            for each in self.points
        ]
        return {"points": points, "counts": self.counts}

    def lines(self) -> Iterator[str]:
        for each in self.points:
            yield f"{each.label}\t{each.probability:.3f}\t{each.x:.1f}\t{each.y:.1f}"
        yield f"count\t{len(self.points)}"


def answers(
    card: ModelCard, model: Path, logits: Floats, frames: Sequence[ImageSize]
) -> Sequence[Answer | Located]:
    """`frames` has the size of each image as it was given."""
    return _DECODERS[card.task](card.for_file(model), model, logits, frames)


def probabilities_of(logits: Floats) -> NDArray[np.float64]:
    weights = np.exp(logits.astype(np.float64) - logits.max(axis=1, keepdims=True))
    shares: NDArray[np.float64] = weights / weights.sum(axis=1, keepdims=True)
    return shares


def class_answers(card: ModelCard, model: Path, logits: Floats, _: object = ()) -> list[Answer]:
    _require_to_suit(card, model, logits, dimensions=2)
    return [
        Answer(
            label=card.classes[row.argmax()],
            probability=float(row.max()),
            probabilities=dict(zip(card.classes, row.tolist(), strict=True)),
            unsure=bool(row.max() < (card.unsure_below or 0)),
        )
        for row in probabilities_of(logits)
    ]


def stride_of(size: ImageSize, cells: Sequence[int]) -> int:
    """Return the side in pixels of a map's cells. The last ones may overhang the input."""
    return next(1 << power for power in range(16) if size.reduced(1 << power) == tuple(cells))


def least_logit(probability: float) -> float:
    return math.log(probability / (1 - probability))


def peaks_of(maps: Floats, size: ImageSize, threshold: float) -> NDArray[np.void]:
    """Find the peaks in one image's maps of classes x height x width, the likeliest first.

    A peak is a cell that none of its eight neighbours exceeds. Of equal neighbours, only the first
    in reading order can be one. Its place is the mean of those nine cells, by their probabilities.
    """
    logits = maps.transpose(1, 2, 0).astype(float)
    padded = np.pad(logits, ((1, 1), (1, 1), (0, 0)), constant_values=-np.inf)
    rows, columns, labels = np.nonzero(logits >= least_logit(threshold))
    around = np.stack([padded[rows + 1 + y, columns + 1 + x, labels] for y, x in _AROUND], axis=1)
    kept = np.flatnonzero(around.argmax(axis=1) == _AROUND.index((0, 0)))
    kept = kept[np.argsort(-around[kept, 4], kind="stable")]
    weights = (1 + np.tanh(around[kept] / 2)) / 2
    down, across = (weights @ np.array(_AROUND) / weights.sum(axis=1, keepdims=True)).T
    stride, peaks = stride_of(size, maps.shape[1:]), np.zeros(len(kept), PEAK)
    peaks["label"], peaks["probability"] = labels[kept], weights[:, 4]
    peaks["x"] = np.minimum((columns[kept] + 0.5 + across) * stride / size.width, 1)
    peaks["y"] = np.minimum((rows[kept] + 0.5 + down) * stride / size.height, 1)
    return peaks


def checked_peaks(card: ModelCard, model: Path, logits: Floats) -> list[NDArray[np.void]]:
    _require_to_suit(card, model, logits, dimensions=4)
    return [peaks_of(maps, card.image_size, card.unsure_below or 0.5) for maps in logits]


def _located(
    card: ModelCard, model: Path, logits: Floats, frames: Sequence[ImageSize]
) -> list[Located]:
    found = []
    for peaks, (height, width) in zip(checked_peaks(card, model, logits), frames, strict=True):
        left, top, right, bottom = (
            card.crop.box(width, height) if card.crop else (0, 0, width, height)
        )
        points = [
            Point(card.classes[label], chance, left + x * (right - left), top + y * (bottom - top))
            for label, chance, x, y in peaks.tolist()
        ]
        counts = np.bincount(peaks["label"], minlength=len(card.classes)).tolist()
        found.append(Located(points, dict(zip(card.classes, counts, strict=True))))
    return found


def _require_to_suit(card: ModelCard, model: Path, logits: Floats, dimensions: int) -> None:
    own_card = f"Put the model's own {CARD_FILE} beside it."
    if logits.ndim != dimensions:
        raise InputError(f"{model} does not {card.task}, as {CARD_FILE} says it does. {own_card}")
    if logits.shape[1] != len(card.classes):
        raise InputError(
            f"{model} has {logits.shape[1]} classes and {CARD_FILE} names {len(card.classes)}. "
            f"{own_card}"
        )
    if not np.isfinite(logits).all():
        raise RunError(f"{model} overflows, so its logits are not finite. Use the fp32 model.")


_DECODERS: dict[str, Callable[..., Sequence[Answer | Located]]] = {
    "classify": class_answers,
    "locate": _located,
}
