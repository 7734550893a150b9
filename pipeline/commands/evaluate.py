"""Scoring a finished run's exported model on labelled images."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from pipeline.config.options import combine
from pipeline.config.schema import SEARCHED
from pipeline.config.source import LABELLING, DataSource
from pipeline.console import progress
from pipeline.data.copies.finder import thumbnails
from pipeline.data.identity import HASH_TYPE, digest
from pipeline.data.load import load_dataset, task_in, with_crop_in_fractions
from pipeline.data.sources.finding import list_source
from pipeline.data.sources.listing import TEST, TRAIN, Entry, Listing, class_matcher, some
from pipeline.data.sources.named import NAMED_SOURCES
from pipeline.data.sources.opening import path_of
from pipeline.migration.manifest import CannotRebuildError
from pipeline.pages.writing import write_page, write_sheet
from pipeline.previous import move_to_previous
from pipeline.runs.data import images_of
from pipeline.store.folder import Run
from pipeline.store.naming import short_name
from pipeline.tasks import TASKS
from pipeline.tasks.evaluation import Evaluation
from profiling.card import CARD_FILE, ModelCard, read_card
from profiling.classifier import pixels_for, readable
from profiling.errors import InputError
from profiling.runtimes.runner import Images

BATCH = 256

Batch = tuple[list[Entry], Images]


def default_folder(run: Path, source: str) -> Path:
    return run / "evaluations" / re.sub(r"[^\w-]", "_", short_name(source))


def evaluate(
    run: Run, source: DataSource, precision: str | None, has_own_crop: bool = False
) -> Evaluation:
    """With `has_own_crop`, the source's crop, or its lack of one, replaces the run's."""
    run.require("export")
    target, key = run.setup().target, precision and precision.strip().lower()
    if key and key not in target.files:
        raise InputError(f"--precision must be one that the run has: {', '.join(target.files)}.")
    model = run.model_file(target, SEARCHED, key)
    card = read_card(run.folder / "bundle" / CARD_FILE).for_file(model)
    source = source._replace(task=card.task)
    hashes: list[bytes] = []
    small: list[Images] = []
    warnings: list[str] = []
    listing, own = None, run.record.settings.source
    if source.place not in NAMED_SOURCES:
        source, listing = _listing(source, own, card)
        if task_in(source) not in (None, card.task) and not own.task:
            warnings.append("The model learned from whole images, but here each box is scored.")
    if has_own_crop and (crop := with_crop_in_fractions(source).crop) != card.crop:
        warnings.append(
            f"These images are read with --crop {crop or 'none'}, but the model and its bundle use "
            f"--crop {card.crop or 'none'}. Images that it was trained on may go unrecognised."
        )
        card = replace(card, crop=crop)
    batches = _listed(listing, card, warnings.append) if listing else _named(source, card)
    title = f"{model.name} of {run.folder.resolve().name}, on {Path(source.place).name}"
    evaluation = TASKS[card.task].evaluation(title, card, model)
    for entries, images in batches:
        evaluation.add(entries, images, target.logits(model, images))
        hashes += map(digest, images)
        small += list(thumbnails(images))
    if not hashes:
        raise InputError(f"No image of {source.place} can be read. {warnings[-1]}")
    evaluation.reading_warnings += warnings
    with suppress(CannotRebuildError):
        splits = images_of(run).splits_of(np.stack(small), np.array(hashes, HASH_TYPE))
        evaluation.trained_on = (splits == TRAIN).tolist()
    return evaluation


def write(evaluation: Evaluation, folder: Path) -> None:
    """Any earlier output moves to the folder's previous/, since the user may have edited it."""
    for name in ("predictions.csv", "evaluation.html"):
        if (folder / name).exists():
            move_to_previous(folder, folder / name, keeps_suffix=True)
    write_sheet(folder / "predictions.csv", pd.DataFrame(evaluation.sheet(), dtype=object))
    write_page(folder / "evaluation.html", {"evaluation": evaluation})


def _listing(
    source: DataSource, of_the_run: DataSource, card: ModelCard
) -> tuple[DataSource, Listing]:
    """List the source with the run's own options, if that finds any of the model's classes. Return
    the source with the options that were used, and its listing.
    """
    is_the_same = path_of(source.place).resolve() == path_of(of_the_run.place).resolve()
    own, runs = ({k: v for k in LABELLING if (v := getattr(x, k))} for x in (source, of_the_run))
    corrections = of_the_run.corrections if is_the_same else None
    inherited = source._replace(**combine(runs, own), corrections=corrections)
    if inherited != source:
        with suppress(InputError):
            listing = list_source(inherited)
            _require_a_class(_labels_of(listing.entries), card)
            return inherited, listing
    try:
        return source, list_source(source)
    except InputError as error:
        hint = "For images without labels, use bundle/device.pyz predict."
        raise InputError(f"{error} {hint}") from error


def _labels_of(entries: Iterable[Entry]) -> Iterator[str]:
    for entry in entries:
        yield from [entry.label] if entry.objects is None else (box.label for box in entry.objects)


def _require_a_class(labels: Iterable[str], card: ModelCard) -> None:
    found = sorted(set(labels))
    if found and set(map(class_matcher(card.classes), found)).isdisjoint(card.classes):
        raise InputError(
            f"None of the labels ({some(found)}) is a class of the model ({some(card.classes)}). "
            "Give --label-column or --label-pattern, or rename the labels to match the classes."
        )


def _listed(listing: Listing, card: ModelCard, warn: Callable[[str], None]) -> Iterator[Batch]:
    for warning in listing.warnings:
        warn(warning)
    entries = [entry for entry in listing.entries if entry.split == TEST] or listing.entries
    _require_a_class(_labels_of(entries), card)
    with progress("Scoring images", len(entries)) as report:
        for start in range(0, len(entries), BATCH):
            at = {listing.root / entry.path: entry for entry in entries[start : start + BATCH]}
            paths, images, _ = readable(
                card, list(at), lambda why: warn(f"Skipped an image. {why}")
            )
            yield [at[path] for path in paths], images
            report(min(start + BATCH, len(entries)))


def _named(source: DataSource, card: ModelCard) -> Iterator[Batch]:
    dataset = load_dataset(source, card.image_size)
    _require_a_class(dataset.classes, card)
    for start in range(0, len(dataset.test), BATCH):
        rows = range(start, min(start + BATCH, len(dataset.test)))
        images = np.stack([pixels_for(card, dataset.test.images[row]) for row in rows])
        labels = {row: dataset.classes[dataset.test.labels[row]] for row in rows}
        yield [Entry(f"test image {row}", label, TEST) for row, label in labels.items()], images
