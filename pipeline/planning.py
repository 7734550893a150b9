"""What a run would build, worked out from its settings alone."""

import re
import zlib
from dataclasses import asdict, replace
from datetime import timedelta
from pathlib import Path
from typing import Any

from pipeline.data.dataset import Shape
from pipeline.data.sources import peek_shape
from pipeline.latency import latency_model
from pipeline.quantities import short_count
from pipeline.search.planner import NothingFitsError, Planner
from pipeline.settings import Settings
from pipeline.space.cost import Prices
from pipeline.space.genotype import Genotype, load_genotype, typical
from pipeline.space.spaces import SPACES


def planner_for(settings: Settings, shape: Shape) -> Planner:
    prices = Prices(settings.smallest_precision, latency_model(settings))
    space, fixed = SPACES[settings.space], (settings.cells, settings.channels)
    return Planner(space, shape, settings.budget, settings.plan, prices, *fixed)


def given_genotype(settings: Settings) -> Genotype | None:
    return load_genotype(settings.genotype) if settings.genotype else None


def check_counts(settings: Settings, shape: Shape) -> None:
    """Refuse limits on parameters and MACs that nothing meets. This needs no data and no timing."""
    counted = replace(settings.budget, file_bytes=None, latency_ms=None)
    space, fixed = SPACES[settings.space], (settings.cells, settings.channels)
    planner = Planner(space, shape, counted, settings.plan, Prices(), *fixed)
    planner.refuse_over(planner.floor(given_genotype(settings)))


def describe_plan(settings: Settings) -> dict[str, Any]:
    """The object that `pipeline plan --json` prints."""
    shape = peek_shape(settings.data, settings.image_size)
    planner = planner_for(settings, shape)
    genotype = given_genotype(settings)
    try:
        plan = planner.plan_for(genotype) if genotype else planner.first_plan()
    except NothingFitsError as error:
        check_counts(settings, shape)
        raise NothingFitsError(
            f"{error} That is an estimate: `pipeline run` measures it, and may find more room."
        ) from error
    fewest = replace(planner, budget=replace(planner.budget, params=1)).floor().params
    cost = planner.cost(genotype or typical(planner.space), plan)
    return {
        "preset": settings.preset,
        "space": settings.space,
        **asdict(plan),
        "min_params": fewest,
        **({"params": cost.params, "macs": cost.macs} if genotype else {}),
        "baselines": list(settings.baselines),
    }


def run_name(settings: Settings) -> str:
    """Different budgets, methods and seeds get different names."""
    parts = [
        _genotype_name(settings.genotype) if settings.genotype else settings.method,
        settings.max_params and short_count(settings.max_params),
        settings.max_macs and f"{short_count(settings.max_macs)}MACs",
        settings.max_size and f"{short_count(settings.max_size)}B",
        settings.max_latency and f"{settings.max_latency:g}ms",
        f"seed{settings.seed}",
    ]
    return re.sub(r"[^\w.-]", "_", "-".join(part for part in parts if part))


def _genotype_name(given: str) -> str:
    """Files in different folders often share a name."""
    path = Path(given)
    return f"{path.stem}-{zlib.crc32(given.encode()):08x}" if path.is_absolute() else given


def default_folder(settings: Settings) -> Path:
    data = re.sub(r"[^\w-]", "_", Path(settings.data).stem)
    return Path("runs", f"{data}-{settings.preset}-{settings.space}-{run_name(settings)}")


def plan_as_text(described: dict[str, Any]) -> str:
    head = described["head_channels"]
    lines = [
        f"Preset {described['preset']}, space {described['space']}.",
        f"Network: {described['cells']} cells x {described['channels']} channels, stem stride "
        f"{described['stem_stride']}{f', a head of {head} channels' if head else ''}.",
        f"It has {described['params']:,} parameters and {described['macs']:,} MACs."
        if "params" in described
        else "Depth and width may change after the search, to fill the budget.",
        f"No network has fewer than {described['min_params']:,} parameters.",
        f"Baselines: {', '.join(described['baselines']) or 'none'}.",
    ]
    for task, cost in described.get("estimate", {}).items():
        lines.append(
            f"{task}: {timedelta(seconds=round(cost['seconds']))} and "
            f"{cost['memory_bytes'] / 1e9:.2f} GB "
            f"({cost['steps']:,} steps of {cost['batch_size']} images)."
        )
    return "\n".join(lines)
