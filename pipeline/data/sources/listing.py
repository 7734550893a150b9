"""A source's files with their classes and splits, before any pixel is read."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from profiling.errors import InputError

MAX_IMAGES = 5_000_000
MAX_CLASSES = 25_000

SPLITS = ("train", "val", "test")
TRAIN, VAL, TEST, EVAL = range(4)
"""EVAL becomes VAL or TEST once the whole set is known: see `with_eval_settled`."""
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev"), VAL),
    **dict.fromkeys(("test", "testing"), TEST),
    **dict.fromkeys(("eval", "evaluation"), EVAL),
}
_CONTAINERS = frozenset(
    (
        *("image", "img", "jpeg", "jpg", "png", "file", "upload", "media", "mask", "annotation"),
        *("data", "dataset", "set", "all", "part", "batch", "fold", "shard", "chunk", "archive"),
        "jpegimage",
    )
)
_MASKS = re.compile("masks|trimaps|annotations|segmentation(s|class|object)", re.IGNORECASE)
_UNTAGGED = "nolabel", "unlabeled", "unlabelled", "untagged", "unannotated"
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".bmp", ".dib", ".gif", ".webp"),
    *(".tif", ".tiff", ".pbm", ".pgm", ".ppm", ".pnm", ".pfm", ".avif", ".heic", ".heif", ".jp2"),
    *(".j2k", ".jpx", ".tga", ".pcx", ".qoi", ".dds", ".ico", ".psd", ".sgi", ".fits"),
)


@dataclass(frozen=True, slots=True)
class Entry:
    """`path` is relative to the listing's root, or absolute. `split` indexes SPLITS."""

    path: str
    label: str
    split: int


@dataclass(frozen=True)
class Provenance:
    """Where a source's labels and splits came from, in words."""

    labels_from: str
    splits_from: str
    """Where the splits that were not drawn came from."""
    drawn: tuple[str, ...] = ()
    """The splits that the source lacks."""


@dataclass(frozen=True)
class Listing:
    root: Path
    entries: Sequence[Entry]
    warnings: tuple[str, ...] = ()
    provenance: Provenance | None = None
    left_out: dict[str, list[str]] = field(default_factory=dict)
    """The paths of the images that are not used, by the reason."""
    classes: Sequence[str] = ()
    """The classes in order, for a set that has an order of its own."""


def with_eval_settled(entries: Sequence[Entry]) -> list[Entry]:
    """`eval` is the test split, as Hugging Face has it, unless only validation is missing."""
    meant = VAL if {entry.split for entry in entries} & {VAL, TEST} == {TEST} else TEST
    return [replace(entry, split=meant) if entry.split == EVAL else entry for entry in entries]


def split_word(word: str) -> int | None:
    return _SPLIT_WORDS.get(word.lower())


def split_named(name: str) -> int | None:
    """The split that a name such as `Training`, `val2017` or `test_set` stands for."""
    words = (re.sub("(set|data)$", "", word) for word in re.findall("[a-z]+", name.lower()))
    found = set(map(split_word, words)) - {None}
    found = found - {EVAL} or found
    return found.pop() if len(found) == 1 else None


def words_of(name: str) -> list[str]:
    """Without its numbers. `TrainImages2` has two."""
    return re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())


def split_in(name: str) -> int | None:
    """As `split_named`, and also in a name such as `TrainImages`."""
    return split_named(" ".join(words_of(name)))


def is_mask(path: str) -> bool:
    """Whether it lies where sets keep the outlines of their photos' subjects."""
    return any(map(_MASKS.fullmatch, path.split("/")[:-1]))


def is_container(name: str) -> bool:
    """Whether a name such as `images` or `data_part_2` says nothing of what its images show."""
    if _MASKS.fullmatch(name):
        return True
    words = [word.removesuffix("s") for word in words_of(name)]
    return bool(words) and (_CONTAINERS.issuperset(words) or ("image" in words and "part" in words))


