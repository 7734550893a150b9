"""The state of the labelling, and every change that the page can make to it."""

import shutil
import threading
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from pipeline.data.objects import MAX_OBJECTS
from pipeline.data.sources.labels_file import (
    CONFIRMED,
    DRAWN,
    DROP,
    HELD_OUT,
    NO_CLASS,
    Place,
    Record,
)
from pipeline.data.sources.listing import MAX_CLASSES, class_matcher, some
from pipeline.label.book import LabelBook
from pipeline.label.messages import Groups
from pipeline.label.photos import Gathered, lot_of
from pipeline.label.pool import members_of, pool_of
from profiling.errors import InputError
from profiling.files import replacing

MOST_LETTERS = 100


class Change(NamedTuple):
    photo: int
    seen: str
    """The `version` of the photo's record that the page showed. If that has changed since, as it
    may in another tab, this change is not made."""
    label: str = ""
    status: str = ""
    marks: tuple[Place, ...] | None = None


class _Step(NamedTuple):
    before: dict[int, Record]
    after: dict[int, Record]
    classes: tuple[list[str], list[str]]


class Labelling:
    """Every method but `current` must be called inside `current`."""

    def __init__(
        self, book: LabelBook, gathered: Gathered, classes: Sequence[str], has_marks: bool
    ) -> None:
        self.book, self.photos, self.has_marks = book, gathered.in_random_order(), has_marks
        self.groups = self._known_groups()
        self.copies: list[list[int]] = []
        self.unreadable: set[int] = set()
        self.picked: set[int] = set()
        """The photos that have been shown for training, and so can never be tested on."""
        self._lock = threading.Lock()
        self._steps: list[_Step] = []
        self._index = {photo.path: index for index, photo in enumerate(self.photos)}
        self._found: Groups | None = None
        new = {self._index[x]: own for x, own in gathered.imported.items() if x not in book.records}
        new |= self._corrected(gathered)
        self.pool = self._pool()
        if not gathered.has_a_test_split and any(photo.dump for photo in self.photos):
            # A run would otherwise draw its test split from the photos that the teacher picks too.
            own = (i for i in new if not (self.photos[i].dump or self.record(i).split))
            drawn = (i for i in own if i in self.pool and not new[i].status)
            new |= {i: new[i]._replace(split="test", status=DRAWN) for i in drawn}
        known = book.settings.get("classes", [])
        named = [*known, *(class_matcher(known)(self._named(name)) for name in classes)]
        self._store(new, classes=list(dict.fromkeys(named)), has_marks=has_marks)
        self.pool = self._pool()

    @contextmanager
    def current(self, groups: Groups | None = None) -> Iterator[None]:
        """Hold the lock, with the file's latest content and the groups that have been found."""
        with self._lock:
            self.book.refresh()
            if groups and groups is not self._found:
                self._regroup(groups)
            yield

    def record(self, photo: int) -> Record:
        return self.book.records.get(self.photos[photo].path, Record())

    def version(self, photo: int) -> str:
        record = self.record(photo)
        decision = record.label, record.status in (NO_CLASS, DROP) and record.status, record.marks
        return lot_of(repr(decision), "version").hex()[:16] if self._is_decided(record) else ""

    def decided(self) -> dict[int, Record]:
        """The photos that the user has labelled, marked or set aside, in the order of doing so."""
        records = sorted(self.book.records.items(), key=lambda item: item[1].edit)
        return {
            self._index[x]: own for x, own in records if x in self._index and self._is_decided(own)
        }

    def undecided(self) -> list[int]:
        taken = self.decided().keys() | self.unreadable
        return [index for index in range(len(self.photos)) if index not in taken]

    @property
    def classes(self) -> list[str]:
        records = self.book.records.values()
        used = {x.label for x in records} | {mark[0] for x in records for mark in x.marks}
        return list(dict.fromkeys([*self.book.settings.get("classes", ()), *sorted(used - {""})]))

    def label(self, changes: Iterable[Change]) -> tuple[int | None, list[int]]:
        """Return the step's number for `undo`, and the photos that were changed elsewhere first."""
        records, conflicts, classes = {}, [], set(self.classes)
        for change in changes:
            names = {change.label, *(mark[0] for mark in change.marks or ())} - {""}
            if self.version(change.photo) != change.seen:
                conflicts.append(change.photo)
            elif unknown := names - classes:
                raise InputError(
                    f"There is no class {min(unknown)}. Was it renamed in another tab?"
                )
            else:
                records[change.photo] = self._changed(change)
        return self._step(records, self.classes) if records else None, conflicts

    def add_class(self, name: str) -> tuple[str, int | None]:
        """Return the class's name as it is stored, and the step that added it.

        A name that differs from a class's only in case is not added.
        """
        if (name := class_matcher(classes := self.classes)(self._named(name))) in classes:
            return name, None
        if len(classes) >= MAX_CLASSES:
            raise InputError(f"There can be at most {MAX_CLASSES:,} classes.")
        return name, self._step({}, [*classes, name])

    def rename(self, old: str, new: str) -> int:
        """Rename a class, or merge it into the class `new`. With no name, remove it if empty."""
        records, others = {}, [name for name in self.classes if name != old]
        new = new.strip() and class_matcher(others)(self._named(new))
        for photo, record in self.decided().items():
            marks = tuple((new if x == old else x, a, b, c, d) for x, a, b, c, d in record.marks)
            if record.label == old or marks != record.marks:
                records[photo] = record._replace(label=record.label and new, marks=marks)
        if old not in self.classes or (records and not new):
            raise InputError(f"{old} cannot be removed while it has labels. Merge it into another.")
        renamed = (new if name == old else name for name in self.classes)
        return self._step(records, others if not new or new in others else list(renamed))

    def undo(self, step: int) -> list[int]:
        """Put back each photo of a step that has not changed since. Return all its photos."""
        if not 0 <= step < len(self._steps):
            raise InputError(
                "That change was made before the server started, and cannot be undone."
            )
        before, after, (old, new) = self._steps[step]
        kept = {i: x for i, x in before.items() if self.record(i).decision == after[i].decision}
        added_since = [name for name in self.classes if name not in new]
        self._store(kept, classes=list(dict.fromkeys([*old, *added_since])))
        return list(before)

    def _known_groups(self) -> list[list[int]]:
        """Until the copies are found again, the groups are the source's and those in the file."""
        stored = [self.record(index).group for index in range(len(self.photos))]
        pairs = list(zip(self.photos, stored, strict=True))
        of_source = {photo.group: own for photo, own in pairs if photo.group and own}
        keys = (of_source.get(photo.group, photo.group) or own for photo, own in pairs)
        return members_of([key or index for index, key in enumerate(keys)])

    def _corrected(self, gathered: Gathered) -> dict[int, Record]:
        """Apply corrections to the rows of an existing file, unless the user has changed those."""
        records, kept = {}, []
        for path in gathered.corrected & self.book.records.keys():
            now, wanted = self.book.records[path], gathered.imported[path]
            if (now.label, now.status == DROP) == (wanted.label, wanted.status == DROP):
                continue
            if self.book.was_relabelled(path):
                kept.append(path)
            else:
                status = wanted.status or (now.status if now.status == DRAWN else "")
                records[self._index[path]] = now._replace(label=wanted.label, status=status)
        if kept:
            gathered.warnings.append(
                f"These photos keep the labels that you gave them in {self.book.file.name}, and "
                f"not those of --corrections: {some(sorted(kept))}."
            )
        return records

    def _is_decided(self, record: Record) -> bool:
        is_marked = self.has_marks and record.split and record.status != HELD_OUT
        return bool(record.label or is_marked or record.status in (NO_CLASS, DROP))

    def _named(self, name: str) -> str:
        name = unicodedata.normalize("NFC", name).strip()
        if not (name and name.isprintable() and len(name) <= MOST_LETTERS):
            raise InputError(f"A class needs a name of 1 to {MOST_LETTERS} printable characters.")
        return name

    def _changed(self, change: Change) -> Record:
        photo, status, before = change.photo, change.status, self.record(change.photo)
        has_marks = change.marks is not None and self.has_marks
        is_set_aside = status in ((DROP,) if self.has_marks else (DROP, NO_CLASS))
        if not (is_set_aside or has_marks or (change.label and not self.has_marks)):
            raise InputError("That change does not suit these photos. Load the page again.")
        if len(change.marks or ()) > MAX_OBJECTS:
            raise InputError(f"A photo can have at most {MAX_OBJECTS:,} points.")
        split = before.split
        if not self._is_decided(before):
            split = "test" if photo in self.pool and photo not in self.picked else "train"
        if not is_set_aside and status != CONFIRMED:
            is_drawn = split == "test" and not self._is_decided(before)
            status = (
                DRAWN if is_drawn else before.status if before.status in (DRAWN, CONFIRMED) else ""
            )
        label = "" if is_set_aside or self.has_marks else change.label
        marks = before.marks if change.marks is None else change.marks
        return Record(label, status, split, marks, before.notes)

    def _step(self, records: dict[int, Record], classes: list[str]) -> int:
        before = {photo: self.record(photo) for photo in records}
        self._steps.append(_Step(before, records, (self.classes, classes)))
        self._store(records | self._held_out_with(records), classes=classes)
        return len(self._steps) - 1

    def _held_out_with(self, records: Mapping[int, Record]) -> dict[int, Record]:
        """List the rest of each test photo's group, so that no run learns from it as unlabelled."""
        tested = (photo for photo, record in records.items() if record.split == "test")
        others = {other for photo in tested for other in self.groups[photo]} - records.keys()
        return {i: Record("", HELD_OUT, "test") for i in sorted(others) if not self.record(i).split}

    def _store(self, records: Mapping[int, Record], **settings: Any) -> None:
        for photo in (self.photos[index] for index, record in records.items() if record.split):
            if photo.needs_a_copy and not (copy := self.book.file.parent / photo.path).exists():
                with replacing(copy) as scratch:
                    shutil.copyfile(photo.file, scratch)
        changes = {
            self.photos[i].path: x._replace(group=self._group_of(i)) for i, x in records.items()
        }
        self.book.commit(changes, **settings)

    def _group_of(self, photo: int) -> str:
        """A group's id begins with a letter, or a spreadsheet could take it for a number."""
        first, *others = self.groups[photo]
        stored = (self.record(index).group for index in (photo, first, *others))
        if not self._found and (known := next(filter(None, stored), None)):
            return known
        return f"g{lot_of(self.photos[first].name, 'group').hex()[:12]}" if others else ""

    def _pool(self) -> set[int]:
        decided = self.decided()
        tested = {i for i in range(len(self.photos)) if self.record(i).split == "test"}
        trained = {i for i, x in decided.items() if x.split != "test" and x.status != DROP}
        return pool_of(self.photos, self.groups, tested, trained | self.picked)

    def _regroup(self, found: Groups) -> None:
        """A drawn test photo that turns out to have a copy in training moves to training."""
        self._found, self.groups = found, members_of(found.together)
        self.copies = [x for i, x in enumerate(members_of(found.copies)) if x[0] == i and x[1:]]
        self.unreadable.update(found.unreadable)
        self.pool, records = self._pool(), {}
        for photo, record in self.decided().items():
            if record.status == DRAWN and photo not in self.pool:
                records[photo] = record._replace(split="train", status="")
            elif record.group != self._group_of(photo):
                records[photo] = record
        tested = {i: x for i, x in self.decided().items() if x.split == "test" and i in self.pool}
        if records := records | self._held_out_with(tested):
            self._store(records)
