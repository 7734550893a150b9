"""Finding where a folder's labels are: in its folders' names, in tables, or in its files' names."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from pipeline.data.sources.archives import is_archive
from pipeline.data.sources.folders import BY_FOLDER, Folder, as_they_are, by_folders, split_folders
from pipeline.data.sources.listing import TEST, TRAIN, VAL, Entry, Listing, is_container, some
from pipeline.data.sources.names import by_names
from pipeline.data.sources.tables.files import Files, split_of_place
from pipeline.data.sources.tables.formats import TABLE_READERS, NoLabelsError
from pipeline.data.sources.tables.labels import Labels, read_table, split_by_folders
from pipeline.data.sources.walking import Contents, contents_of
from pipeline.settings.schema import DataSource
from profiling.errors import InputError

MOST_TABLES = 12
"""In one folder. More are each image's own notes."""
MOST_DEPTH = 2
MIXED = 0.1
"""A table that labels this share of the images otherwise than their folders is another reading."""
_NOT_LABELS = re.compile(r"submission|predictions|^(readme|licen[cs]e|credits|attribution|~\$)")


def list_folder(root: Path, source: DataSource) -> Listing:
    contents = contents_of(root)
    top = Folder.of("", contents.images).unwrapped()
    if (source.label_column or "").lower() == "folder":
        entries, warnings = list(as_they_are(top)), list[str]()
    else:
        entries, warnings = _Reader(root, contents, top, source).read()
    if not entries:
        packed = [path for path in contents.others if is_archive(Path(path))]
        archives = f" Or give one of its archives: {some(packed)}." if packed else ""
        raise InputError(
            f"{root} has no images in class folders, no table that labels its images, and no "
            "labels in their names. Arrange them as CLASS/IMAGE or train/CLASS/IMAGE, or add a CSV "
            f"of paths and labels.{archives}"
        )
    if outside := sorted(set(contents.images).difference(entry.path for entry in entries)):
        folders = dict.fromkeys(str(PurePosixPath(path).parent) for path in outside)
        named = f"{len(outside):,} in {some(folders)}, such as {outside[0]}"
        warnings.append(
            f"Images without a class are not used: "
            f"{some(outside, 3) if len(outside) <= 3 else named}. If every folder is a class, add "
            f"{BY_FOLDER}."
        )
    return Listing(root, entries, tuple(dict.fromkeys(warnings)))


