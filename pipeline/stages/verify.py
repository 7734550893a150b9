"""Holding estimated costs to real ones, before any time goes into training.

Neither a file's size nor its latency depends on what the weights have learned. So the untrained
network is exported and measured, and the plan is tightened until it truly fits.
"""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from exporters.onnx_file import export_model
from exporters.precisions import write_fp16, write_int8
from pipeline.console import say
from pipeline.data.dataset import Dataset
from pipeline.planning import planner_for
from pipeline.search.planner import FULL, NothingFitsError
from pipeline.settings import Settings
from pipeline.space.cost import Budget, Cost, amount
from pipeline.space.genotype import Genotype
from pipeline.stages.models import (
    Candidate,
    Description,
    describe_cells,
    sample_images,
    untrained_model,
)
from profiling.benchmark import measure
from profiling.card import ModelCard
from profiling.errors import RunError

ATTEMPTS = 6
SECONDS_TO_TIME = 1.0
HEADROOM = {"file_bytes": 0.995, "latency_ms": 0.92}
"""The share of a limit to use at most. The same file's median moves a little between timings."""
WELL_USED = {"file_bytes": 0.9, "latency_ms": 0.78}


def card_of(dataset: Dataset) -> ModelCard:
    return ModelCard(dataset.classes, dataset.shape.image_size, dataset.shape.channels)


def measurable(settings: Settings) -> dict[str, float]:
    """The limits that can be checked here on a real file. Another device's latency cannot."""
    limits = {
        "file_bytes": settings.max_size,
        "latency_ms": not settings.target and settings.max_latency,
    }
    return {quantity: limit for quantity, limit in limits.items() if limit}


def require_smallest_to_fit(settings: Settings, dataset: Dataset, given: Genotype | None) -> None:
    """Refuse a budget that the smallest network is over, by measurement where that can be."""
    planner = planner_for(settings, dataset.shape)
    genotype = given or planner.cheapest
    smallest = describe_cells(genotype, planner.smallest_plan)
    planner.refuse_over(_measured(smallest, planner.floor(genotype), settings, dataset))


def verified(
    propose: Callable[[Budget], Candidate | None],
    budget: Budget,
    settings: Settings,
    dataset: Dataset,
) -> Candidate:
    """The fullest proposal that fits `budget` when measured. Its cost holds the measurements."""
    aims = {
        quantity: limit * HEADROOM[quantity] for quantity, limit in measurable(settings).items()
    }
    strict = budget.changed(aims)
    tried: list[Candidate] = []
    for _ in range(ATTEMPTS):
        proposal = propose(budget.changed(aims))
        if proposal is None or any(proposal[0] == earlier for earlier, _ in tried):
            break
        description, estimate = proposal
        real = _measured(description, estimate, settings, dataset)
        tried.append((description, real))
        filled = any(
            getattr(real, quantity) >= WELL_USED.get(quantity, FULL) * limit
            for quantity, limit in budget.limits.items()
        )
        if not aims or (strict.usage(real) <= 1 and filled):
            break
        for quantity in aims:
            error = getattr(estimate, quantity) / getattr(real, quantity)
            aims[quantity] = 0.99 * strict.limits[quantity] * error
    for bound in (strict, budget):
        if fitting := [candidate for candidate in tried if bound.usage(candidate[1]) <= 1]:
            return max(fitting, key=lambda candidate: budget.usage(candidate[1]))
    least = [amount(q, min(getattr(cost, q) for _, cost in tried)) for q in aims if tried]
    measured = f" The least that was measured is {' and '.join(least)}." if least else ""
    raise NothingFitsError(f"No network meets the budget of {budget}.{measured} Raise the budget.")


def _measured(
    description: Description, estimate: Cost, settings: Settings, dataset: Dataset
) -> Cost:
    quantities = measurable(settings)
    if not quantities:
        return estimate
    found: dict[str, Any] = {}
    images = sample_images(dataset)
    with tempfile.TemporaryDirectory() as folder:
        full = smallest = Path(folder, "fp32.onnx")
        export_model(untrained_model(description, dataset), card_of(dataset), full, images)
        if "file_bytes" in quantities:
            if settings.smallest_precision != "fp32":
                smallest = Path(folder, "smallest.onnx")
            if settings.smallest_precision == "fp16":
                write_fp16(full, smallest)
            elif settings.smallest_precision == "int8":
                write_int8(
                    full, smallest, images, images[:1], dataset.train.labels[:1], remedies=False
                )
            found["file_bytes"] = smallest.stat().st_size
        if "latency_ms" in quantities:
            timing = measure([full], ["onnxruntime-cpu"], SECONDS_TO_TIME, settings.profile.threads)
            if timing["failures"]:
                raise RunError(f"The network could not be timed: {timing['failures'][0]['reason']}")
            found["latency_ms"] = timing["rows"][0]["latency_p50_ms"]
    say(f"Measured a candidate: {', '.join(amount(*item) for item in found.items())}.")
    return replace(estimate, **found)
