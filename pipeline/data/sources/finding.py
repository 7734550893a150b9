"""Opening what `--data` names, whether it is a folder, a table or an archive."""

import hashlib
import os
from dataclasses import replace
from pathlib import Path

from pipeline.config.schema import DataSource
from pipeline.data.sources.archives import is_archive, unpacked
from pipeline.data.sources.corrections import corrected
from pipeline.data.sources.layouts import list_folder, list_table
from pipeline.data.sources.listing import SPLITS, Listing, is_mask, with_eval_settled
from pipeline.data.sources.named import NAMED_SOURCES, state_of_named
from pipeline.data.sources.tables.formats import TABLE_READERS
from pipeline.data.sources.walking import contents_of
from profiling.errors import InputError
from profiling.files import sha256


def path_of(place: str) -> Path:
    return Path(os.path.expanduser(place)).absolute()  # noqa: PTH111 (Path's raises on `~typo`)


def opened(place: str) -> Path:
    """Return the folder or table that `place` names. An archive is unpacked into the cache."""
    path = path_of(place)
    choices = f"Give a folder, a table, a zip or tar file, or one of {', '.join(NAMED_SOURCES)}."
    if not place:
        raise InputError(f"The data source is empty. {choices}")
    try:
        path.stat()
    except OSError as error:
        raise InputError(f"Cannot open the data '{place}': {error.strerror}. {choices}") from error
    if path.is_dir() or path.suffix.lower() in TABLE_READERS:
        return path
    if is_archive(path):
        return unpacked(path)
    raise InputError(
        f"{place} is neither a folder, a table ({', '.join(TABLE_READERS)}) nor a zip or tar file. "
        "Unpack another archive first, and save another spreadsheet as 'CSV UTF-8'."
    )


def root_of(place: str) -> Path:
    """Return the folder that the paths of a source's images start from."""
    return path if (path := opened(place)).is_dir() else path.parent


def list_source(source: DataSource) -> Listing:
    """Find each image's label and split, by today's rules."""
    path = opened(source.place)
    listing = (list_folder if path.is_dir() else list_table)(path, source)
    if source.corrections is not None:
        listing = corrected(listing, path_of(source.corrections))
    entries, warnings = with_eval_settled(listing.entries), listing.warnings
    if entries and all(is_mask(entry.path) for entry in entries):
        warnings += (f"Every image is in a folder of masks, as {entries[0].path} is.",)
    given = {SPLITS[entry.split] for entry in entries}
    drawn = tuple(name for name in SPLITS if name not in given)
    provenance = listing.provenance and replace(listing.provenance, drawn=drawn)
    return replace(listing, entries=entries, warnings=warnings, provenance=provenance)


def source_state(source: DataSource) -> str:
    """Hash the names of a source's images, the content of its tables, and the reading options.

    No reading rule affects the hash, so it changes only when the user changes the source.
    """
    if source.place in NAMED_SOURCES:
        return state_of_named(source.place)
    path = opened(source.place)
    images, others = contents_of(path) if path.is_dir() else ([], [""])
    tables = [
        path / name for name in others if not name or Path(name).suffix.lower() in TABLE_READERS
    ]
    tables += [path_of(source.corrections)] if source.corrections else []
    contents = [os.access(file, os.R_OK) and file.is_file() and sha256(file) for file in tables]
    return hashlib.sha256(ascii((images, contents, source[1:4])).encode()).hexdigest()