def is_split(name: str) -> bool:
    """Whether a name says no more than its split, as `test1` does and `test tube` does not."""
    words = (re.sub("(?<=.)(set|data)$", "", word) for word in words_of(name))
    rest = " ".join(word for word in words if split_word(word) is None)
    return split_in(name) is not None and (not rest or is_container(rest))


def is_untagged(name: str, others: Iterable[str]) -> bool:
    """Whether it is where a labelling tool puts the rest. Beside `label`, `no_label` is a class."""
    if "".join(words_of(name)) not in _UNTAGGED:
        return False
    others = set(others) - {name}
    return len(others) > 1 and not any(re.search("label|tag", other.lower()) for other in others)


def some(names: Iterable[str], most: int = 5) -> str:
    """The first few of `names`, for a message."""
    listed = list(names)
    rest = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest


def check_image_count(count: int, source: Path) -> None:
    if count > MAX_IMAGES:
        raise InputError(f"{source} is over the limit of {MAX_IMAGES:,} images. Give a sample.")


def number_classes(listing: Listing) -> tuple[tuple[str, ...], list[int], list[str]]:
    """Return the training split's classes, each entry's index among them, and warnings."""
    entries = listing.entries
    spelling = {label: _tidy(label) for label in {entry.label for entry in entries}}
    classes = listing.classes or sorted({spelling[e.label] for e in entries if e.split == TRAIN})
    _check_class_count(classes)

    exact, class_of = {name: index for index, name in enumerate(classes)}, class_matcher(classes)
    index_of = {label: exact[class_of(label)] for label in spelling if class_of(label) in exact}

    strays = {entry.label: entry.path for entry in entries if entry.label not in index_of}
    if strays:
        named = some(f"'{label}' ({path})" for label, path in sorted(strays.items()))
        raise InputError(
            f"These classes are not in the training split: {named}. "
            "Correct their names, give them training images, or remove them."
        )
    return tuple(classes), [index_of[entry.label] for entry in entries], list(_doubts(classes))


def _doubts(classes: Sequence[str]) -> Iterator[str]:
    """In a set of letters, `a` and `A` really are two classes, so none are merged."""
    for how, plain in (("letter case", str.casefold), ("how a number is written", plain_number)):
        if twins := [
            " / ".join(names) for names in grouped(plain, classes).values() if len(names) > 1
        ]:
            yield f"These differ only in {how}, and are read as separate classes: {some(twins)}."
    if gaps := [
        name for name in classes if name in ("NA", "N/A", "null", "NULL", "None", "-", "?")
    ]:
        yield f"These may stand for a missing label, and are read as classes: {some(gaps)}."


def plain_number(name: str) -> str:
    """A spreadsheet drops the zeros of `01`, and pandas writes `1.0` beside an empty cell."""
    return re.sub(r"^0*(\d+)([.,]0+)?$", r"\1", name)


def class_matcher(classes: Sequence[str]) -> Callable[[str], str]:
    """From a label to its class, in any letter case unless that is ambiguous; or else to itself."""
    loose = {
        key: names[0] for key, names in grouped(str.casefold, classes).items() if len(names) == 1
    }
    return cache(lambda label: loose.get(_tidy(label).casefold(), _tidy(label)))


def grouped(key: Callable[[str], str], names: Iterable[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups[key(name)].append(name)
    return groups


def _tidy(label: str) -> str:
    if re.search("[\ud800-\udfff]", label):
        raise InputError(f"The class folder {label!a} is not named in UTF-8. Rename it.")
    # macOS stores an accented letter as two code points, and other systems as one.
    return unicodedata.normalize("NFC", label).strip()


def _check_class_count(classes: Sequence[str]) -> None:
    if not classes:
        raise InputError("No image is in the training split. Name one split `train`.")
    if len(classes) == 1:
        raise InputError(
            f"The training images have only one class, '{classes[0]}', and a classifier needs two "
            "or more. Give a folder with a subfolder for each class, or a table of paths and "
            "labels."
        )
    if len(classes) > MAX_CLASSES:
        raise InputError(
            f"There are {len(classes):,} classes, over the limit of {MAX_CLASSES:,}. "
            "Check that the labels are classes and not the images' own names."
        )
