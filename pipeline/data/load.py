"""From what `--data` names to a Dataset."""

import hashlib
import os
import warnings
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from pathlib import Path

from pipeline.config.schema import DataSource
from pipeline.data.cache.decoding import decode_listing, median_size
from pipeline.data.cache.entries import cached, state_of
from pipeline.data.cache.store import open_store
from pipeline.data.dataset import Dataset, Shape
from pipeline.data.identity import Seen
from pipeline.data.sources import format1
from pipeline.data.sources.archives import is_archive, unpacked
from pipeline.data.sources.corrections import corrected
from pipeline.data.sources.layouts import list_folder, list_table
from pipeline.data.sources.listing import (
    OLD_SPLIT_WORDS,
    SPLIT_WORDS,
    SPLITS,
    Listing,
    is_mask,
    with_eval_settled,
)
from pipeline.data.sources.named import DEMO_FILE, NAMED_SOURCES, store_named
from pipeline.data.sources.tables.formats import TABLE_READERS
from profiling.errors import InputError
from profiling.files import sha256
from profiling.images import ImageSize


def load_dataset(
    source: str | DataSource, image_size: ImageSize | None = None, seen: Seen | None = None
) -> Dataset:
    """Through the cache. `seen` is from an earlier run."""
    name = (source := _whole(source)).place
    if name in NAMED_SOURCES:
        if source.corrections is not None:
            raise InputError(f"--corrections is for your own files, and {name} is a built-in set.")
        size = peek_shape(source, image_size).size
        # The demo file may change with a release. The published sets are fixed by checksum.
        state = sha256(DEMO_FILE)[:24] if name == "demo" else "published"
        return cached(
            name, size, state, partial(store_named, NAMED_SOURCES[name], size), open_store
        )
    with warnings.catch_warnings():
        # Pillow remarks on odd metadata and large images, without naming the file.
        warnings.filterwarnings("ignore", module="PIL")
        listing = list_source(source)
        fill = partial(decode_listing, listing, source, image_size, seen)
        pinned = hashlib.sha256(ascii(sorted(seen.items())).encode()).hexdigest() if seen else ""
        key = f"{os.path.realpath(path_of(name))} {source[1:5]} {pinned}"
        dataset = cached(key, image_size, state_of(listing), fill, open_store)
        return replace(dataset, provenance=listing.provenance)


def peek_shape(source: str | DataSource, image_size: ImageSize | None = None) -> Shape:
    """The shape that `load_dataset` gives, with no download.

    Whether a user's images are grey is known only from their pixels, so those are decoded, into
    the cache that the run will use.
    """
    if (name := _whole(source).place) not in NAMED_SOURCES:
        return load_dataset(source, image_size).shape
    shape = NAMED_SOURCES[name].shape
    return shape.at(image_size or shape.size)


def photo_size(source: str | DataSource) -> ImageSize:
    """The median size of a source's images, as they are shown. Decodes and downloads nothing."""
    if (name := _whole(source).place) in NAMED_SOURCES:
        return NAMED_SOURCES[name].shape.size
    return median_size(list_source(_whole(source)))


def _whole(source: str | DataSource) -> DataSource:
    return DataSource(source) if isinstance(source, str) else source


def path_of(source: str) -> Path:
    return Path(os.path.expanduser(source)).absolute()  # noqa: PTH111 (Path's raises on `~typo`)


def list_source(source: DataSource) -> Listing:
    first = partial(format1.list_source, path_of(source.place), today=_listed)
    reading = copy_context()
    if source.is_old:
        reading.run(SPLIT_WORDS.set, OLD_SPLIT_WORDS)
    listing = reading.run(first if source.rules == 1 else _listed, source)
    if source.corrections is not None:
        listing = corrected(listing, path_of(source.corrections))
    entries, warnings = with_eval_settled(listing.entries), listing.warnings
    if entries and all(is_mask(entry.path) for entry in entries):
        warnings += (f"All lie among masks, as {entries[0].path} does. Are the photos elsewhere?",)
    given = {SPLITS[entry.split] for entry in entries}
    drawn = tuple(name for name in SPLITS if name not in given)
    provenance = listing.provenance and replace(listing.provenance, drawn=drawn)
    return replace(listing, entries=entries, warnings=warnings, provenance=provenance)


def _listed(source: DataSource) -> Listing:
    name, path = source.place, path_of(source.place)
    choices = f"Give a folder, a table, a zip or tar file, or one of {', '.join(NAMED_SOURCES)}."
    if not name:
        raise InputError(f"The data source is empty. {choices}")
    try:
        path.stat()
    except OSError as error:
        raise InputError(f"Cannot open the data '{name}': {error.strerror}. {choices}") from error
    if path.is_dir():
        return list_folder(path, source)
    if path.suffix.lower() in TABLE_READERS:
        return list_table(path, source)
    if is_archive(path):
        return list_folder(unpacked(path, must_be_whole=not source.is_old), source)
    raise InputError(
        f"{name} is neither a folder, a table ({', '.join(TABLE_READERS)}) nor a zip or tar file. "
        "Unpack another archive first, and save another spreadsheet as 'CSV UTF-8'."
    )
