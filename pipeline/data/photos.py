"""Photos with no labels, from a video, or from a folder or an archive in any layout."""

import hashlib
import os
from itertools import chain, compress
from pathlib import Path

from pipeline.config.source import DataSource
from pipeline.data.cache.decoding import Files
from pipeline.data.cache.entries import state_of
from pipeline.data.cache.store import Decoded
from pipeline.data.copies.finder import originals_of, thumbnails
from pipeline.data.dataset import Dataset
from pipeline.data.holding_out import clips_of, whole_groups
from pipeline.data.load import cached_manifest, decode_listed
from pipeline.data.manifest import Manifest, Row, unreadable_rows
from pipeline.data.sources.archives import is_archive
from pipeline.data.sources.containers.extracting import Extracted, extracted
from pipeline.data.sources.corrections import corrected_among
from pipeline.data.sources.finding import source_state
from pipeline.data.sources.labels_file import NO_CLASS, SET_ASIDE, read_labels_file
from pipeline.data.sources.listing import some
from pipeline.data.sources.opening import opened, path_of, root_of
from pipeline.data.sources.unread import about_unread
from pipeline.data.sources.videos import UnreadableVideoError, frames_in, is_video, stretch_of
from pipeline.data.sources.walking import contents_of
from profiling.errors import InputError

MAX_PHOTOS = 100_000
UNKNOWN_HELD_OUT_SHARE, MOST_UNKNOWN_HELD_OUT = 0.2, 1000
OF_HELD_OUT = "copied, exactly or nearly, from a held-out image"
OF_A_STRETCH = "in a stretch of video that has a held-out image"
LABELLED = "already labelled"
CORRECTED = "labelled or dropped by the corrections"


def list_photos(option: str, place: str) -> tuple[Files, list[str]]:
    """Return the photos and the frames of videos, and warnings about the other files."""
    path, found, root = _checked(option, place), opened(place), root_of(place)
    others: list[str] = []
    if option == "--unknown" and (content := read_labels_file(path)):
        names = [x for x, own in content.records.items() if own.status == NO_CLASS]
    else:
        names, others = ([], [path.name]) if found == path != root else contents_of(root)
    videos = [name for name in others if is_video(name) and (root / name).is_file()]
    others = sorted(set(others).difference(videos))
    unread = about_unread(
        *(found.folder, found.unread) if isinstance(found, Extracted) else (root, others)
    )
    for video in videos:
        try:
            names += frames_in(root, video) if len(names) <= MAX_PHOTOS else ()
        except UnreadableVideoError as error:
            unread.append(str(error))
    if not names:
        raise InputError(" ".join([f"{option} {place} has no images.", *unread]))
    if len(names) > MAX_PHOTOS:
        raise InputError(
            f"{option} {place} has {len(names):,} images, over the limit of {MAX_PHOTOS:,}. "
            "Give a sample."
        )
    return Files(root, names), [f"In {option}: {text}" for text in unread]


def _checked(option: str, place: str) -> Path:
    path, takes = (
        path_of(place),
        f"{option} takes a folder, a video or a zip or tar file, and {place!r}",
    )
    if not path.exists():
        raise InputError(f"{takes} does not exist.")
    is_whole = path.is_dir() or is_video(path) or is_archive(path) or extracted(path)
    if not (place and (is_whole or (option == "--unknown" and read_labels_file(path)))):
        raise InputError(f"{takes} is none of these.")
    return path


def photos_state(
    option: str, source: DataSource, dataset: Dataset, unknown: Manifest | None
) -> str:
    """This changes when the user changes the photos, their corrections, the data or `--unknown`."""
    _checked(option, source.place)
    others = dataset.manifest.fingerprint, unknown and [row.hash for row in unknown.used]
    return hashlib.sha256(
        ascii((source_state(source), others, *dataset.manifest.set_aside.items())).encode()
    ).hexdigest()


