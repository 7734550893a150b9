"""Reading labels from class folders, which may be inside split folders or contain them."""

import filecmp
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from pipeline.data.sources.listing import (
    TEST,
    TRAIN,
    Entry,
    is_container,
    is_split,
    is_untagged,
    some,
    split_in,
    split_named,
    split_word,
    words_of,
)
from profiling.errors import InputError

BY_FOLDER = "--label-column folder"
_VERSIONS = {
    *("raw", "original", "copy", "backup", "augmented"),
    *("resized", "processed", "segmented", "grayscale"),
}
"""In a folder's name, these words suggest that it holds another version of the whole set."""


@dataclass(frozen=True)
class Folder:
    """The images under one folder. Their paths start at the source's root, and begin with `prefix`.

    `loose` has the images that lie directly in the folder, and `children` has those under each
    subfolder.
    """

    prefix: str
    loose: list[str]
    children: dict[str, list[str]]

    @classmethod
    def of(cls, prefix: str, paths: list[str]) -> "Folder":
        loose: list[str] = []
        children: dict[str, list[str]] = defaultdict(list)
        for path in paths:
            name, slash, _ = path[len(prefix) :].partition("/")
            (children[name] if slash else loose).append(path)
        return cls(prefix, loose, dict(children))

    def child(self, name: str) -> "Folder":
        return Folder.of(f"{self.prefix}{name}/", self.children[name])

    @property
    def paths(self) -> list[str]:
        return [*self.loose, *(path for paths in self.children.values() for path in paths)]

    def without(self, names: Collection[str]) -> "Folder":
        return replace(self, children={k: v for k, v in self.children.items() if k not in names})

    def holds_folders(self) -> bool:
        return sum(map(len, self.children.values())) > len(self.loose)

    def unwrapped(self) -> "Folder":
        """Descend through lone wrapper folders, such as the one that unpacking an archive adds."""
        if len(self.children) == 1 and (inner := self.child(*self.children)).holds_folders():
            return inner.unwrapped()
        return self


def split_folders(top: Folder) -> dict[str, int]:
    """Return the subfolders that are splits. Beside `bus` and `car`, `train` is a class instead."""
    found = ((name, (split_in if is_split(name) else split_named)(name)) for name in top.children)
    named = {name: split for name, split in found if split is not None}
    if len(named) == len(top.children) and {TRAIN} < set(named.values()):
        return named
    are_nested = any(top.child(name).holds_folders() for name in named)
    if are_nested and TRAIN in named.values():
        return named
    plain = {name: split for name, split in named.items() if is_split(name)}
    if len(set(plain.values())) > 1 or all(map(is_split, top.children)):
        return plain
    return named if are_nested else {}


def by_folders(root: Path, top: Folder) -> list[Entry]:
    """Label images by their class folders. A split that has no class folders gives no images."""
    if TRAIN not in split_folders(top).values():
        top = top.without([name for name in top.children if _is_held_out(top, name)]).unwrapped()
    if not split_folders(top):
        _refuse_a_wrapper(top := _classes_in(root, top))
    if not (splits := split_folders(top)):
        return list(as_they_are(top))
    labelled = {name: _classes_in(root, top.child(name).unwrapped()) for name in splits}
    trained = {c.casefold() for n, f in labelled.items() if splits[n] == TRAIN for c in f.children}
    for name, folder in list(labelled.items()):
        known = trained.intersection(map(str.casefold, folder.children)) and splits[name] != TRAIN
        is_wrapper = all(is_container(c) or is_split(c) for c in folder.children)
        is_unlabelled_test = splits[name] == TEST and len(folder.children) == 1 and trained
        if not known and (is_wrapper or is_unlabelled_test):
            del labelled[name]
    return list(_by_split({name: splits[name] for name in labelled}, labelled))


