"""Making a run, or opening one with changed settings."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from pipeline.config.given import changed, combine, values_of
from pipeline.config.kinds import ANY_SOURCE, FORMER_SOURCE
from pipeline.config.schema import Settings, Values
from pipeline.console import info, warn
from pipeline.data.dataset import Dataset, Photos
from pipeline.data.identity import Seen, encode_seen
from pipeline.data.load import peek_shape
from pipeline.data.recognition import thumbnails_to_keep
from pipeline.data.sources.listing import TRAIN
from pipeline.data.sources.named import NAMED_SOURCES
from pipeline.migration.calibration import read_calibration
from pipeline.networks.candidate import Stored
from pipeline.runs.augmenting import fit_augmentation
from pipeline.runs.batch_sizes import fit_batch_sizes, memory_of
from pipeline.runs.catalogue import SPACE_BASELINES, is_scaled
from pipeline.runs.context import (
    Context,
    another_run,
    describe_data,
    read_data,
    read_photos,
    require_same_data,
)
from pipeline.runs.downloads import default_teacher, fetch, wants_teacher, with_source
from pipeline.runs.measuring import require_smallest_to_fit, sized, with_budget_precision
from pipeline.runs.resolving import KEPT_COPIES, resolve
from pipeline.runs.setup import Setup
from pipeline.runs.warm_start import WarmStart
from pipeline.store.environment import environment
from pipeline.store.folder import (
    EARLIER_FOLDER,
    IMAGES_FILE,
    LOCK_FILE,
    SOURCE_FOLDER,
    STAGES,
    TEACHER_FOLDER,
    Run,
    is_run,
    locked,
)
from pipeline.store.format1 import FORMAT, as_first_named
from pipeline.store.naming import default_folder
from pipeline.targets.fitting import NothingFitsError
from pipeline.training.compute import choose_device
from profiling.errors import InputError
from profiling.files import sha256, write_bytes
from profiling.runtimes.registry import runtime_problem

FEW_IMAGES = 10_000


@contextmanager
def resumed(folder: Path) -> Iterator[Context]:
    Run.open(folder)  # Refuses before the lock leaves a file in a folder that is not a run.
    with locked(folder):
        yield Context(Run.open(folder))


@contextmanager
def started(given: Values, out: Path | None) -> Iterator[Context]:
    """Make the run, or open it and lay `given` over its settings. Bad input writes nothing."""
    folder = out or _folder_for(given)
    if is_run(folder):
        with resumed(folder) as context:
            yield _updated(context.run, given)
        return
    if folder.exists() and (folder.is_file() or any(_is_foreign(p) for p in folder.iterdir())):
        raise InputError(f"{folder} exists and is not a run. Give a new or empty folder to --out.")
    earlier = WarmStart.at(Path(given["from_run"])) if given.get("from_run") else None
    setup = _setup_of(given, earlier.run if earlier else None)
    if earlier and earlier.run.settings.corrections and not setup.settings.corrections:
        info(f"The corrections of {earlier.run.folder} are not used. Give --corrections.")
        given = given | {"corrections": None}
    as_typed = given
    given, setup, warnings = with_source(given, setup, earlier.run.settings if earlier else None)
    device = _check_machine(setup.settings)
    _require_baselines(setup)
    setup = sized(setup)
    settings = setup.settings
    # A named set's shape is known before its download; a user's, only once it is read.
    if settings.data in NAMED_SOURCES:
        setup.require_counts_to_fit(peek_shape(settings.source, settings.image_size))
    dataset = read_data(settings, earlier.seen if earlier else None)
    setup = with_budget_precision(setup, dataset)
    require_smallest_to_fit(setup, dataset)
    photos = read_photos(settings, dataset)
    if wants_teacher(as_typed, settings, len(dataset.train)) and (
        name := default_teacher(warnings)
    ):
        given = given | {"teacher": name}
        setup = replace(setup, settings=resolve({"teacher": name}, setup.settings, given))
    fetch(setup, earlier.run.settings if earlier else None)
    note = None
    if earlier:
        setup, note = earlier.carried_into(setup, given, dataset)
        given = combine({k: v for k, v in earlier.run.given.items() if k != "baselines"}, given)
    settings = fit_batch_sizes(setup, given, dataset.shape, memory_of(device))
    settings, left_out = fit_augmentation(settings, given, dataset)
    with locked(folder):
        if is_run(folder):
            raise InputError(f"Another process has just made {folder}. Use another --out.")
        record = {
            "format": FORMAT,
            "settings": values_of(settings),
            "given": given,
            **_file_contents(settings, setup.genotype),
            "earlier": note,
            "warnings": warnings,
            "left_out": [*(earlier.run.record.get("left_out", ()) if earlier else ()), *left_out],
            "data": describe_data(dataset),
            **environment(device),
            "stages": {stage: {"state": "pending", "seconds": 0.0} for stage in STAGES},
            "models": [],
            "tasks": {},
        }
        if earlier:
            earlier.copy_into(folder)
        context = Context(Run(folder, record))
        context.dataset, context.photos = dataset, photos
        context.run.save()
        _note_images(context)
        info(f"Run: {folder} ({settings.preset} preset, on {device}). Budget: {settings.budget}.")
        _warn_of_unused_method(given, settings)
        _suggest_pretrained(settings, dataset)
        yield context


def _setup_of(given: Values, earlier: Run | None) -> Setup:
    settings = resolve(given)
    if earlier and "genotype" not in given:
        return Setup(
            settings,
            earlier.setup.genotype if settings.genotype else None,
            earlier.setup.source_folder,
        )
    return replace(
        Setup.of(settings), source_folder=earlier.setup.source_folder if earlier else None
    )


def _folder_for(given: Values) -> Path:
    """The default one, unless the run exists under what was once its default name."""
    folder = default_folder(settings := resolve(given))
    if given.get("pretrained") == ANY_SOURCE:
        older = default_folder(changed(settings, {"pretrained": FORMER_SOURCE}))
        folder = older if is_run(older) else folder
    if folder.exists() or "space" in given or not (first := as_first_named(settings)):
        return folder
    older = default_folder(first)
    return older if is_run(older) and "space" not in Run.open(older).given else folder


def _is_foreign(path: Path) -> bool:
    """A kill while a run was being made leaves only these."""
    copied = (
        path.name in (EARLIER_FOLDER, SOURCE_FOLDER, TEACHER_FOLDER)
        and (path.parent / LOCK_FILE).exists()
    )
    return not copied and path.name != LOCK_FILE and not path.name.startswith(".partial-")


def _updated(run: Run, given: Values) -> Context:
    # A folder that has gone was not made absolute, and is the same one all the same.
    for key in KEPT_COPIES:
        if given.get(key) and os.path.realpath(given[key]) == getattr(run.settings, key):
            given = given | {key: getattr(run.settings, key)}
    if given.get("from_run", run.settings.from_run) != run.settings.from_run:
        raise another_run(run, f"without --from {given['from_run']}")
    settings = resolve(given, run.settings, run.given)
    if settings.budget != run.settings.budget:
        raise another_run(run, f"for a budget of {run.settings.budget}, not {settings.budget}")
    if settings.image_size and settings.image_size != run.shape.size:
        sizes = run.shape.size.to_json(), settings.image_size.to_json()
        raise another_run(run, "for an image size of {}, not {}".format(*sizes))
    device = _check_machine(settings)
    dataset = read_data(settings, run.seen_earlier())
    require_same_data(run, dataset, settings)
    photos = read_photos(settings, dataset)
    contents = {key: run.record[key] for key in ("genotype", "target_sha256")}
    if given.keys() & {"genotype", "target"} or settings.genotype != run.settings.genotype:
        contents = _file_contents(settings, Setup.of(settings).genotype)
    if settings != run.settings or any(run.record[key] != value for key, value in contents.items()):
        setup = Setup(settings, contents["genotype"], run.setup.source_folder)
        given, setup, _ = with_source(given, setup, run.settings)
        settings = setup.settings
        _require_baselines(setup)
        if run.settings.budget_precision or settings.runtime != run.settings.runtime:
            settings = (setup := with_budget_precision(setup, dataset)).settings
        try:
            require_smallest_to_fit(setup, dataset)
        except NothingFitsError as error:
            raise InputError(f"{error} A new budget or size needs another --out.") from error
        fetch(setup, run.settings)
        if any(
            getattr(settings, k) != getattr(run.settings, k) for k in ("preset", "method", "space")
        ):
            settings = fit_batch_sizes(
                setup, combine(run.given, given), dataset.shape, memory_of(device)
            )
        if (settings.preset, bool(settings.pretrained)) != (
            run.settings.preset,
            bool(run.settings.pretrained),
        ):
            settings, run.record["left_out"] = fit_augmentation(
                settings, combine(run.given, given), dataset
            )
        for stage in run.record["stages"].values():
            stage["state"] = "pending"
    updated = {"settings": values_of(settings), "given": combine(run.given, given), **contents}
    context = Context(Run(run.folder, run.record | updated))
    context.dataset, context.photos = dataset, photos
    context.run.save()
    _note_images(context)
    info(f"Resuming {run.folder}.")
    _warn_of_unused_method(given, settings)
    return context


def _note_images(context: Context) -> None:
    """What any run before this one trained on counts as trained on too."""
    path, earlier = context.run.folder / IMAGES_FILE, context.run.seen_earlier() or Seen()
    seen = Seen(context.dataset.seen() | {k: TRAIN for k, v in earlier.items() if v == TRAIN})
    others = list(filter(None, (context.photos.unlabelled, context.photos.unknown)))
    for photos in others:
        seen |= dict.fromkeys((each.tobytes() for each in photos.digests), TRAIN)
    if context.settings.source.finds_clips and context.settings.data not in NAMED_SOURCES:
        seen.thumbnails = thumbnails_to_keep([Photos.of(context.dataset.train), *others], earlier)
    if not (path.exists() and path.read_bytes() == encode_seen(seen)):
        if context.run.record["tasks"]:
            info(f"Noting the run's images in {path}.")
        write_bytes(path, encode_seen(seen))


def _require_baselines(setup: Setup) -> None:
    if not all(is_scaled(name) for name in setup.settings.baselines if name in SPACE_BASELINES):
        setup.space.whole()  # Refuses a space that has none.


def _suggest_pretrained(settings: Settings, dataset: Dataset) -> None:
    few = len(dataset.train) < FEW_IMAGES and settings.data not in NAMED_SOURCES
    if few and not (settings.pretrained or settings.from_run):
        info(
            f"With {len(dataset.train):,} training images, --pretrained is likely to score several "
            "points more. It downloads a network's weights, and searches within that."
        )


def _warn_of_unused_method(given: Values, settings: Settings) -> None:
    if settings.genotype and "method" in given:
        warn("--method does nothing while the run has a genotype. To search, add --genotype none.")


def _file_contents(settings: Settings, genotype: Stored | None) -> dict[str, Any]:
    """What the user's files hold. Unless given again, they count as unchanged, and may be gone."""
    if settings.target:
        read_calibration(Path(settings.target))  # Refuses a file that is none.
    return {
        "genotype": genotype,
        "target_sha256": sha256(Path(settings.target)) if settings.target else None,
    }


def _check_machine(settings: Settings) -> torch.device:
    Setup(settings, None).target.require_to_work()
    for runtime in settings.profile.runtimes or ():
        if problem := runtime_problem(runtime):
            raise InputError(f"The runtime {runtime} was asked for, but does not work: {problem}")
    return choose_device(settings.device)
