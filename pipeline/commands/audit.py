"""Auditing a source's photos.

An audit writes only a page and a sheet. It never overwrites a sheet that the user has edited.
"""

import os
import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import chain, count
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pipeline.audit.findings import findings_from, findings_in_a_dump
from pipeline.config.presets import TEACHER_SIDES
from pipeline.config.schema import ComputeSettings
from pipeline.config.source import DataSource
from pipeline.data.cache.decoding import Files, default_size, median_size, shared_range
from pipeline.data.copies.finder import SIDE as THUMBNAIL_SIDE
from pipeline.data.copies.finder import connected, links_within, thumbnails
from pipeline.data.dataset import Dataset, Split
from pipeline.data.load import decode_listed, load_dataset, photo_size, split_of
from pipeline.data.manifest import Manifest, Row
from pipeline.data.photos import MAX_PHOTOS, list_photos, read_photos
from pipeline.data.sources.corrections import Correction, read_corrections
from pipeline.data.sources.dumps import listing_if_labelled
from pipeline.data.sources.listing import SPLITS
from pipeline.data.sources.named import NAMED_SOURCES
from pipeline.data.sources.opening import path_of, root_of
from pipeline.data.sources.videos import files_of_frames, is_video
from pipeline.networks.pretrained.hub import TimmModel
from pipeline.pages.photos import MOST_SIDE
from pipeline.report.audit import Audit, Item
from pipeline.tasks import task_of
from pipeline.teacher.choice import best_features
from pipeline.teacher.features import features_of
from pipeline.training.compute import Compute, choose_device
from profiling.crop import Crop
from profiling.errors import InputError
from profiling.files import sha256, write_text
from profiling.images import ImageSize, ValueRange, read_image
from profiling.runtimes.runner import Floats, Images

SHEET_FILE = "review.csv"
SIDE = TEACHER_SIDES["quick"]
"""The audit uses this side so that a run on a CPU finds the same features in the cache."""


def audit(
    source: DataSource, unlabelled: str | None, teacher: str, out: Path | None, device: str = "auto"
) -> tuple[Audit, Path, str]:
    """Return the audit, the path of its sheet, and what the user should do with that sheet."""
    is_labelled = _require_own_and_few(source)
    sheet = _place_for_the_sheet(out or _default_folder(source), source, unlabelled)
    name = TimmModel.named(teacher).name
    compute = Compute(choose_device(device), ComputeSettings())  # This refuses a missing device.
    if not is_labelled:
        compute.prepare()
        return _audit_dump(source, teacher, sheet, compute)
    dataset = dataset_to_audit(source)
    if not task_of(dataset.shape).can_be_audited:
        raise InputError(
            f"An audit judges the class of a whole image, and {source.place} has boxes or points. "
            "To audit the class of each box, add --task classify."
        )
    parts, warnings = [dataset.train, dataset.val, dataset.test], dataset.manifest.every_warning
    items = _labelled_items(dataset.manifest)
    labels, hashes, groups = (
        np.concatenate([getattr(part, name) for part in parts])
        for name in ("labels", "hashes", "groups")
    )
    alike = links_within(thumbnails(chain(*(part.images for part in parts)))).frames
    if unlabelled is not None:
        own = DataSource(unlabelled, corrections=source.corrections)
        manifest = read_photos("--unlabelled", own, dataset)
        parts.append(split_of(manifest, decode_listed(manifest, own), "train"))
        warnings += manifest.warnings
        items += _unlabelled_items(unlabelled, [row.path for row in manifest.used], sheet)
    files = [Path(os.fsdecode(file)) for part in parts for file in np.asarray(part.files)]
    features = teacher_features(teacher, source, dataset, parts, device)
    known = np.concatenate(features[:3])
    findings = findings_from(known, (*features, known[:0])[3], labels, len(dataset.classes), groups)
    made = {_as_written_in(sheet, x): x.text for x in read_corrections(map(Path, source.sheets))}
    confirmed = set(dataset.manifest.confirmed)
    doubted = [x for x in findings.suspects if hashes[x.photo].tobytes().hex() not in confirmed]
    findings = replace(findings, suspects=doubted)
    if sheet.name != SHEET_FILE and not source.corrections:
        warnings.append(
            f"{sheet.with_name(SHEET_FILE)} was edited, and is left as it is. To build on its "
            "corrections, give it as --corrections."
        )
    title, copies = Path(source.place).name, _copies(connected(hashes, alike))
    found = Audit(title, name, dataset.classes, items, findings, copies, warnings)

    step = _next_step(source, unlabelled, sheet)
    found.write(
        sheet, step, made, _pictures(files, photo_size(source), dataset.value_range, source.crop)
    )
    write_text(_hash_of(sheet), sha256(sheet))
    return found, sheet, step


def dataset_to_audit(source: DataSource) -> Dataset:
    """Small photos are enlarged, so that the audit finds the clips that a default run finds."""
    is_small = min(photo_size(source)) < THUMBNAIL_SIDE
    return load_dataset(source, ImageSize.of(THUMBNAIL_SIDE) if is_small else None)


