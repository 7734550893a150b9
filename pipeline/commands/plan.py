"""What a run would build, worked out from its settings alone."""

import math
from dataclasses import replace
from typing import Any

from pipeline.console import warn
from pipeline.data.dataset import Shape
from pipeline.data.load import peek_shape
from pipeline.networks.candidate import Candidate
from pipeline.runs.setup import Setup
from pipeline.targets.fitting import NothingFitsError
from profiling.runtimes.registry import runtime_problem


def preview(setup: Setup) -> tuple[dict[str, Any], str]:
    """The object that `pipeline plan --json` prints, and the network in words."""
    settings = setup.settings
    spec = setup.spec(peek_shape(settings.source, settings.image_size))
    setup.require_counts_to_fit(spec.shape)
    try:
        setup.require_to_fit(spec)
    except NothingFitsError as error:
        raise NothingFitsError(
            f"{error} That is an estimate: `pipeline run` measures it, and may differ."
        ) from error
    if settings.max_latency and setup.target.main_file != setup.target.timed_file:
        warn("A run holds every budget on one file, so it may build a smaller network.")
    network = setup.expected(spec)
    leanest = setup.space.smallest(spec.limited_to(spec.budget.changed({"params": 1})))
    cost = spec.cost(network)
    described = {
        "preset": settings.preset,
        "space": settings.space,
        **network.to_json()["plan"],
        **spec.shape.size.json_keys(),
        "min_params": spec.cost(leanest).params,
        **({"params": cost.params, "macs": cost.macs} if setup.genotype else {}),
        "expected": {
            "precision": setup.target.files[setup.target.sized_file].precision,
            **{key: getattr(cost, key) for key in ("params", "macs", "file_bytes", "ram_bytes")},
            "latency_ms": cost.latency_ms or _latency_here(setup, network, spec.shape),
        },
        "baselines": list(settings.baselines),
    }
    return described, network.in_detail()


def _latency_here(setup: Setup, network: Candidate, shape: Shape) -> float | None:
    """Of a pretrained one, with no limit on it. The first time, this machine calibrates itself."""
    runtime = setup.target.runtime
    if not (network.origin and setup.target.is_timed_here) or runtime_problem(runtime):
        return None
    timed = replace(setup, settings=setup.settings.model_copy(update={"max_latency": math.inf}))
    return timed.spec(shape).cost(network).latency_ms
