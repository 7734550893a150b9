"""What a run would build, worked out from its spec alone."""

import math
from typing import Any

from pipeline.config.facts import Facts
from pipeline.config.resolve import resolve
from pipeline.config.schema import Values
from pipeline.console import warn
from pipeline.data.dataset import Shape
from pipeline.data.load import peek_shape
from pipeline.networks.candidate import Candidate
from pipeline.planning.setup import Setup
from pipeline.runs.resolving import first_facts
from pipeline.targets.fitting import NothingFitsError
from profiling.runtimes.registry import runtime_problem


def planned_facts(options: Values) -> Facts:
    """Find the facts that need no measurement. This does not import torch, so it is quick."""
    setup = Setup.of(spec := resolve(options, facts := first_facts(options, options)))
    if spec.max_latency:
        setup.target.require_to_work()
    is_fixed = options.get("image_size") or spec.from_run
    return facts if is_fixed else facts.updated(image_size=setup.input_size(spec.source))


def preview(options: Values, facts: Facts) -> tuple[dict[str, Any], str]:
    """Return the object that `pipeline plan --json` prints, and a description of the network."""
    setup = Setup.of(spec := resolve(options, facts))
    design = setup.design(peek_shape(spec.source, spec.image_size))
    setup.require_counts_to_fit(design.shape)
    try:
        setup.require_to_fit(design)
    except NothingFitsError as error:
        raise NothingFitsError(
            f"{error} That is an estimate. `pipeline run` measures it, and may find otherwise."
        ) from error
    if spec.max_latency and setup.target.main_file != setup.target.timed_file:
        warn("A run makes one file meet all of the limits, so it may build a smaller network.")
    network = setup.expected(design)
    leanest = setup.space.smallest(design.limited_to(design.budget.changed({"params": 1})))
    cost = design.cost(network)
    described = {
        "preset": spec.preset,
        "space": spec.space,
        **network.to_json()["plan"],
        **design.shape.size.json_keys(),
        "min_params": design.cost(leanest).params,
        **({"params": cost.params, "macs": cost.macs} if setup.genotype else {}),
        "expected": {
            "precision": setup.target.files[setup.target.sized_file].precision,
            **{key: getattr(cost, key) for key in ("params", "macs", "file_bytes", "ram_bytes")},
            "latency_ms": cost.latency_ms or _latency_here(setup, network, design.shape),
        },
        "baselines": list(spec.baselines),
    }
    return described, network.in_detail()


def _latency_here(setup: Setup, network: Candidate, shape: Shape) -> float | None:
    """Predict the latency of a pretrained network when the budget does not limit it. The first
    prediction on a machine calibrates that machine.
    """
    runtime = setup.target.runtime
    if not (network.origin and setup.target.is_timed_here) or runtime_problem(runtime):
        return None
    return setup.changed(max_latency=math.inf).design(shape).cost(network).latency_ms
