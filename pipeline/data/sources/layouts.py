"""Finding a folder's labels, which may be in subfolders' names, in tables, or in file names."""

import posixpath
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path

from pipeline.config.source import DataSource
from pipeline.data.objects import LOCATE
from pipeline.data.sources.folders import BY_FOLDER, Folder, as_they_are, by_folders, split_folders
from pipeline.data.sources.groups import with_groups
from pipeline.data.sources.listing import (
    TRAIN,
    Entry,
    Listing,
    Provenance,
    is_container,
    is_split,
    some,
)
from pipeline.data.sources.names import by_names, by_pattern, offered_patterns
from pipeline.data.sources.not_classes import (
    INNER_FOLDER,
    by_inner_folders,
    catalogue_among,
    masks_among,
)
from pipeline.data.sources.objects import OBJECT_READERS
from pipeline.data.sources.objects.marks import Annotations, Marked
from pipeline.data.sources.objects.placing import placed
from pipeline.data.sources.objects.tabled import about_unused_places, has_places, marked_in
from pipeline.data.sources.tables.choosing import Tables, has_classes, joined
from pipeline.data.sources.tables.files import Files
from pipeline.data.sources.tables.formats import TABLE_READERS
from pipeline.data.sources.tables.group_columns import group_columns
from pipeline.data.sources.tables.labels import heads_labels, read_labels, split_by_folders
from pipeline.data.sources.tables.split_lists import split_of_list
from pipeline.data.sources.tables.table import Table
from pipeline.data.sources.unread import about_annotations, about_unread
from pipeline.data.sources.walking import contents_of
from profiling.errors import InputError

MIXED = 0.1
"""A table conflicts with the class folders if it labels more than this share differently."""
FOLDERS, FILE_NAMES = "the folders", "the files' names"
_PATTERN, _NO_CLASS = "--label-pattern", "without a class"


def list_table(file: Path, source: DataSource) -> Listing:
    table, unlabelled = Table(file.name, Files(file.parent, None), source), []
    if _may_have_objects(source) and has_places(table):
        listed, warnings = placed(file.parent, marked_in(table, None))
    else:
        listed, warnings = (labels := read_labels(table, None)).entries, labels.warnings(file.name)
        unlabelled = [*labels.unlabelled]
        warnings += about_unused_places(file.name, table)
    entries = split_by_folders(listed)
    beside = sorted(p.name for p in file.parent.glob("[!.]*") if p.suffix.lower() in TABLE_READERS)
    named = (name for name in beside if "split" in name.lower() or split_of_list(name) is not None)
    lists = [name for name in named if name != file.name]
    if lists and all(entry.split == TRAIN for entry in entries):
        warnings.append(f"To use the splits in {some(lists)}, give {file.parent} as the data.")
    splits_from = file.name if entries == listed else FOLDERS
    provenance = Provenance(_PATTERN if source.label_pattern else file.name, splits_from)
    left_out = {_NO_CLASS: unlabelled}
    listing = Listing(file.parent, entries, tuple(warnings), provenance, left_out)
    return with_groups(listing, group_columns([table], source), source)


def list_folder(root: Path, source: DataSource, only: tuple[str, ...]) -> Listing:
    reader = _Reader(root, source, only)
    if not (entries := reader.labelled()) and source.task == LOCATE:
        raise reader.refusal(
            f"{source.place} has no boxes or points that can be read. Give them as YOLO's text "
            "files, Pascal VOC's XML, COCO's JSON, or a table of path,x,y,label."
        )
    if not entries:
        raise reader.refusal(
            f"{source.place} has no images in class folders, no table that labels its images, and "
            "no clear labels in their names. Arrange them as CLASS/IMAGE or train/CLASS/IMAGE, or "
            "add a CSV of paths and labels."
        )
    left_out, warnings = reader.left_out, reader.warnings
    labelled = {entry.path for entry in entries}
    entries, lists = reader.tables.split(entries, reader.labels_from == FOLDERS)
    left_out[_NO_CLASS] = sorted(set(reader.photos) - labelled)
    left_out["in no list"] = sorted(labelled.difference(entry.path for entry in entries))
    could_help = reader.labels_from == FOLDERS and not (lists or reader.column)
    could_help = could_help and not split_folders(reader.top)
    advice = f" If these images are a class, add {BY_FOLDER}." if could_help else ""
    for reason, paths in left_out.items():
        folders = dict.fromkeys(posixpath.dirname(path) or "." for path in paths)
        place = some(folders) if len(folders) < 4 else posixpath.commonpath(folders) or "."
        named = f"{len(paths):,} in {place}, such as {paths[0]}" if paths[3:] else some(paths)
        is_unmarked = reason == _NO_CLASS and entries and entries[0].objects is not None
        why = f"with no annotation in {reader.labels_from}" if is_unmarked else reason
        warnings += [f"Images {why} are not used: {named}.{advice}"] if paths else []
    provenance = Provenance(reader.labels_from, some(lists) or reader.splits_from)
    said, unread = tuple(dict.fromkeys(warnings)), reader.tables.unread
    listing = Listing(root, entries, said, provenance, left_out, unread=unread)
    return with_groups(listing, reader.tables.group_columns, source)


