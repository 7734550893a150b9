"""The export stage writes and scores the target's files for every model, and makes the bundle."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from exporters.bundle import write_bundle
from pipeline.budget import amount
from pipeline.config.schema import SEARCHED, ExportSpec
from pipeline.console import info
from pipeline.data.dataset import Dataset, Split
from pipeline.networks.candidate import Candidate
from pipeline.networks.model import Model
from pipeline.networks.tensor_files import load_or_refuse
from pipeline.planning.catalogue import is_scaled
from pipeline.planning.measuring import card_of, untrained_model, write_source
from pipeline.planning.setup import Setup
from pipeline.runs.data import RunData
from pipeline.stages.checks import checked
from pipeline.stages.model_card import model_card
from pipeline.stages.teacher import hashed, photo_inputs
from pipeline.stages.training import Training
from pipeline.stages.untrained import link_untrained
from pipeline.store import inputs
from pipeline.store.folder import IMAGES_FILE, METRICS_FILE, WEIGHTS_FILE, read_json
from pipeline.store.jobs import Job
from pipeline.targets.target import Export, file_cost
from pipeline.tasks import task_of
from profiling.errors import RunError
from profiling.files import sha256, write_bytes, write_json


def export(spec: ExportSpec, setup: Setup, training: Training) -> None:
    with training.run.stage("export"):
        ship(spec, setup, training)
        for name in training.run.record.models[1:]:
            _export_one(spec, setup.within(training.run.macro(name)), training, name)


def ship(spec: ExportSpec, setup: Setup, training: Training) -> None:
    """Export the searched model, and bring the bundle up to date."""
    run, target, folder = training.run, setup.target, training.run.model_folder(SEARCHED)
    _export_one(spec, setup := setup.within(run.macro(SEARCHED)), training, SEARCHED)
    dataset = training.held_out(setup)
    _index_images(training, None if dataset.val_is_labelled else dataset.val)
    files = {file.name: folder / file.name for file in target.files.values()}
    key = target.shipped(run.files(SEARCHED))
    shipped = folder / target.files[key].name
    measured, data = run.files(SEARCHED)[key], training.data_for(setup)
    checks = checked(run, spec.sure_accuracy, target, shipped, measured, data, dataset)
    entries = {target.files[own].name: entry for own, entry in run.files(SEARCHED).items()}
    card = replace(
        card_of(dataset),
        model=shipped.name,
        unsure_below=checks.unsure_below,
        thresholds={name: x["threshold"] for name, x in entries.items() if "threshold" in x},
        frame_aspect=_frame_aspect(data),
    )
    card, extras = target.finish(card, shipped, measured)
    about = model_card(run, setup, card, measured, checks)
    before = _hashes(bundle := run.folder / "bundle")
    written = write_bundle(bundle, card, files, spec.max_size, extras, about)
    changed = [path.name for path in written if before.get(path) != sha256(path)]
    if not before:
        info(f"The bundle is ready: {bundle}")
    elif changed:
        info(f"These files of {bundle} were written again: {', '.join(changed)}.")


def _frame_aspect(data: RunData) -> float | None:
    if not (crop := data.dataset.manifest.crop):
        return None
    return round(data.photo_size.width / crop.width / (data.photo_size.height / crop.height), 3)


def _index_images(training: Training, stand_ins: Split | None) -> None:
    """Record which images the model has seen, for `evaluate` and `--from`."""
    run, data, path = training.run, training.data, training.run.folder / IMAGES_FILE
    needs = inputs.Indexing(photo_inputs(training.spec, data), hashed(stand_ins))
    Job(run, "export/images", needs, [path], reopens_stages=False).ensure(
        lambda: write_bytes(path, data.index(stand_ins).to_bytes())
    )


def _hashes(folder: Path) -> dict[Path, str]:
    return {path: sha256(path) for path in folder.rglob("*") if path.is_file()}


def _export_one(spec: ExportSpec, setup: Setup, training: Training, name: str) -> None:
    run, folder, files = training.run, training.run.model_folder(name), setup.target.files
    metrics, network = read_json(folder / METRICS_FILE), setup.read(run.stored_network(name), name)
    trained = metrics["training"] is not None
    keys = tuple(files)[: None if trained or spec.profile.untrained_precisions else 1]
    weights = trained and sha256(run.intact(folder / WEIGHTS_FILE))
    paths = {key: folder / files[key].name for key in keys}

    def write(into: Path, dataset: Dataset) -> dict[str, Any]:
        model = Model.of(network, dataset).eval() if trained else untrained_model(network, dataset)
        if trained:
            load_or_refuse(folder / WEIGHTS_FILE, model.state_dict())
        export = Export(write_source(model, dataset, into), dataset, trained, is_scaled(name))
        test = training.data.test_at(dataset.shape.size) if trained else None
        return {key: _write(setup, network, export, key, test, name == SEARCHED) for key in keys}

    def work() -> None:
        info(f"Exporting {name}.")
        if trained:
            entries = write(folder, training.held_out(setup))
        else:
            entries = link_untrained(setup.target, network, run.shape_of(name), paths, write)
        write_json(folder / METRICS_FILE, metrics | {"files": entries})

    needs = inputs.Exporting(spec.runtime, keys, weights, spec.board)
    Job(run, f"export/{name}", needs, [*paths.values(), folder / METRICS_FILE]).ensure(work)


def _write(
    setup: Setup, network: Candidate, export: Export, key: str, test: Split | None, is_ours: bool
) -> dict[str, Any]:
    """Write one file of a model, and return what is measured on it."""
    target, shape, budget = setup.target, export.dataset.shape, setup.spec.budget
    path = export.source.with_name(target.files[key].name)
    entry = dict(target.files[key].write(export, path))
    entry |= {
        "sha256": sha256(path),
        "file_bytes": target.file_bytes(path, card_of(export.dataset)),
    }
    entry["accuracy"] = entry["balanced_accuracy"] = None
    entry["ram_bytes"] = entry["peak_activation_bytes"] = target.activation_bytes(path)
    if key == target.sized_file and target.can_measure_ram:
        entry["ram_bytes"] = target.ram_bytes(path)
    elif key == target.sized_file:
        entry.update(ram_bytes=setup.design(shape).cost(network).ram_bytes, ram_is_predicted=True)
    if key == target.timed_file and target.has_exact_times:
        entry["estimated_ms"] = target.latency_ms(path)
    if is_ours and key == target.sized_file and not budget.fits(cost := file_cost(entry)):
        needs = [amount(name, value) for name in budget.limits if (value := getattr(cost, name))]
        raise RunError(f"{path} has {' and '.join(needs)}, which is over the budget of {budget}.")
    if test:
        task, outputs = task_of(shape), target.logits(path, test.images)
        if threshold := task.threshold(partial(target.logits, path), export.dataset.val):
            entry["threshold"] = threshold
        entry |= task.figures(outputs, test.labels, threshold)
        entry |= task.details(outputs, test.labels, threshold) if is_ours else {}
    return entry
