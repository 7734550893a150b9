"""A sweep makes one run for each budget, method and seed, and one report on all of them."""

import gc
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import cache, partial
from itertools import product
from pathlib import Path

from pipeline.commands.failures import explained
from pipeline.commands.run import run_stages
from pipeline.config.amounts import split_list
from pipeline.config.options import checked, values_of
from pipeline.config.schema import BUDGETS, UNCONSTRAINED, Values
from pipeline.console import info
from pipeline.data.load import load_dataset, peek_shape
from pipeline.planning.catalogue import is_scaled
from pipeline.report.writing import Report
from pipeline.runs.resolving import first_facts, first_spec
from pipeline.runs.survey import Survey
from pipeline.stages.profile import profile
from pipeline.stages.report import report_on
from pipeline.store.folder import RUN_FILE, Run, is_run
from pipeline.store.naming import run_name
from profiling.errors import InputError, RunError

AXES = (*BUDGETS, "method", "seed")
_LIMITS = (*BUDGETS, "target")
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
        train = partial(train_one, sibling=next(filter(is_run, sorted(out.glob("*"))), None))
        if not any(map(is_run, runs)):  # Data that cannot be read would fail every run alike.
            first = first_spec(next(iter(runs.values())))
            load_dataset(first.source, first.image_size)
        if cluster:
            failures = cluster.train(runs, train)
            for folder in (folder for folder in runs if not failures[folder]):
                # An untrained baseline links into its worker's own cache, so it is linked again.
                run_stages({}, folder, "export")
        else:
            failures = {folder: train(values, folder) for folder, values in runs.items()}

    finished = [folder for folder in runs if not failures[folder]]
    if finished:
        profile(list(map(Run.open, finished)), are_locked=False)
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
    """Work out each run's folder and options. Every run is checked before any of them trains."""
    axes = [
        [checked({key: item}) for item in split_list(text) or [text]] for key, text in lists.items()
    ]
    points = list(product(*axes))
    if len(points) > MAX_RUNS:
        raise InputError(f"That is {len(points):,} runs, and a sweep has at most {MAX_RUNS:,}.")
    runs: dict[Path, Values] = {}
    shape_of = cache(peek_shape)
    stored = next(out.glob(f"*/{RUN_FILE}"), None)
    sibling = stored and Run.open(stored.parent)
    stored_preset = {"preset": sibling.record.settings.preset} if sibling else {}
    if sibling:  # The runs of a sweep share their splits, and so their crop.
        survey = Survey.of(sibling, {key: given[key] for key in given.keys() & {"crop"}})
        survey.require_same_crop(sibling, "Give this sweep another --out.")
        given = given | ({"crop": tuple(crop)} if (crop := survey.spec.crop) else {})
    for point in points:
        values = given | {key: value for part in point for key, value in part.items()}
        if values.get("method") in UNCONSTRAINED:
            values = {key: value for key, value in values.items() if key not in _LIMITS}
        if values.get("from_run"):
            values.setdefault("baselines", ())
        spec = first_spec(stored_preset | values)
        # The preset is fixed here, because a worker's machine might have another default.
        folder, values = out / run_name(spec), values | {"preset": spec.preset}
        if sibling and not is_run(folder):
            # A run that joins a stored sweep takes the defaults that the sweep was made with.
            values = _kept_defaults(sibling, values) | values
        runs[folder] = values
    _share_input_size(runs)
    for folder, values in runs.items():
        spec = (survey := _survey_of(folder, values)).spec
        survey.setup.require_counts_to_fit(shape_of(spec.source, spec.image_size))
    _share_baselines(runs)
    return runs


def _kept_defaults(sibling: Run, values: Values) -> Values:
    """The sibling's defaults that differ from today's, as options for a run with these values.

    Giving `steps` or `epochs` replaces a training's whole length, so they are kept together.
    """
    survey = Survey.of(sibling, dict.fromkeys(_LIMITS) | values)
    kept = set(survey.facts.kept_defaults)
    for length in ({f"{x}.steps", f"{x}.epochs", f"{x}.min_steps"} for x in ("search", "train")):
        kept |= length if kept & length else set()
    return {key: value for key, value in values_of(survey.spec).items() if key in kept}


def _survey_of(folder: Path, values: Values) -> Survey:
    if is_run(folder):
        return Survey.of(Run.open(folder), values)
    return Survey(values, first_facts(values, values))


def _share_input_size(runs: dict[Path, Values]) -> None:
    """Make all the runs read the data at one size, because the splits depend on the pixels.

    That is the size of the runs that exist, or else the smallest size that any run wants.
    """
    surveys = {folder: _survey_of(folder, values) for folder, values in runs.items()}
    sizes = [Run.open(folder).record.settings.image_size for folder in runs if is_run(folder)]
    for survey in () if sizes else {own.spec.budget: own for own in surveys.values()}.values():
        survey.find_image_size()
        sizes.append(survey.spec.image_size)
    if size := min(filter(None, sizes), key=lambda size: size.pixels, default=None):
        for values in runs.values():
            if not values.get("image_size"):  # Each search may still choose its own input size.
                values.setdefault("search.input_sizes", True)
            values["image_size"] = size.to_json()


def _share_baselines(runs: dict[Path, Values]) -> None:
    """Share out the baselines. A stock baseline is built by only one run of the sweep, and a
    matched baseline by only one run for each budget and seed.
    """
    taken = set()

    def holds(folder: Path) -> int:
        return len(Run.open(folder).record.settings.baselines) if is_run(folder) else 0

    # Runs that already hold baselines keep them when the lists grow or change order.
    for folder in sorted(runs, key=holds, reverse=True):
        spec = _survey_of(folder, runs[folder]).spec
        rivals = spec.budget if spec.budget.limits else folder, spec.space, spec.seed
        keys = {name: (name, rivals) if is_scaled(name) else name for name in spec.baselines}
        runs[folder]["baselines"] = tuple(name for name, key in keys.items() if key not in taken)
        taken |= set(keys.values())


def train_one(given: Values, folder: Path, sibling: Path | None) -> str | None:
    """Take a run as far as its exported files, and return the reason if it fails. A new run has the
    same splits as its `sibling`.
    """
    gc.collect()  # The last run's trainers hold its data's files open, in a cycle of references.
    try:
        with explained():
            like = Run.open(sibling) if sibling else None
            run_stages(given, folder, "search", "retrain", "export", like=like)
    except Exception as error:
        reason = str(error) if isinstance(error, InputError | RunError) else repr(error)
        info(f"{folder.name} failed: {reason}")
        return reason
    return None
