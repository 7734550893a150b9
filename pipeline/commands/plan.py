"""What a run would build, worked out from its settings alone."""

from typing import Any

from pipeline.console import warn
from pipeline.data.load import peek_shape
from pipeline.runs.setup import Setup
from pipeline.targets.fitting import NothingFitsError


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
        "baselines": list(settings.baselines),
    }
    return described, network.in_detail()