def _classes_in(root: Path, folder: Folder) -> Folder:
    """Return `folder` without the subfolders that hold untagged images or the classes again.

    Two subfolders that look like two copies of one set are refused.
    """
    names = set(folder.children)
    inner = {name: set(folder.child(name).unwrapped().children) for name in names}
    others = {
        name
        for name in names
        if is_untagged(name, names)
        or (
            len(inner[name] & (names - {name})) >= max(2, len(inner[name]) / 2) > 0
            and not folder.child(name).loose
        )
    }
    if len(others) < len(names) and others:
        return _classes_in(root, folder.without(others).unwrapped())
    for first, second in pairwise(sorted(names, key=lambda name: (sorted(inner[name]), name))):
        shared = inner[first] if inner[first] == inner[second] else set()
        if len(shared) > 1 and not folder.child(first).loose and not all(map(is_split, shared)):
            if not split_folders(folder) and _are_one_set(root, folder, first, second):
                raise InputError(
                    f"{folder.prefix}{first} and {folder.prefix}{second} both hold the folders "
                    f"{some(sorted(shared))}, so they look like two copies of one set. Give one of "
                    f"them as the data or, if they are themselves classes, add {BY_FOLDER}."
                )
            break
    return folder


def _refuse_a_wrapper(top: Folder) -> None:
    """Refuse a folder that holds a whole set beside a few stray images.

    Otherwise the whole set would be read as one class, and the stray images as another.
    """
    nested = [name for name in top.children if top.child(name).holds_folders()]
    inner = top.child(nested[0]).unwrapped().children if len(nested) == 1 else {}
    if len(inner) > 1 and re.search("data|images", nested[0], re.IGNORECASE):
        raise InputError(
            f"{top.prefix}{nested[0]} holds the folders {some(sorted(inner))}, and has other "
            f"images beside it. Give it as the data or, if it is itself a class, add {BY_FOLDER}."
        )


def _is_held_out(folder: Folder, name: str) -> bool:
    """Whether the subfolder `name` is an unlabelled split that lies beside class folders.

    In that position, a folder called `valid` or `dev` is more likely to be a class.
    """
    may_be_a_class = not is_split(name) or name.lower() in ("valid", "dev", "evaluation")
    if may_be_a_class or split_in(name) == TRAIN:
        return False
    rest = folder.without([name]).unwrapped()
    inner = folder.child(name).unwrapped()
    return len(rest.children) > 1 and inner.children.keys().isdisjoint(rest.children)


def _are_one_set(root: Path, folder: Folder, *names: str) -> bool:
    if any(map(is_container, names)):
        return True
    first, second = (
        {path[len(inner.prefix) :]: path for path in inner.paths}
        for inner in (folder.child(name).unwrapped() for name in names)
    )
    shared = sorted(first.keys() & second.keys())
    if shared and any(_VERSIONS.intersection(words_of(name)) for name in names):
        return True
    sample = shared[:: max(1, len(shared) // 5)]
    with suppress(OSError):
        are_equal = (filecmp.cmp(root / first[p], root / second[p], False) for p in sample)
        return bool(sample) and all(are_equal)
    return False


def _by_split(splits: dict[str, int], folders: dict[str, Folder]) -> Iterator[Entry]:
    name_of = {split: name for name, split in splits.items()}
    for name, split in splits.items():
        if name != name_of[split]:
            raise InputError(
                f"The folders {name} and {name_of[split]} both name one split. Merge them, or move "
                "one away."
            )
        for label, paths in folders[name].children.items():
            yield from (Entry(path, label, split) for path in paths)


def as_they_are(top: Folder) -> Iterator[Entry]:
    """Read every folder as a split or a class, without guessing that any is something else."""
    splits = {name: split for name in top.children if (split := split_named(name)) is not None}
    # `train` beside `bus` and `car` is a class: what makes it a split is the folders inside it.
    are_all_splits = None not in map(split_word, top.children)
    if are_all_splits or any(top.child(name).holds_folders() for name in splits):
        yield from _by_split(splits, {name: top.child(name).unwrapped() for name in splits})
        return

    for label, paths in top.children.items():
        inner = top.child(label)
        if not inner.loose and None not in map(split_word, inner.children):
            for name, members in inner.children.items():
                yield from (Entry(path, label, split_word(name) or TRAIN) for path in members)
        else:
            yield from (Entry(path, label, TRAIN) for path in paths)
