"""Many runs into one report: each budget, with each method and each seed."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import cache
from itertools import product
from pathlib import Path

from pipeline.console import say
from pipeline.data.sources import load_dataset, peek_shape
from pipeline.failures import explained
from pipeline.options import checked, resolve
from pipeline.planning import check_counts, run_name
from pipeline.presets import Values
from pipeline.quantities import split_list
from pipeline.report.writing import Report
from pipeline.run_folder import RUN_FILE, Run
from pipeline.settings import STOCK, UNCONSTRAINED
from pipeline.stages.context import resumed, started
from pipeline.stages.profile import profile
from pipeline.stages.report import report_on
from pipeline.stages.sequence import make_models
from profiling.errors import InputError, RunError

BUDGETS = "max_params", "max_macs", "max_size", "max_latency"
AXES = (*BUDGETS, "method", "seed")
MAX_RUNS = 1000


def run_sweep(
    given: Values,
    lists: Mapping[str, str],
    out: Path,
    ray_address: str | None,
    show: Callable[[Report], None],
) -> None:
    """Train every run, then time them all together here. A failed run does not stop the others."""
    out = out.absolute()
    if (out / RUN_FILE).exists():
        raise InputError(f"{out} is a run. Give the sweep a folder of its own.")
    runs = plan_runs(given, lists, out)
    first = resolve(next(iter(runs.values())))
    if ray_address and first.max_latency and not first.target:
        raise InputError(
            "With --ray, --max-latency needs --target: a worker that is training beside others "
            "cannot time a network."
        )
    load_dataset(first.data, first.image_size)
    if ray_address:
        from pipeline.sweep_ray import train_on_ray

        failures = train_on_ray(runs, ray_address, train_one)
    else:
        failures = {folder: train_one(values, folder) for folder, values in runs.items()}
    finished = [folder for folder in runs if not failures[folder]]
    if finished:
        with ExitStack() as stack:
            profile(*(stack.enter_context(resumed(folder)) for folder in finished))
        show(report_on(finished, out / "report", ()))
    if failed := [f"\n  {folder.name}: {reason}" for folder, reason in failures.items() if reason]:
        raise RunError(
            f"{len(failed)} of {len(runs)} runs failed. The same command tries them again."
            + "".join(failed)
        )


def plan_runs(given: Values, lists: Mapping[str, str], out: Path) -> dict[Path, Values]:
    """Each run's folder and settings. Every one is checked before any trains."""
    axes = [
        [checked({key: item}) for item in split_list(text) or [text]] for key, text in lists.items()
    ]
    points = list(product(*axes))
    if len(points) > MAX_RUNS:
        raise InputError(f"That is {len(points):,} runs, and a sweep has at most {MAX_RUNS:,}.")
    runs: dict[Path, Values] = {}
    shape_of = cache(peek_shape)
    for point in points:
        values = given | {key: value for part in point for key, value in part.items()}
        if values.get("method") in UNCONSTRAINED:
            values = {
                key: value for key, value in values.items() if key not in (*BUDGETS, "target")
            }
        settings = resolve(values)
        check_counts(settings, shape_of(settings.data, settings.image_size))
        # A worker's machine must not choose another preset than this one has.
        runs[out / run_name(settings)] = values | {"preset": settings.preset}
    _share_baselines(runs)
    return runs


def _share_baselines(runs: dict[Path, Values]) -> None:
    """Give each stock baseline to one run, and each matched one to one for its budget and seed."""
    taken = set()

    def holds(folder: Path) -> int:
        return len(Run.open(folder).settings.baselines) if (folder / RUN_FILE).exists() else 0

    # Runs that already hold baselines keep them when the lists grow or change order.
    for folder in sorted(runs, key=holds, reverse=True):
        settings = resolve(runs[folder])
        rivals = (
            (settings.budget if settings.budget.limits else folder),
            settings.space,
            settings.seed,
        )
        keys = {name: name if name in STOCK else (name, rivals) for name in settings.baselines}
        runs[folder]["baselines"] = tuple(name for name, key in keys.items() if key not in taken)
        taken |= set(keys.values())


def train_one(given: Values, folder: Path) -> str | None:
    """Take a run as far as its exported files. Gives the reason if it fails."""
    try:
        with explained(), started(given, folder) as context:
            make_models(context)
    except Exception as error:
        reason = str(error) if isinstance(error, InputError | RunError) else repr(error)
        say(f"{folder.name} failed: {reason}")
        return reason
    return None
