"""Auditing a source's photos. It writes only a page and a sheet, and never over a corrected one."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np

from pipeline.audit.findings import findings_from
from pipeline.config.presets import TEACHER_SIDES
from pipeline.config.schema import ComputeSettings, DataSource
from pipeline.data.dataset import NO_LABEL, Dataset, Photos
from pipeline.data.likeness import Links, thumbnails, tiers
from pipeline.data.load import list_source, load_dataset, path_of, photo_size
from pipeline.data.near_duplicates import joined, with_clips
from pipeline.data.photos import MAX_PHOTOS, load_photos
from pipeline.data.sources.corrections import read_corrections
from pipeline.data.sources.listing import SPLITS, Listing
from pipeline.data.sources.named import NAMED_SOURCES
from pipeline.networks.pretrained.hub import TimmModel
from pipeline.report.audit import Audit, Item
from pipeline.report.photos import MOST_SIDE
from pipeline.teacher.features import features_of
from pipeline.teacher.network import extractor
from pipeline.training.compute import Compute, choose_device
from profiling.errors import InputError
from profiling.files import sha256, write_text
from profiling.images import ImageSize, read_image
from profiling.runtimes.runner import Floats, Images

SHEET_FILE = "review.csv"
SIDE = TEACHER_SIDES["quick"]
"""So that a run on a CPU finds the same features in the cache."""


def audit(
    source: DataSource, unlabelled: str | None, teacher: str, out: Path | None
) -> tuple[Audit, Path, str]:
    """With its sheet's path, and what to do with that."""
    listing = _listing(source)
    sheet = _place_for_the_sheet(out or _default_folder(source), source, unlabelled)
    name = TimmModel.named(teacher).name
    dataset = load_dataset(source)
    parts = [Photos.of(getattr(dataset, split)) for split in SPLITS]
    warnings = dataset.every_warning
    if unlabelled is not None:
        others, left_out = load_photos("--unlabelled", unlabelled, dataset, source.corrections)
        parts, warnings = [*parts, others], warnings + left_out
    features = teacher_features(teacher, source, parts)
    known, labels = (
        np.concatenate(features[:3]),
        np.concatenate([x.split.labels for x in parts[:3]]),
    )
    small = np.concatenate([thumbnails(part.split.images) for part in parts[:3]])
    alike, same = tiers(small, min(dataset.train.images.shape[1:3]))
    clips = with_clips(np.arange(len(labels)), labels, alike, same)
    findings = findings_from(known, (*features, known[:0])[3], labels, len(dataset.classes), clips)
    files = [Path(os.fsdecode(file)) for part in parts for file in _files(part)]
    items = _items(parts, files, listing, dataset)
    rows = read_corrections(Path(source.corrections)) if source.corrections else []
    made = {each.path: each.text for each in rows}
    # The user has looked at those.
    findings = replace(
        findings, suspects=[x for x in findings.suspects if items[x.photo].path not in made]
    )
    if sheet.name != SHEET_FILE and not source.corrections:
        warnings.append(
            f"{sheet.with_name(SHEET_FILE)} was edited, and is left as it is. To build on its "
            "corrections, give it as --corrections."
        )
    found = Audit(
        Path(source.place).name,
        name,
        dataset.classes,
        items,
        findings,
        _copies(parts[:3], alike),
        warnings,
    )

    size = photo_size(source)
    shown = ImageSize(*(max(1, side * MOST_SIDE // max(size)) for side in size))

    def pixels(photo: int) -> Images:
        return read_image(files[photo], shown, 3, value_range=dataset.value_range)

    step = _next_step(source, unlabelled, sheet)
    found.write(sheet, step, made, pixels)
    write_text(_hash_of(sheet), sha256(sheet))
    return found, sheet, step


def teacher_features(teacher: str, source: DataSource, parts: list[Photos]) -> list[Floats]:
    (compute := Compute(choose_device("auto"), ComputeSettings())).prepare()
    model, size = extractor(TimmModel.named(teacher), photo_size(source), SIDE)
    return features_of(model, size, parts, compute)


def _listing(source: DataSource) -> Listing:
    if source.place in NAMED_SOURCES:
        raise InputError(f"An audit is of your own files, and {source.place} is a built-in set.")
    if len((listing := list_source(source)).entries) > MAX_PHOTOS:
        raise InputError(
            f"{source.place} has {len(listing.entries):,} images, over an audit's limit of "
            f"{MAX_PHOTOS:,}. Give a sample."
        )
    return listing


def _default_folder(source: DataSource) -> Path:
    return Path("audits", re.sub(r"[^\w-]", "_", Path(source.place).stem))


def _place_for_the_sheet(out: Path, source: DataSource, unlabelled: str | None) -> Path:
    """The first that is absent, or is just as an audit wrote it."""
    if out.is_file():
        raise InputError(f"--out {out} is a file. Name a folder, for the sheet and the page.")
    for place in filter(None, (source.place, unlabelled)):
        if out.resolve().is_relative_to(path_of(place).resolve()):
            raise InputError(
                f"{out} is inside {place}, where the sheet could be taken for a table of labels. "
                "Give an --out outside it."
            )

    def is_free(path: Path) -> bool:
        known = _hash_of(path)
        return not path.exists() or (known.exists() and known.read_text() == sha256(path))

    return next(filter(is_free, (out / f"review{f'-{n}' * (n > 1)}.csv" for n in count(1))))


def _hash_of(sheet: Path) -> Path:
    return sheet.with_name(f".{sheet.name}.sha256")


def _files(part: Photos) -> Sequence[bytes]:
    assert part.split.files is not None
    files: list[bytes] = part.split.files[part.rows].tolist()
    return files


def _real(path: Path) -> Path:
    return path.parent.resolve() / path.name


def _items(
    parts: list[Photos], files: list[Path], listing: Listing, dataset: Dataset
) -> list[Item]:
    # The cache may have first read them by another path to the same folder.
    entries = {_real(listing.root / entry.path): entry for entry in listing.entries}
    files = list(map(_real, files))
    has_splits = len({entry.split for entry in listing.entries}) > 1
    labels = np.concatenate([part.split.labels[part.rows] for part in parts]).tolist()
    return [
        Item(str(file), "", "")
        if label == NO_LABEL
        else Item(
            entries[file].path, dataset.classes[label], SPLITS[entries[file].split] * has_splits
        )
        for file, label in zip(files, labels, strict=True)
    ]


def _copies(parts: list[Photos], alike: Links) -> list[list[int]]:
    digests = np.concatenate([part.digests for part in parts])
    groups = joined(np.unique(digests, return_inverse=True)[1], alike)
    order = np.argsort(groups, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
    return [group.tolist() for group in members if len(group) > 1]


def _next_step(source: DataSource, unlabelled: str | None, sheet: Path) -> str:
    others = () if unlabelled is None else ("--unlabelled", unlabelled)
    options = source._replace(corrections=str(sheet)).options
    words = shlex.join(["--data", source.place, *others, *options])
    return (
        f"Open {sheet} in a spreadsheet. Under `correction`, write a photo's right class, or "
        f"`drop`; an empty cell changes nothing. Then add your budget to `pipeline run {words}`"
    )