def read_photos(
    option: str, source: DataSource, dataset: Dataset, unknown: Manifest | None = None
) -> Manifest:
    """Choose the photos of `--unlabelled` or `--unknown` that a run may learn from.

    `unknown` has photos that are of no class, and so must not be used as unlabelled ones.
    """
    files, unread = list_photos(option, source.place)
    state, labelled = photos_state(option, source, dataset, unknown), dataset.manifest
    like = labelled.model_dump(include={"size", "channels", "value_range", "crop"})

    def make() -> Manifest:
        every = Manifest(rows=[Row(path, "unread") for path in files.paths], **like)  # type: ignore[arg-type]
        decoded = decode_listed(every, source)
        photos = {path: decoded.file_of(path) for path in decoded.row_of} if source.sheets else {}
        reasons = _copies_of_held_out(decoded, dataset)
        reasons |= dict.fromkeys(_labelled_files(decoded, dataset), LABELLED)
        reasons |= dict.fromkeys(corrected_among(photos, map(path_of, source.sheets)), CORRECTED)
        taken = {row.hash: f"copied from a training image: {row.path}" for row in labelled.used}
        set_aside = labelled.set_aside.items()
        taken |= {
            x: why for x, why in set_aside if (option, why) != ("--unknown", SET_ASIDE[NO_CLASS])
        }
        taken |= {row.hash: "also in --unknown" for row in (unknown.used if unknown else ())}
        taken |= {x.hash: f"{OF_HELD_OUT}: {x.path}" for x in labelled.used if x.split != "train"}
        rows, hashes = [], (content.hex() for content in decoded.hashes.tolist())
        for content, path in sorted(zip(hashes, decoded.row_of, strict=True)):
            reason = reasons.get(path) or taken.get(content, "")
            rows.append(Row(path, content, split="" if reason else "train", left_out=reason))
            taken.setdefault(content, f"identical to another of these photos: {path}")
        rows += unreadable_rows(decoded.skipped)
        rows = _with_some_held_out(rows, decoded) if option == "--unknown" else rows
        manifest = Manifest(rows=tuple(rows), source_state=state, warnings=(*unread,), **like)
        return _finished(option, source, manifest)

    grounds = state, unread, state_of(*files), labelled.source_state, *(labelled.crop or ())
    return cached_manifest(f"{option} {path_of(source.place)}", labelled.size, grounds, make)


def _labelled_files(decoded: Decoded, dataset: Dataset) -> list[str]:
    """Find the photos that are the labelled files themselves, as when part of a dump has labels."""
    splits = dataset.train, dataset.val, dataset.test
    files = chain(*(split.files.tolist() for split in splits if split.files is not None))
    known = {os.path.realpath(os.fsdecode(file)) for file in files}
    return [path for path in decoded.row_of if os.path.realpath(decoded.file_of(path)) in known]


def _copies_of_held_out(decoded: Decoded, dataset: Dataset) -> dict[str, str]:
    """Find the copies of held-out images, which would raise the score but not improve the model.

    Return the reason for leaving each one out, by its path.
    """
    rows = dataset.manifest.rows
    paths = [row.path for name in ("val", "test") for row in rows if row.split == name]
    held_out = thumbnails(chain(dataset.val.images, dataset.test.images))
    originals = originals_of(thumbnails(decoded.images[..., : dataset.shape.channels]), held_out)
    found = zip(decoded.row_of, originals.tolist(), strict=True)
    reasons = {
        path: f"{OF_HELD_OUT}: {paths[original]}" for path, original in found if original >= 0
    }
    stretches = set(map(stretch_of, reasons)) - {""}
    return {x: OF_A_STRETCH for x in decoded.row_of if stretch_of(x) in stretches} | reasons


def _with_some_held_out(rows: list[Row], decoded: Decoded) -> list[Row]:
    """Hold out some photos of no class, to score the model on. Copies and clips stay whole."""
    used = [row for row in rows if row.split]
    small = thumbnails(decoded.images[decoded.row_of[row.path]] for row in used)
    room = min(MOST_UNKNOWN_HELD_OUT, int(UNKNOWN_HELD_OUT_SHARE * len(used)))
    scored = set(compress(used, whole_groups(clips_of(used, small), room)))
    return [row._replace(split="test") if row in scored else row for row in rows]


def _finished(option: str, source: DataSource, manifest: Manifest) -> Manifest:
    """Say what was left out, and refuse photos of which none can be used."""
    counts = "; ".join(f"{count:,} {reason}" for reason, count in manifest.left_out.items())
    if not (used := manifest.used):
        raise InputError(
            f"No photo of {option} {source.place} can be used: {counts}. Give other photos, or "
            f"leave {option} out."
        )
    broken = some((each.path for each in manifest.skipped), 3)
    warnings = [f"Left out of {option}: {counts}{broken and f' ({broken})'}."] if counts else []
    if option == "--unknown" and all(row.split == "train" for row in used):
        warnings.append("--unknown has too few distinct photos to hold any out, so none is scored.")
    return manifest.model_copy(update={"warnings": (*warnings, *manifest.warnings)})
