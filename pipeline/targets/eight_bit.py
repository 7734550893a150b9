"""Make an 8-bit file from an fp32 ONNX file, with remedies if accuracy falls by over a point."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from exporters.operations import read_network
from exporters.quantisation.quantised import Quantised
from pipeline.targets.target import Export
from pipeline.tasks import task_of
from profiling.files import write_bytes
from profiling.runtimes.registry import RUNTIMES, logits_of, predict

MAX_POINTS_LOST = 1.0
MAX_LOGIT_ERROR = 0.1
"""This limits the mean error of the logits, as a share of their standard deviation.

A larger error changes several answers in a hundred, which a small validation set may not reveal.
"""
NO_REMEDY = "none"
CLIPPING = "equalised channels and tighter ranges"
TUNING = "quantisation-aware fine-tuning"
RANGE_IMAGES = 256
_UNTRAINED_IMAGES = 8
_VALIDATION_IMAGES = 2000
_SENSITIVITY_IMAGES = 64
_EQUALISING_IMAGES = 32
_LAYER_GROUPS = 16


class _Attempt(NamedTuple):
    """Attempts compare as tuples, and the least is the best.

    The logits' error ranks ahead of accuracy, because on a few hundred images a point of accuracy
    is mostly chance.
    """

    loses_too_much: bool
    logit_error: float
    points_lost: float
    remedy: str
    content: bytes


@dataclass(frozen=True)
class EightBitFormat:
    encode: Callable[[Quantised], bytes]
    weight_limit: int
    """No quantised weight is larger than this in magnitude."""
    runtime: str
    """This runtime scores the file."""
    integer_only: bool = True
    from_black: bool = False
    """If this is true, the input's zero point is black, as programs that feed the file expect."""

    def write(self, export: Export, path: Path, max_bytes: float = math.inf) -> dict[str, Any]:
        """Write the file, and return notes on the remedy that was used.

        Unless the format is integer-only, layers may stay in float while the file fits `max_bytes`.
        """
        # These modules import torch, which the `plan` command must not load.
        from exporters.quantisation import quantiser
        from exporters.quantisation.equalisation import equalised
        from pipeline.training.quantisation_aware import fine_tuned

        network, train, val = read_network(export.source), export.dataset.train, export.dataset.val
        network = network.for_integer_runtimes() if self.integer_only else network
        network = network.from_black() if self.from_black else network
        layers = [each.output for each in network.operations if each.kind in ("conv", "linear")]
        rows = _sample(len(train), RANGE_IMAGES if export.trained else _UNTRAINED_IMAGES)
        samples = train.images[rows]
        ranges = quantiser.activation_ranges(network, samples)

        def quantised(chosen: set[str]) -> Quantised:
            if self.integer_only:
                return quantiser.quantise_all(network, ranges, self.weight_limit)
            return quantiser.quantise_layers(network, ranges, self.weight_limit, chosen)

        plain = quantised(set(layers))
        if not export.trained:
            write_bytes(path, self.encode(plain))
            return {}
        rows = _sample(len(val), _VALIDATION_IMAGES)
        images, labels = val.images[rows], val.labels[rows]
        expected, task = predict(export.source, images), task_of(export.dataset.shape)

        def attempt(trial: Quantised, remedy: str, count: int | None = None) -> _Attempt:
            content, wanted, right = self.encode(trial), expected[:count], labels[:count]
            logits = logits_of(RUNTIMES[self.runtime].load(content, None), images[:count])
            lost = 100 * (task.score(wanted, right) - task.score(logits, right))
            error = float(np.abs(logits - wanted).mean())
            is_off = lost > MAX_POINTS_LOST or error > MAX_LOGIT_ERROR * wanted.std()
            return _Attempt(bool(is_off), error, lost, remedy, content)

        def sensitivity(group: set[str]) -> float:
            return attempt(quantised(group), "", _SENSITIVITY_IMAGES).logit_error

        def remedies() -> Iterator[_Attempt]:
            nonlocal network, ranges
            usual, network = (network, ranges), equalised(network, samples[:_EQUALISING_IMAGES])
            ranges = quantiser.activation_ranges(network, samples, group=1)
            yield (tighter := attempt(quantised(set(layers)), CLIPPING))
            if tighter.logit_error > first.logit_error:
                network, ranges = usual
            tuned = fine_tuned(quantised(set(layers)), self.weight_limit, train.images)
            yield attempt(tuned, TUNING)
            if self.integer_only or not max_bytes:
                return
            runs = np.array_split(layers, min(len(layers), _LAYER_GROUPS))
            groups = sorted((set(run.tolist()) for run in runs), key=sensitivity, reverse=True)
            for count in (count for count in (1, 2, 4, 8) if count <= len(groups) // 2):
                rest = set().union(*groups[count:])
                remedy = f"{len(layers) - len(rest)} of {len(layers)} layers kept in float"
                if len((tried := attempt(quantised(rest), remedy)).content) <= max_bytes:
                    yield tried

        best, others = (first := attempt(plain, NO_REMEDY)), remedies()
        while best.loses_too_much and (other := next(others, None)):
            best = min(best, other)
        write_bytes(path, best.content)
        return {"remedy": best.remedy, "points_lost": best.points_lost}


def _sample(available: int, wanted: int) -> NDArray[np.int64]:
    """Pick rows at random, because a set may be sorted by class or cycle through its classes."""
    generator = np.random.default_rng(0)
    return np.sort(generator.choice(available, min(wanted, available), replace=False))
