"""The export stage: each model as each of the target's files, each scored, and the bundle."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from exporters.bundle import write_bundle
from pipeline.budget import Cost, amount
from pipeline.config.schema import SEARCHED
from pipeline.console import info
from pipeline.data.dataset import Dataset
from pipeline.networks.model import Model
from pipeline.runs.catalogue import is_scaled
from pipeline.runs.context import Context
from pipeline.runs.measuring import card_of, untrained_model, write_source
from pipeline.stages.checks import checked
from pipeline.stages.teacher import training_set
from pipeline.stages.trainers import load_weights
from pipeline.stages.untrained import link_untrained
from pipeline.store import inputs
from pipeline.store.folder import METRICS_FILE, WEIGHTS_FILE, Run, read_json
from pipeline.store.jobs import Job
from pipeline.targets.target import Export, file_cost
from profiling.errors import RunError
from profiling.files import sha256, write_json

_ONLY_A_TEST = "**This model is not for use: `--preset smoke` only tests the install.**\n\n"


def export(context: Context) -> None:
    with context.run.stage("export"):
        ship(context)
        for name in context.run.models[1:]:
            _export_one(context.of(name), name)


def ship(context: Context) -> None:
    """Export the searched model, and bring the bundle up to date."""
    run, folder = context.run, context.run.model_folder(SEARCHED)
    _export_one(context := context.of(SEARCHED), SEARCHED)
    files = {file.name: folder / file.name for file in context.target.files.values()}
    shipped = context.target.files[run.shipped()].name
    threshold = checked(context, folder / shipped).unsure_below
    card = replace(card_of(context.dataset), model=shipped, unsure_below=threshold)
    measured = run.files(SEARCHED)[run.shipped()]
    card, extras = context.target.finish(card, folder / shipped, measured)
    if context.settings.preset == "smoke":
        extras = replace(extras, readme=_ONLY_A_TEST + extras.readme)
    before = _hashes(bundle := run.folder / "bundle")
    written = write_bundle(bundle, card, files, context.settings.max_size, extras)
    changed = [path.name for path in written if before.get(path) != sha256(path)]
    if not before:
        info(f"The bundle is ready: {bundle}")
    elif changed:
        info(f"Written again in {bundle}: {', '.join(changed)}.")


def _hashes(folder: Path) -> dict[Path, str]:
    return {path: sha256(path) for path in folder.rglob("*") if path.is_file()}


def _export_one(context: Context, name: str) -> None:
    run, folder, files = context.run, context.run.model_folder(name), context.target.files
    metrics = read_json(folder / METRICS_FILE)
    trained = metrics["training"] is not None
    keys = tuple(files)[: None if trained or run.settings.profile.untrained_precisions else 1]
    weights = trained and sha256(run.intact(folder / WEIGHTS_FILE))
    needs = inputs.Exporting(run.settings.runtime, keys, weights, run.settings.board)
    paths = {key: folder / files[key].name for key in keys}

    def write(into: Path, dataset: Dataset) -> dict[str, Any]:
        source = write_source(_load(run, name, dataset, trained), dataset, into)
        export = Export(source, dataset, trained, is_scaled(name))
        return {key: _write(context, name, key, export) for key in keys}

    def work() -> None:
        info(f"Exporting {name}.")
        if trained:
            metrics["files"] = write(folder, training_set(context))
        else:
            metrics["files"] = link_untrained(run, name, paths, write)
        write_json(folder / METRICS_FILE, metrics)

    outputs = [*paths.values(), folder / METRICS_FILE]
    Job(run, f"export/{name}", needs, outputs).ensure(work)


def _write(context: Context, name: str, key: str, export: Export) -> dict[str, Any]:
    target = context.target
    path = export.source.with_name(target.files[key].name)
    entry = dict(target.files[key].write(export, path))
    entry |= {"sha256": sha256(path), "file_bytes": path.stat().st_size, "accuracy": None}
    entry["ram_bytes"] = entry["peak_activation_bytes"] = target.activation_bytes(path)
    if key == target.sized_file and target.can_measure_ram:
        entry["ram_bytes"] = target.ram_bytes(path)
    elif key == target.sized_file:
        entry |= {
            "ram_bytes": context.spec.cost(context.run.network(name)).ram_bytes,
            "ram_is_predicted": True,
        }
    if name == SEARCHED and key == target.sized_file:
        _require_to_fit(context, path, file_cost(entry))
    if export.trained:
        test = context.test
        guesses = target.logits(path, test.images).argmax(axis=1)
        entry["accuracy"] = float((guesses == test.labels).mean())
        if name == SEARCHED:
            pairs = Counter(zip(test.labels.tolist(), guesses.tolist(), strict=True))
            entry["confusion"] = sorted([*pair, count] for pair, count in pairs.items())
    return entry


def _require_to_fit(context: Context, path: Path, cost: Cost) -> None:
    budget = context.settings.budget
    if not budget.fits(cost):
        needs = [amount(name, value) for name in budget.limits if (value := getattr(cost, name))]
        raise RunError(f"{path} has {' and '.join(needs)}, which is over the budget of {budget}.")


def _load(run: Run, name: str, dataset: Dataset, trained: bool) -> Model:
    if not trained:
        return untrained_model(run.network(name), dataset)
    return load_weights(Model.of(run.network(name), dataset), run.model_folder(name) / WEIGHTS_FILE)
