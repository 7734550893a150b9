"""A run's images, opened through its manifests."""

import hashlib
import json
import os
import shlex
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain
from pathlib import Path

import numpy as np

from pipeline.config.schema import DataSpec
from pipeline.config.source import DataSource
from pipeline.console import info, warn
from pipeline.data.cache.decoding import Files, median_size
from pipeline.data.copies.finder import thumbnails
from pipeline.data.dataset import Dataset, Split
from pipeline.data.identity import ImageIndex
from pipeline.data.load import (
    decode_listed,
    if_unchanged,
    load_dataset,
    photo_size,
    split_of,
)
from pipeline.data.manifest import DataSummary, Manifest, Manifests
from pipeline.data.photos import photos_state, read_photos
from pipeline.data.reopening import reopened, resized_dataset
from pipeline.data.resizing import decoded_again, resampled
from pipeline.data.sources.listing import SPLITS, TRAIN, VAL, some
from pipeline.migration.images import migrated_index
from pipeline.migration.manifest import rebuilt, rebuilt_photos
from pipeline.store.folder import IMAGES_FILE, MANIFEST_FILE, Run
from profiling.errors import InputError
from profiling.files import sha256, write_text
from profiling.images import ImageSize

SKIPPED_TO_NAME = 20
CLASSES_TO_NAME = 100
MOST_THUMBNAILS = 100_000
"""The most that a run keeps of each kind of image that it trains on."""


@dataclass(frozen=True)
class RunData:
    source: DataSource
    manifests: Manifests
    dataset: Dataset
    photo_size: ImageSize
    """The median size of the labelled images in their files, once they are cropped."""
    validation_was_trained: bool
    """Whether the run that was given as --from trained on the validation images."""
    earlier: ImageIndex | None = None
    """The images of that run."""
    unlabelled: Split | None = None
    unknown: Split | None = None
    unknown_held_out: Split | None = None

    def at(self, size: ImageSize, largest: ImageSize) -> "RunData":
        """The images that a model learns from, at its own input size. The test split is left as it
        is. Every size up to `largest` is resampled from one more decoding.
        """

        def resized(split: Split, name: str) -> Split:
            if size.pixels > self.dataset.shape.size.pixels:
                split = decoded_again(split, largest, f"{self.source.place} {name}")
            return resampled(split, size)

        splits = {name: resized(getattr(self.dataset, name), name) for name in ("train", "val")}
        names = "unlabelled", "unknown", "unknown_held_out"
        others = {name: resized(split, name) for name in names if (split := getattr(self, name))}
        return replace(self, dataset=replace(self.dataset, **splits), **others)  # type: ignore[arg-type]

    def test_at(self, size: ImageSize) -> Split:
        """The test images, read from their files exactly as a device reads them."""
        return decoded_again(self.dataset.test, size, f"{self.source.place} test")

    def index(self, stand_ins: Split | None = None) -> ImageIndex:
        """What an earlier run trained on counts as trained on by this one too.

        `stand_ins` are the unlabelled photos that replace the validation images, which train.
        """
        earlier, unlabelled = self.earlier, self.unlabelled
        rows = sorted(self.manifests.data.used, key=lambda row: -SPLITS.index(row.split))
        splits = {bytes.fromhex(row.hash): SPLITS.index(row.split) for row in rows}
        if stand_ins and unlabelled:
            splits |= dict.fromkeys((held_out := np.asarray(stand_ins.hashes)).tolist(), VAL)
            unlabelled = unlabelled[~np.isin(np.asarray(unlabelled.hashes), held_out)]
        splits |= {k: v for k, v in (earlier.splits.items() if earlier else ()) if v == TRAIN}
        parts = self.dataset.train, unlabelled, self.unknown, stand_ins and self.dataset.val
        trained = [*filter(None, parts)]
        splits |= {
            content: TRAIN for split in trained for content in np.asarray(split.hashes).tolist()
        }
        own = (split[:MOST_THUMBNAILS].images for split in trained if split.files is not None)
        return ImageIndex.of(
            splits, [thumbnails(chain(*own)), *(earlier.thumbnails if earlier else ())]
        )

    def save(self, run: Run) -> None:
        """Store the manifests, and the run's record with them."""
        text, path = json.dumps(self.manifests.model_dump()), run.folder / MANIFEST_FILE
        if not (path.is_file() and sha256(path) == hashlib.sha256(text.encode()).hexdigest()):
            write_text(path, text)
        if run.record.manifest_sha256 not in (None, sha256(path)):
            run.reopen_after(None)
        run.record.manifest_sha256 = sha256(path)
        run.record.data = DataSummary.of(self.manifests)
        run.save()