def _may_have_objects(source: DataSource) -> bool:
    """A column or a pattern of labels asks for whole images, unless the task says otherwise."""
    return source.task == LOCATE or not (source.label_column or source.label_pattern)


class _Reader:
    def __init__(self, root: Path, source: DataSource, only: tuple[str, ...]) -> None:
        self.root, self.source = root, source
        images, others = contents_of(self.root)
        self.others = [path for path in others if path.lower().endswith(only)]
        self.column = (self.source.label_column or "").lower()
        self.left_out: dict[str, list[str]] = {}
        if self.column != "folder":
            self.left_out["that are masks"] = masks_among(self.root, images)
            self.left_out["of a catalogue"] = list(catalogue_among(images))
        no_photos = {path for paths in self.left_out.values() for path in paths}
        self.photos = [path for path in images if path not in no_photos]
        self.top = Folder.of("", self.photos).unwrapped()
        self.labels_from = self.splits_from = FOLDERS
        self.warnings: list[str] = []
        files = Files(self.root, self.photos)
        self.tables = Tables(files, self.others, self.top.prefix, self.source, self.warnings)

    def labelled(self) -> list[Entry]:
        if self.source.task == LOCATE:
            return self.by_objects()
        if self.source.label_pattern:
            return self.by_pattern(self.source.label_pattern)
        if self.column == "folder":
            return list(as_they_are(self.top))
        if self.column == INNER_FOLDER:
            return by_inner_folders(by_folders(self.root, self.top), always=True)[0]
        if self.column:
            return self.by_tables()
        if self.source.path_column:
            return self.by_objects() or self.by_tables()
        return next(filter(None, (reading(self) for reading in READINGS)), [])

    def refusal(self, reason: str, unread: list[str] | None = None) -> InputError:
        """Add the patterns that fit the images' names, and the files that were not read."""
        unread = unread or about_unread(self.root, self.tables.unread)
        return InputError(" ".join([reason, *unread, *self._offers("the names hold the labels")]))

    def by_pattern(self, pattern: str) -> list[Entry]:
        self.labels_from = _PATTERN
        if not (entries := by_pattern(self.photos, pattern)) and self.photos:
            raise self.refusal(f"--label-pattern {pattern} fits no path, such as {self.photos[0]}.")
        splits = split_folders(self.top).items()
        split_of = {path: split for name, split in splits for path in self.top.children[name]}
        if TRAIN not in split_of.values():
            return split_by_folders(entries)
        return [replace(entry, split=split_of.get(entry.path, TRAIN)) for entry in entries]

    def by_class_folders(self) -> list[Entry]:
        try:
            entries = by_folders(self.root, self.top)
        except InputError:
            if self._objects:  # Its folders of images need not be in the form of classes.
                return []
            raise
        classes = {entry.label for entry in entries}
        if len(classes) < 2 or all(is_container(name) or is_split(name) for name in classes):
            return []
        with suppress(InputError):  # Faulty boxes do not matter if the folders give the labels.
            if self._objects and not _agree(self._objects.images, entries):
                return []
        entries, warnings = by_inner_folders(entries, always=False)
        self.warnings += warnings
        return self._completed(entries)

    @cached_property
    def _objects(self) -> Annotations | None:
        return next(filter(None, (read(self.tables) for read in OBJECT_READERS)), None)

    def by_objects(self) -> list[Entry]:
        """Unless the task is given, a table that labels the whole images comes first."""
        tables = (table for table, _ in self.tables.tables.values() if not has_places(table))
        if (self.source.task != LOCATE and any(map(heads_labels, tables))) or not self._objects:
            return []
        listed, warnings = placed(self.root, self._objects.images)
        entries, self.labels_from = split_by_folders(listed), self._objects.origin
        self.splits_from = self.labels_from if entries == listed else FOLDERS
        self.warnings += warnings
        self.tables.accounted_for |= {*self._objects.files}
        return entries

    def by_tables(self) -> list[Entry]:
        tables = self.tables.with_labels(must_read=True)
        for name, (table, _) in self.tables.tables.items():
            self.warnings += about_unused_places(name, table)
        entries = split_by_folders(tabled := joined(tables))
        self.warnings += [w for name, labels in tables.items() for w in labels.warnings(name)]
        self.tables.accounted_for |= tables.keys()
        self.labels_from = some(tables) or FOLDERS
        self.splits_from = self.labels_from if entries == tabled else FOLDERS
        return entries

    def by_any_folders(self) -> list[Entry]:
        entries, self.labels_from = by_folders(self.root, self.top), FOLDERS
        classes = sorted({entry.label for entry in entries})
        if classes and all(map(is_container, classes)) and re.search("(?i)image|img", str(classes)):
            tables = some(self.tables.candidates())
            raise self.refusal(
                f"The folders {some(classes)} of {self.root} do not look like classes, and no "
                f"table labels their images{tables and f' (tried: {tables})'}. Add a table of "
                f"paths and labels or, if the folders are classes, add {BY_FOLDER}."
            )
        return entries

    def _completed(self, entries: list[Entry]) -> list[Entry]:
        """Add what tables say to the `entries` from class folders.

        A table can give the splits, and it can label the images of a split that has no class
        folders.
        """
        label_of = {entry.path: entry.label for entry in entries}
        tables, classes = self.tables.with_labels(must_read=False), set(label_of.values())
        held_out: dict[str, int] = {}
        for name, labels in tables.items():
            if not _cuts_across(labels.entries, label_of):
                held_out |= {e.path: e.split for e in labels.entries if e.split != TRAIN}
                continue
            self.tables.accounted_for.add(name)
            is_a_file, option = (self.root / name).is_file(), shlex.quote(labels.heading)
            way = (
                f"give {self.root / name} as the data"
                if is_a_file
                else f"add --label-column {option}"
            )
            differ = (
                f"The folders of {self.root} ({some(sorted(classes))}) and {name} label its images "
                f"differently. For the table's labels, {way}."
            )
            if labels.columns.has_heading:
                raise InputError(f"{differ} To use the folders' names, add {BY_FOLDER}.")
            self.warnings.append(f"{differ} The folders' names are used as the labels.")
        if all(entry.split == TRAIN for entry in entries) and label_of.keys() - held_out.keys():
            entries = [replace(entry, split=held_out.get(entry.path, TRAIN)) for entry in entries]
        for name, split in split_folders(self.top).items():
            paths = set(self.top.children[name])
            if split == TRAIN or not paths.isdisjoint(label_of):
                continue
            found = (
                [replace(e, split=split) for e in t.entries if e.path in paths]
                for t in tables.values()
                if has_classes(t)
            )
            matching = (own for own in found if {entry.label for entry in own} & classes)
            tabled = next(matching, list[Entry]())
            entries = entries + (tabled or by_names(sorted(paths), split, classes))
        return entries

    def by_file_names(self) -> list[Entry]:
        self._refuse_unread_annotations()
        parts = [(self.top.children[name], own) for name, own in split_folders(self.top).items()]
        trained = [path for paths, split in parts if split == TRAIN for path in paths]
        entries = by_names(trained or self.top.paths, TRAIN)
        classes = {entry.label for entry in entries}
        if classes:
            self.labels_from = FILE_NAMES
            said = f"The classes are read from {self.labels_from}: {some(sorted(classes))}."
            self.warnings.append(" ".join([said, *self._offers("that is wrong", classes)]))
        held_out = (part for part in parts if part[1] != TRAIN and trained and classes)
        return entries + [entry for part in held_out for entry in by_names(*part, classes)]

    def _refuse_unread_annotations(self) -> None:
        """Names are only a guess, so they never stand in for files that could hold the labels."""
        others = (path for path in self.tables.unread if not self.tables.is_a_plain_list(path))
        if self.photos and (unread := about_annotations(self.root, others, self.photos)):
            raise self.refusal(
                f"The labels of {self.source.place} seem to be in files that cannot be read, and "
                "no class folders or table give them.",
                unread,
            )

    def _offers(self, condition: str, guessed: Collection[str] = ()) -> list[str]:
        trained = (
            self.top.children[x] for x, own in split_folders(self.top).items() if own == TRAIN
        )
        offers = offered_patterns([*chain(*trained)] or self.photos, guessed)
        return [f"If {condition}, choose a pattern: {'; '.join(offers[:4])}."] if offers else []


