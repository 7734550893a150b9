"""Reading labels from file names such as `cat.1.jpg`, `american_bulldog_10.jpg` or `7-dog.png`."""

import re
from collections.abc import Collection, Sequence
from pathlib import PurePosixPath

from pipeline.data.sources.listing import Entry, is_mask, is_split

_PATTERNS = (
    r"(?P<label>.+)-!-\d+",  # Teachable Machine names its files like this.
    r"(?P<label>[^.]*[^\W\d_][^.]*)\..+",
    r"(?P<label>.*[^\W\d_])[\s_(-]*\d[\d\s_()-]*",
    r"\d[\d\s_-]*(?P<label>[^\W\d_]\D*)",
)
_CAMERA = re.compile(
    r"(img|image|dsc[nf]?|_?mg|pxl|pict?|picture|photo|frame|screenshot|scan|gopr|dji|vid|p|id|"
    r"whatsapp|snapchat|signal|received|screen|capture|file|download|untitled|sample|cam|camera)s?($|[\W\d_])",
    re.IGNORECASE,
)
IMAGES_A_CLASS = 3
"""If the labels have fewer images than this on average, they name images and not classes."""


def by_names(paths: Sequence[str], split: int, classes: Collection[str] = ()) -> list[Entry]:
    """Label the images by their names, or return nothing if no pattern fits nearly all of them.

    For a held-out split, pass the training split's `classes`. At least one label must then be among
    them.
    """
    paths = [path for path in paths if not is_mask(path)] or paths
    for pattern in _PATTERNS:
        matches = ((path, re.fullmatch(pattern, _stem(path))) for path in paths)
        entries = [Entry(path, match["label"], split) for path, match in matches if match]
        labels = {entry.label for entry in entries}
        if len(entries) < 0.95 * len(paths):
            continue
        if classes:
            if {label.casefold() for label in labels} & {name.casefold() for name in classes}:
                return entries
        elif 2 <= len(labels) <= len(entries) / IMAGES_A_CLASS:
            meaningless = [label for label in labels if _CAMERA.match(label) or is_split(label)]
            if 2 * len(meaningless) < len(labels):
                return entries
    return []


def _stem(path: str) -> str:
    return re.sub(r"(?i)( -)? copy\b.*", "", PurePosixPath(path).stem)