def open_data(spec: DataSpec, earlier: ImageIndex | None, run: Run | None = None) -> RunData:
    """Read the data by today's rules or, for a `run` that exists, as its manifests say.

    `earlier` has the images of the run that was given as --from.
    """
    source, stored, index = spec.source, None, None
    if not run:
        dataset = load_dataset(source, spec.image_size, earlier)
    else:
        if run.is_intact(path := run.folder / MANIFEST_FILE, run.record.manifest_sha256 or "none"):
            stored = Manifests.model_validate(json.loads(path.read_bytes()))
        else:
            index = _stored_index(run)
            stored = Manifests(data=rebuilt(source, run.record.data, index, earlier))
        dataset = _same_images(run, stored.data, source, keeps_splits=bool(earlier))
        if spec.image_size != run.record.settings.image_size:
            dataset = resized_dataset(dataset, source, spec.image_size)
    _describe(dataset, source)
    before = earlier.splits if earlier else {}
    if (
        was_trained := TRAIN in map(before.get, np.asarray(dataset.val.hashes).tolist())
    ) and not spec.unlabelled:
        raise InputError(
            "The earlier run trained on its validation images, and too few images are new to take "
            "their place. Add labelled images, or keep --unlabelled, whose photos can stand in."
        )

    manifests: dict[str, Manifest] = {}
    splits: dict[str, Split] = {}
    for name, place in (("unknown", spec.unknown), ("unlabelled", spec.unlabelled)):
        if place is None:
            continue
        own, unknown = DataSource(place, corrections=spec.corrections), manifests.get("unknown")
        manifest = getattr(stored, name, None)
        state = photos_state(f"--{name}", own, dataset, unknown)
        if not (decoded := manifest and if_unchanged(manifest, own, state)):
            manifest = read_photos(f"--{name}", own, dataset, unknown)
            if run and index and (was_at := getattr(run.record.settings, name)):
                taken = {
                    row.hash for each in (dataset.manifest, unknown) if each for row in each.used
                }
                manifest = rebuilt_photos(
                    manifest, index, taken, name == "unknown", was_at != place
                )
            decoded = decode_listed(manifest, own)
        manifests[name] = manifest
        splits[name] = split_of(manifest, decoded, "train")
        if name == "unknown":
            splits["unknown_held_out"] = split_of(manifest, decoded, "test")
        info(f"{name.capitalize()}: {len(manifest.used):,} photos.")
        for warning in manifest.warnings:
            warn(warning)
    files = Files(
        Path(), [] if dataset.train.files is None else sorted(map(os.fsdecode, dataset.train.files))
    )
    size = median_size(files, source.crop) if files.paths else photo_size(source)
    every = Manifests(data=dataset.manifest, **manifests)
    return RunData(source, every, dataset, size, was_trained, earlier, **splits)


def images_of(run: Run) -> ImageIndex:
    """The images that an exported run has seen. If it has no record of them, its data is read."""
    earlier = run.earlier_images()
    data = cache(partial(open_data, run.record.settings, earlier, run))

    def dataset() -> Dataset:
        return replace((own := data()).dataset, unlabelled=own.unlabelled)

    if (index := _stored_index(run)) and "export/images" in run.record.jobs:
        return index
    return migrated_index(index or data().index(), run.folder, dataset, bool(index and not earlier))


def _stored_index(run: Run) -> ImageIndex | None:
    path, mend = run.folder / IMAGES_FILE, f"`pipeline run --out {run.folder}` makes it again."
    return ImageIndex.read(path, mend) if path.exists() else None


def _same_images(run: Run, manifest: Manifest, source: DataSource, keeps_splits: bool) -> Dataset:
    if dataset := reopened(manifest, source, keeps_splits):
        return dataset
    words = ["pipeline", "run", "--from", str(run.folder), "--data", source.place, *source.options]
    raise InputError(
        f"{run.folder} was made from other data than is in {source.place} now: the images, their "
        f"labels{', their corrections' * bool(source.corrections)} or their splits have changed. "
        f"To continue from its weights with these images: {shlex.join(words)}. To start afresh, "
        "use another --out."
    )


def _describe(dataset: Dataset, source: DataSource) -> None:
    shape, manifest = dataset.shape, dataset.manifest
    info(
        f"Data: {shape.classes} classes; {len(dataset.train):,} training, {len(dataset.val):,} "
        f"validation and {len(dataset.test):,} test images of {shape.size}x{shape.channels}."
    )
    if source.crop:
        info(f"Crop: {source.crop} of each frame, as x, y, width and height.")
    info(f"Classes: {some(dataset.classes, CLASSES_TO_NAME)}.")
    if manifest.provenance and manifest.provenance.groups_from:
        info(f"Groups that stay in one split: from {manifest.provenance.groups_from}.")
    if source.corrections and manifest.provenance:
        info(f"Labels: from {manifest.provenance.labels_from}.")
    for path, reason in (skipped := manifest.skipped)[:SKIPPED_TO_NAME]:
        warn(f"Skipped {path}: {reason}")
    if len(skipped) > SKIPPED_TO_NAME:
        warn(f"{len(skipped):,} images were skipped in all. `pipeline data` lists them.")
    for warning in manifest.warnings:
        warn(warning)
