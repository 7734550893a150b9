"""Class folders, with or without splits."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from pipeline.data.listing import (
    IMAGE_SUFFIXES,
    SPLIT_WORDS,
    SPLITS,
    TRAIN,
    Entry,
    Listing,
    check_image_count,
    some,
    split_named,
)
from profiling.errors import InputError

LEFTOVER_FOLDERS = frozenset(
    ("__macosx", "@eadir", "$recycle.bin", "system volume information", "lost+found", "paxheader")
)


@dataclass(frozen=True)
class Folder:
    """The images under a folder, as paths from the source's root in which it is `prefix`."""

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

    def holds_folders(self) -> bool:
        return sum(map(len, self.children.values())) > len(self.loose)

    def unwrapped(self) -> "Folder":
        """Go down through the lone folder that unpacking an archive adds."""
        if len(self.children) == 1 and (inner := self.child(*self.children)).holds_folders():
            return inner.unwrapped()
        return self


def list_folder(root: Path) -> Listing:
    paths = []
    for path in _walk(root, "", frozenset()):
        paths.append(path)
        check_image_count(len(paths), root)
    entries = list(_entries(Folder.of("", paths).unwrapped()))

    if len({entry.label for entry in entries}) < 2 and (tables := sorted(root.glob("*.csv"))):
        raise InputError(f"{root} has no class folders. If {tables[0]} has the labels, give that.")
    if not entries:
        raise InputError(
            f"{root} has no images in class folders. Arrange them as CLASS/IMAGE or "
            "train/CLASS/IMAGE, or give a CSV of paths and labels."
        )
    if len(entries) == len(paths):
        return Listing(root, entries)
    outside = sorted(set(paths).difference(entry.path for entry in entries))
    warning = f"Images outside the class folders are not used: {some(outside, 3)}."
    return Listing(root, entries, (warning,))


def _entries(top: Folder) -> Iterator[Entry]:
    splits = {name: split for name in top.children if (split := split_named(name)) is not None}
    # `train` beside `bus` and `car` is a class: what makes it a split is the folders inside it.
    if any(top.child(name).holds_folders() for name in splits) or all(
        name.lower() in SPLIT_WORDS for name in top.children
    ):
        name_of = {split: name for name, split in splits.items()}
        for name, split in splits.items():
            if name != name_of[split]:
                raise InputError(
                    f"The folders {name} and {name_of[split]} both name the {SPLITS[split]} "
                    "split. Merge them, or move one away."
                )
            for label, paths in top.child(name).unwrapped().children.items():
                yield from (Entry(path, label, split) for path in paths)
        return

    for label, paths in top.children.items():
        inner = top.child(label)
        if not inner.loose and all(name.lower() in SPLIT_WORDS for name in inner.children):
            for name, members in inner.children.items():
                yield from (Entry(path, label, SPLIT_WORDS[name.lower()]) for path in members)
        else:
            yield from (Entry(path, label, TRAIN) for path in paths)


def _walk(folder: Path, prefix: str, ancestors: frozenset[Path]) -> Iterator[str]:
    """Yield the images below `folder` in order of name, following links but never in a circle."""
    real = folder.resolve()
    if real in ancestors:
        return
    try:
        with os.scandir(folder) as scan:
            names = sorted(
                (item.name, item.is_dir())
                for item in scan
                if not item.name.startswith(".") and item.name.lower() not in LEFTOVER_FOLDERS
            )
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}. Mend or move it.") from error
    for name, is_folder in names:
        if is_folder:
            yield from _walk(folder / name, f"{prefix}{name}/", ancestors | {real})
        elif name.lower().endswith(IMAGE_SUFFIXES) or _is_misnamed_image(folder / name):
            yield prefix + name


def _is_misnamed_image(path: Path) -> bool:
    """Pictures saved from the web often have no suffix, or a wrong one."""
    if not path.is_file():
        return False
    try:
        Image.open(path, formats=("JPEG", "PNG", "GIF", "WEBP")).close()
    except (OSError, ValueError):
        return False
    except Image.DecompressionBombError:
        pass  # An image all the same, which is refused by name when it is measured.
    return True