@dataclass
class _Reader:
    root: Path
    contents: Contents
    top: Folder
    source: DataSource

    def __post_init__(self) -> None:
        self.files = Files(self.root, self.contents.images)
        self.warnings: list[str] = []

    def read(self) -> tuple[list[Entry], list[str]]:
        if self.source.label_column or self.source.path_column:
            return self.by_tables(), self.warnings
        for reading in READINGS:
            self.warnings = []
            if entries := reading(self):
                return entries, self.warnings
        return [], []

    def by_class_folders(self) -> list[Entry]:
        entries, self.warnings = by_folders(self.root, self.top)
        classes = {entry.label for entry in entries}
        are_classes = len(classes) > 1 and not all(map(is_container, classes))
        return self._completed(entries) if are_classes else []

    def by_tables(self) -> list[Entry]:
        return split_by_folders(_joined(self._tables(must_read=True)))

    def by_any_folders(self) -> list[Entry]:
        entries, self.warnings = by_folders(self.root, self.top)
        classes = sorted({entry.label for entry in entries})
        if classes and all(map(is_container, classes)) and re.search("(?i)image|img", str(classes)):
            tables = f" ({some(self._candidates())} named none)" if self._candidates() else ""
            raise InputError(
                f"The folders {some(classes)} of {self.root} do not look like classes, and no "
                f"table labels their images{tables}. Add one or, if they are classes, {BY_FOLDER}."
            )
        return entries

    def _candidates(self) -> list[str]:
        by_folder = defaultdict(list)
        for path in map(PurePosixPath, self.contents.others):
            if path.suffix.lower() in TABLE_READERS:
                by_folder[path.parent].append(path)
        depth = self.top.prefix.count("/") + MOST_DEPTH
        return [
            str(path)
            for folder, paths in by_folder.items()
            if len(paths) <= MOST_TABLES and len(folder.parts) <= depth
            for path in paths
            if not _NOT_LABELS.search(path.name.lower())
        ]

    def _tables(self, must_read: bool) -> dict[str, Labels]:
        """Those that label images. One at fault gets a warning, unless the labels depend on it."""
        found, faults = {}, {}
        for name in self._candidates():
            split = split_of_place(name.removeprefix(self.top.prefix))
            try:
                found[name] = read_table(self.root / name, self.files, self.source, split)
            except NoLabelsError:
                continue
            except InputError as error:
                faults[name] = split, error
        # Not a legend of classes, nor a list of test images that all have one made-up label.
        for is_likelier in (self._names_images, _has_classes, lambda labels: labels.has_heading):
            found = {name: labels for name, labels in found.items() if is_likelier(labels)} or found
        for name, (split, fault) in faults.items():
            if must_read and (not found or split in (TRAIN, VAL)):
                raise fault
            if split != TEST:  # A competition's test.csv has all but the labels.
                self.warnings.append(f"{name} is not used. {fault}")
        self.warnings += [w for labels in found.values() for w in labels.warnings if must_read]
        return found

    def _names_images(self, labels: Labels) -> bool:
        return any(self.files.as_written(entry.path, "") for entry in labels.entries)

    def _completed(self, entries: list[Entry]) -> list[Entry]:
        """Class folders, with what tables add: splits, and the labels of a split that has none."""
        label_of = {entry.path: entry.label for entry in entries}
        tables, classes = self._tables(must_read=False), set(label_of.values())
        held_out: dict[str, int] = {}
        for name, labels in tables.items():
            if not _cuts_across(labels.entries, label_of):
                held_out |= {e.path: e.split for e in labels.entries if e.split != TRAIN}
                continue
            differ = (
                f"The folders of {self.root} ({some(sorted(classes))}) and {name} label its images "
                f"differently. For the table's labels, give {self.root / name} as the data."
            )
            if labels.has_heading:
                raise InputError(f"{differ} For the folders', add {BY_FOLDER}.")
            self.warnings.append(f"{differ} The folders' are used.")
        if all(entry.split == TRAIN for entry in entries) and label_of.keys() - held_out.keys():
            entries = [replace(entry, split=held_out.get(entry.path, TRAIN)) for entry in entries]
        for name, split in split_folders(self.top).items():
            paths = set(self.top.children[name])
            if split == TRAIN or not paths.isdisjoint(label_of):
                continue
            found = (
                [replace(e, split=split) for e in t.entries if e.path in paths]
                for t in tables.values()
                if _has_classes(t)
            )
            matching = (own for own in found if {entry.label for entry in own} & classes)
            tabled = next(matching, list[Entry]())
            entries = entries + (tabled or by_names(sorted(paths), split, classes))
        return entries

    def by_file_names(self) -> list[Entry]:
        splits = split_folders(self.top)
        parts = [(self.top.children[name], split) for name, split in splits.items()]
        trained = [path for paths, split in parts if split == TRAIN for path in paths]
        entries = by_names(trained or self.top.paths, TRAIN)
        classes = {entry.label for entry in entries}
        self.warnings.append(
            f"The classes are read from the files' names: {some(sorted(classes))}."
        )
        held_out = (part for part in parts if part[1] != TRAIN and trained and classes)
        return entries + [entry for part in held_out for entry in by_names(*part, classes)]


READINGS = (
    _Reader.by_class_folders,
    _Reader.by_tables,
    _Reader.by_file_names,
    _Reader.by_any_folders,
)
"""The first that finds labels is taken."""


def _has_classes(labels: Labels) -> bool:
    is_a_test = all(entry.split == TEST for entry in labels.entries)
    return not is_a_test or len({entry.label for entry in labels.entries}) > 1


def _cuts_across(entries: Sequence[Entry], folder_of: Mapping[str, str]) -> bool:
    """A table that only renames the folders, or groups them, agrees with them."""
    labels: dict[str, Counter[str]] = defaultdict(Counter)
    for entry in (entry for entry in entries if entry.path in folder_of):
        labels[folder_of[entry.path]][entry.label] += 1
    others = sum(counts.total() - max(counts.values()) for counts in labels.values())
    return others > MIXED * len(folder_of)


def _joined(tables: Mapping[str, Labels]) -> list[Entry]:
    first: dict[str, tuple[str, Entry]] = {}
    for name, labels in tables.items():
        for entry in labels.entries:
            other, before = first.setdefault(entry.path, (name, entry))
            if other != name and before != entry:
                raise InputError(
                    f"{other} and {name} both label {entry.path}, in different ways. Give the one "
                    "to use as the data, or move the other away."
                )
    entries = dict.fromkeys(entry for labels in tables.values() for entry in labels.entries)
    return sorted(entries, key=lambda entry: (entry.path, entry.split))
