"""Rebuilding the manifest of a run that was stored without one."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pipeline.config.source import DataSource
from pipeline.data.identity import ImageIndex
from pipeline.data.labelled import LabelledImages, Splits
from pipeline.data.load import labelled_images
from pipeline.data.manifest import DataSummary, Manifest
from pipeline.data.photos import OF_HELD_OUT
from pipeline.data.sources.finding import list_source
from pipeline.data.sources.listing import TRAIN, VAL, number_classes
from pipeline.data.sources.named import NAMED_SOURCES
from pipeline.data.splits import NEW, complete_splits
from profiling.errors import InputError

NOT_IN_THE_RUN = "that the run was made without"
_TABLES_OF_FORMAT_2 = (
    ".csv",
    ".tsv",
    ".txt",
    ".json",
    ".jsonl",
    ".ndjson",
    ".labels",
    ".xlsx",
    ".xlsm",
)


class CannotRebuildError(InputError):
    """The run's splits are lost. Its models, scores and report do not need them."""


def rebuilt(
    source: DataSource, data: DataSummary, own: ImageIndex | None, earlier: ImageIndex | None
) -> Manifest:
    """The manifest that has the run's fingerprint. `own` has the hashes that format 2 stored, and
    `earlier` has those of the run that was given as --from.
    """
    reason = "today's rules find other images, labels or splits in it"
    for attempt, (reading, only) in enumerate(_ways_to_read(source)):
        try:
            listing = None if source.place in NAMED_SOURCES else list_source(reading, only)
            if listing and not {*number_classes(listing)[0]} >= {*data.classes}:
                continue
            found = labelled_images(reading, data.size, data.value_range, listing)
            images = _known(found, own, source)
            for splits in _ways_to_split(images, own, earlier):
                if images.fingerprint(splits) == data.fingerprint:
                    return images.manifest(splits)
        except InputError as error:
            reason = reason if attempt else str(error).rstrip(".")
    raise CannotRebuildError(
        f"The run has no manifest, and its splits cannot be rebuilt from {source.place}: {reason}. "
        "Its models and its report still work, but it cannot train any further. If the images have "
        "moved, give --data. If they have changed, put them back as they were and run its command "
        "once, or start a new run with another --out."
    )


def _ways_to_read(source: DataSource) -> Iterator[tuple[DataSource, tuple[str, ...]]]:
    """Yield options for today's readers, with the endings of the files that they may look at."""
    yield source, ("",)
    if source.place in NAMED_SOURCES:
        return
    # Earlier releases looked at no other files, and guessed labels from names in spite of any.
    yield from ((source, only) for only in (_TABLES_OF_FORMAT_2, ()))
    # Format 1 took every folder for a class. Both formats chose among columns without asking.
    for column in ("folder", *"23456789"):
        yield source._replace(label_column=column), _TABLES_OF_FORMAT_2


def _known(images: LabelledImages, own: ImageIndex | None, source: DataSource) -> LabelledImages:
    """Leave out the images that the run never saw, which its readers may have passed over."""
    pairs = zip(images.paths, images.hashes.tolist(), strict=True)
    extra = {path for path, content in pairs if own and content not in own.splits}
    if not extra or source.place in NAMED_SOURCES:
        return images
    said = f"{len(extra):,} images {NOT_IN_THE_RUN} are left out. To add them, use --from."
    listing = replace(
        images.listing,
        entries=[entry for entry in images.listing.entries if entry.path not in extra],
        warnings=(*images.listing.warnings, said),
        left_out=images.listing.left_out | {NOT_IN_THE_RUN: sorted(extra)},
    )
    return LabelledImages(
        listing, images.decoded, images.value_range, images.source_state, images.crop
    )


def _ways_to_split(
    images: LabelledImages, own: ImageIndex | None, earlier: ImageIndex | None
) -> Iterator[Splits]:
    given = images.given_splits
    if own:
        yield (stored := np.array([own.splits[content] for content in images.hashes.tolist()]))
        # An image that the source has in two splits was stored only as a training image.
        yield np.where(given == TRAIN, stored, given)
    before = earlier.splits_of(images.images, images.hashes) if earlier else None
    # Format 1 drew its splits without keeping near-copies together.
    for keeps_groups in (False, True):
        groups = images.clips.groups if keeps_groups else None
        yield complete_splits(given, images.labels, images.hashes, before, groups)


def rebuilt_photos(
    today: Manifest, own: ImageIndex, taken: set[str], is_unknown: bool, is_a_new_place: bool
) -> Manifest:
    """The photos of `--unlabelled` or `--unknown` that the run did use, which today's finder of
    copies might not choose. `taken` has the hashes of the run's other images.

    A new place that has more photos than the run used is a new set, and not the old one moved.
    """
    hashes = {row.hash for row in today.rows if row.hash} - taken
    if not (used := {x for x in hashes if own.splits.get(bytes.fromhex(x), NEW) in (TRAIN, VAL)}):
        return today
    rows, first, leaks = [], min(used), 0
    for row in today.rows:
        if row.hash in used:
            used.remove(row.hash)
            leaks += row.left_out.startswith(OF_HELD_OUT)
            row = row._replace(split="train", left_out="")
        elif row.split:  # The photos of no class that were held out came first.
            is_scored = is_unknown and (row.hash < first or row.split == "test")
            row = row._replace(split="test" * is_scored, left_out=NOT_IN_THE_RUN * (not is_scored))
        rows.append(row)
    unused = sum(row.left_out == NOT_IN_THE_RUN for row in rows)
    if tuple(rows) == today.rows or (unused and is_a_new_place):
        return today
    said = {
        f"The scores may be too high: the run learned from {leaks:,} photos {OF_HELD_OUT}. For a "
        "true score, start a new run without --from.": leaks,
        f"{unused:,} photos {NOT_IN_THE_RUN} are left out. To add them, use --from.": unused,
    }
    warnings = tuple(text for text, count in said.items() if count)
    return today.model_copy(update={"rows": tuple(rows), "warnings": warnings})