READINGS = (
    _Reader.by_class_folders,
    _Reader.by_objects,
    _Reader.by_tables,
    _Reader.by_file_names,
    _Reader.by_any_folders,
)
"""These are tried in order, and the first that finds any labels is used."""


def _agree(images: Sequence[Marked], entries: Sequence[Entry]) -> bool:
    """Whether boxes only show where each image's own class is, as they do in a set of breeds.

    They do not if the images of one folder have objects of several classes, or if most images have
    several objects of the same class in every folder.
    """
    marked = [Entry(x.path, mark.label, TRAIN) for x in images for mark in x.marks]
    are_counted = 2 * sum(len(x.marks) != 1 for x in images) > len(entries)
    if are_counted and len({entry.label for entry in marked}) == 1:
        return False
    return not _cuts_across(marked, {entry.path: entry.label for entry in entries})


def _cuts_across(entries: Sequence[Entry], folder_of: Mapping[str, str]) -> bool:
    """Whether a table's labels conflict with the folders. Renaming or merging them does not."""
    labels: dict[str, Counter[str]] = defaultdict(Counter)
    for entry in (entry for entry in entries if entry.path in folder_of):
        labels[folder_of[entry.path]][entry.label] += 1
    others = sum(counts.total() - max(counts.values()) for counts in labels.values())
    return others > MIXED * len(folder_of)