def _audit_dump(
    source: DataSource, teacher: str, sheet: Path, compute: Compute
) -> tuple[Audit, Path, str]:
    """With no labels, an audit finds the copies, the odd photos, and typical ones to label."""
    from pipeline.teacher.network import extractor  # timm is slow to import.

    (root, paths), warnings = list_photos("SOURCE", source.place)
    frames = files_of_frames(root, paths)
    files = Files(root, [frames.get(path, path) for path in paths])
    levels, size = shared_range(files, source.crop), median_size(files, source.crop)
    rows = tuple(Row(path, "unread") for path in paths)
    manifest = Manifest(
        rows=rows, size=default_size(files, source.crop), value_range=levels, crop=source.crop
    )
    decoded = decode_listed(manifest, source)
    warnings += (f"Skipped {path}: {reason}" for path, reason in decoded.skipped[:20])
    hashed = sorted(zip((x.hex() for x in decoded.hashes.tolist()), decoded.row_of, strict=True))
    manifest = manifest.model_copy(
        update={"rows": [Row(x, own, split="train") for own, x in hashed]}
    )
    split, network = split_of(manifest, decoded, "train"), TimmModel.named(teacher)
    (features,) = features_of(*extractor(network, size, SIDE), [split], compute)
    copies = _copies(
        connected(np.asarray(split.hashes), links_within(thumbnails(split.images)).frames)
    )
    items = _unlabelled_items(source.place, [row.path for row in manifest.rows], sheet)
    found = Audit(
        Path(source.place).name,
        network.name,
        (),
        items,
        findings_in_a_dump(features),
        copies,
        warnings,
    )
    words = shlex.join(["pipeline", "label", source.place, *source.options])
    step = f"These photos have no labels yet. To label them in a page, run `{words}`"
    own = [decoded.file_of(row.path) for row in manifest.rows]
    found.write(sheet, step, {}, _pictures(own, size, levels, source.crop))
    write_text(_hash_of(sheet), sha256(sheet))
    return found, sheet, step


def teacher_features(
    teacher: str, source: DataSource, dataset: Dataset, parts: list[Split], device: str = "auto"
) -> list[Floats]:
    (compute := Compute(choose_device(device), ComputeSettings())).prepare()
    network = TimmModel.named(teacher)
    return best_features(network, photo_size(source), SIDE, dataset, parts, compute).parts


def _pictures(
    files: list[Path], size: ImageSize, levels: ValueRange | None, crop: Crop | None
) -> Callable[[int], Images]:
    shown = ImageSize(*(max(1, side * MOST_SIDE // max(size)) for side in size))
    return lambda photo: read_image(files[photo], shown, 3, value_range=levels, crop=crop)


def _require_own_and_few(source: DataSource) -> bool:
    """Also return whether the source has labels."""
    if source.place in NAMED_SOURCES:
        raise InputError(f"An audit is for your own files, and {source.place} is a built-in set.")
    if (listing := listing_if_labelled(source)) and len(listing.entries) > MAX_PHOTOS:
        raise InputError(
            f"{source.place} has {len(listing.entries):,} images, over an audit's limit of "
            f"{MAX_PHOTOS:,}. Give a sample."
        )
    return bool(listing)


def _unlabelled_items(place: str, paths: list[str], sheet: Path) -> list[Item]:
    """The sheet names each photo from its own folder, and through any archive or video."""
    root, whole = root_of(place), path_of(place).resolve()
    start, frames = whole.parent if is_video(whole) else whole, files_of_frames(root, paths)
    files = (root.resolve() / frames.get(path, path) for path in paths)
    pairs = zip(files, paths, strict=True)
    return [Item(str(file), "", "", _from_the_sheet(sheet, start / path)) for file, path in pairs]


def _from_the_sheet(sheet: Path, path: Path) -> str:
    with suppress(ValueError):  # On Windows, no relative path leads to another drive.
        near = Path(os.path.relpath(path, sheet.parent.resolve())).as_posix()
        return near if near.startswith("../") else f"./{near}"
    return str(path)


def _as_written_in(sheet: Path, correction: Correction) -> str:
    """An earlier sheet may be in another folder than the new one."""
    if not correction.beside_the_sheet:
        return correction.path
    return _from_the_sheet(sheet, correction.sheet.parent / correction.path)


def _default_folder(source: DataSource) -> Path:
    return Path("audits", re.sub(r"[^\w-]", "_", Path(source.place).stem))


def _place_for_the_sheet(out: Path, source: DataSource, unlabelled: str | None) -> Path:
    """Find the first name for the sheet that is unused, or whose file the user has not edited."""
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


def _labelled_items(manifest: Manifest) -> list[Item]:
    """List the labelled photos by split. A split is shown only if the source has its own splits."""
    drawn = manifest.provenance.drawn if manifest.provenance else ()
    return [
        Item(row.path, row.label, ("train" if name in drawn else name) * (len(drawn) < 2))
        for name in SPLITS
        for row in manifest.rows
        if row.split == name
    ]


def _copies(groups: NDArray[np.int64]) -> list[list[int]]:
    order = np.argsort(groups, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
    return [group.tolist() for group in members if len(group) > 1]


def _next_step(source: DataSource, unlabelled: str | None, sheet: Path) -> str:
    others = () if unlabelled is None else ("--unlabelled", unlabelled)
    options = source._replace(corrections=str(sheet)).options
    words = shlex.join(["--data", source.place, *others, *options])
    return (
        f"Open {sheet} in a spreadsheet. Under `correction`, write a photo's right class, or "
        f"`drop`. An empty cell changes nothing. Then add your budget to `pipeline run {words}`"
    )
