"""Many runs into one report: each budget, with each method and each seed."""

import gc
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path

from pipeline.commands.failures import explained
from pipeline.commands.run import make_models
from pipeline.config.amounts import split_list
from pipeline.config.given import checked, combine, values_of
from pipeline.config.kinds import ANY_SOURCE
from pipeline.config.schema import BUDGETS, UNCONSTRAINED, Settings, Values
from pipeline.console import info
from pipeline.data.load import load_dataset, peek_shape
from pipeline.report.writing import Report
from pipeline.runs.catalogue import is_scaled
from pipeline.runs.measuring import sized
from pipeline.runs.opening import resumed, started
from pipeline.runs.resolving import LENGTHS, RATES, RECIPE_SETTINGS, resolve
from pipeline.runs.setup import Setup
from pipeline.stages.export import export
from pipeline.stages.profile import profile_together
from pipeline.stages.report import report_on
from pipeline.store.folder import RUN_FILE, SOURCE_FOLDER, Run, is_run
from pipeline.store.naming import run_name
from profiling.errors import InputError, RunError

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
    if is_run(out):
        raise InputError(f"{out} is a run. Give the sweep a folder of its own.")
    with ExitStack() as stack:
        cluster = None
        if ray_address:
            from pipeline.commands.ray_cluster import connected

            _require_a_target(given, lists)
            cluster = stack.enter_context(connected(ray_address, given.get("device", "auto")))
            if not any(out.glob(f"*/{RUN_FILE}")):
                given = {"preset": "standard" if cluster.uses_gpus else "quick"} | given
        runs = plan_runs(given, lists, out)
        first = resolve(next(iter(runs.values())))
        load_dataset(first.source, first.image_size)
        if cluster:
            failures = cluster.train(runs, train_one)
            for folder in (folder for folder in runs if not failures[folder]):
                with resumed(folder) as context:
                    export(context)  # An untrained baseline links into its worker's own cache.
        else:
            failures = {folder: train_one(values, folder) for folder, values in runs.items()}

    finished = [folder for folder in runs if not failures[folder]]
    if finished:
        profile_together(finished)
        show(report_on(finished, out / "report", ()))
    if failed := [f"\n  {folder.name}: {reason}" for folder, reason in failures.items() if reason]:
        raise RunError(
            f"{len(failed)} of {len(runs)} runs failed. The same command tries them again."
            + "".join(failed)
        )


def _require_a_target(given: Values, lists: Mapping[str, str]) -> None:
    if (given.get("max_latency") or "max_latency" in lists) and not given.get("target"):
        raise InputError(
            "With --ray, --max-latency needs --target: a worker that is training beside others "
            "cannot time a network."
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
    stored = next(out.glob(f"*/{RUN_FILE}"), None)
    stored_preset = {"preset": Run.open(stored.parent).settings.preset} if stored else {}
    for point in points:
        values = given | {key: value for part in point for key, value in part.items()}
        if values.get("method") in UNCONSTRAINED:
            values = {
                key: value for key, value in values.items() if key not in (*BUDGETS, "target")
            }
        if values.get("from_run"):
            values.setdefault("baselines", ())
        settings = resolve(stored_preset | values)
        # A worker's machine must not choose another preset than this one has.
        runs[out / run_name(settings)] = values | {"preset": settings.preset}
    _share_recipe(runs)
    _share_input_size(runs)
    for folder, values in runs.items():
        settings = _settings_of(folder, values)
        kept = folder / SOURCE_FOLDER
        setup = replace(Setup.of(settings), source_folder=kept)
        setup.require_counts_to_fit(shape_of(settings.source, settings.image_size))
    _share_baselines(runs)
    return runs


def _settings_of(folder: Path, values: Values) -> Settings:
    """A run that exists keeps what it had, where the presets have since changed."""
    if not is_run(folder):
        return resolve(values)
    run = Run.open(folder)
    return resolve(values, run.settings, run.given)


def _share_recipe(runs: dict[Path, Values]) -> None:
    """A run that joins a stored sweep does as that did, where the presets have since changed."""
    stored = [folder for folder in runs if is_run(folder)]
    if not stored or (first := _settings_of(stored[0], runs[stored[0]])).preset == "paper":
        return
    shared = {
        k: v
        for k, v in values_of(first).items()
        if k.startswith((*RECIPE_SETTINGS, "data_rules", "teacher"))
    }
    shared = {key: value for key, value in shared.items() if key not in RATES}
    if (
        all(_settings_of(f, runs[f]).space == "darts" for f in stored)
        and first.preset == "standard"
    ):
        shared["space"] = "darts"
    by_space = {own.space: values_of(own) for own in (_settings_of(f, runs[f]) for f in stored)}
    for folder in runs.keys() - stored:
        # The spaces have rates and lengths of their own.
        alike = by_space.get(resolve(shared | runs[folder]).space, {})
        kept = {key: alike[key] for key in (*RATES, *LENGTHS) if key in alike}
        runs[folder] = combine(shared | kept, runs[folder]) | _sources(first, runs[folder])


def _sources(first: Settings, given: Values) -> Values:
    is_alone = given.get("pretrained") == ANY_SOURCE and first.pretrained
    return (
        {"pretrained": first.pretrained, "other_sources": first.other_sources} if is_alone else {}
    )


def _share_input_size(runs: dict[Path, Values]) -> None:
    """Splits are drawn from pixels. So all read the data at the size of those that exist, or
    else the smallest that any wants.
    """
    settings = {folder: _settings_of(folder, values) for folder, values in runs.items()}
    stored = [own.image_size for folder, own in settings.items() if is_run(folder)]
    budgets = {own.budget: own for own in settings.values()}.values()
    sizes = stored or [sized(Setup.of(own)).settings.image_size for own in budgets]
    if size := min(filter(None, sizes), key=lambda size: size.pixels, default=None):
        for values in runs.values():
            if not values.get("image_size"):  # Each search may still choose its own model's.
                values.setdefault("search.input_sizes", True)
            values["image_size"] = size.to_json()


def _share_baselines(runs: dict[Path, Values]) -> None:
    """Give each stock baseline to one run, and each matched one to one for its budget and seed."""
    taken = set()

    def holds(folder: Path) -> int:
        return len(Run.open(folder).settings.baselines) if is_run(folder) else 0

    # Runs that already hold baselines keep them when the lists grow or change order.
    for folder in sorted(runs, key=holds, reverse=True):
        settings = _settings_of(folder, runs[folder])
        rivals = (
            (settings.budget if settings.budget.limits else folder),
            settings.space,
            settings.seed,
        )
        keys = {name: (name, rivals) if is_scaled(name) else name for name in settings.baselines}
        runs[folder]["baselines"] = tuple(name for name, key in keys.items() if key not in taken)
        taken |= set(keys.values())


def train_one(given: Values, folder: Path) -> str | None:
    """Take a run as far as its exported files. Gives the reason if it fails."""
    gc.collect()  # The last run's trainers hold its data's files open, in a cycle of references.
    try:
        with explained(), started(given, folder) as context:
            make_models(context)
    except Exception as error:
        reason = str(error) if isinstance(error, InputError | RunError) else repr(error)
        info(f"{folder.name} failed: {reason}")
        return reason
    return None
