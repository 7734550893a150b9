"""Warnings about a set's images: conflicting labels, leaks between splits, and lost detail."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.data.sources.listing import TEST, TRAIN, VAL, some
from profiling.errors import InputError

DARK_LEVEL = 16
"""A 12-bit value in a 16-bit file is at most this bright once it is scaled to 8 bits."""
PAIRS_TO_NAME = 10
_ON_WHITE = "Transparency is put on white, so a white shape on a transparent background is lost."


@dataclass(frozen=True)
class Flaws:
    """Each array has a row for each image.

    Copies and near-copies share a number in `copies`. `groups` adds the source's own groups.
    """

    names: Sequence[str]
    classes: Sequence[str]
    labels: NDArray[np.int64]
    splits: NDArray[np.int64]
    hashes: NDArray[np.void]
    copies: NDArray[np.int64]
    groups: NDArray[np.int64]

    def warnings(self, blank: Sequence[int], histogram: NDArray[np.int64]) -> Iterator[str]:
        """`blank` lists the images of one flat colour. `histogram` counts the training pixels."""
        yield from self._two_labels()
        for split, name in ((VAL, "validation"), (TEST, "test")):
            yield from self._leaks(split, name)
        names, total = sorted(self.names[row] for row in blank), len(self.names)
        if len(blank) == total and (self.hashes == self.hashes[0]).all():
            raise InputError(
                f"Every image is blank once prepared, such as {names[0]}. {_ON_WHITE} Save the "
                "images on a background."
            )
        if blank:
            count = f"{len(blank):,} of {total:,} images"
            yield f"{count} are blank once prepared: {some(names, 3)}. {_ON_WHITE}"
        if not histogram[:, DARK_LEVEL + 1 :].any():
            yield (
                f"No training pixel is brighter than {DARK_LEVEL} of 255, so detail may be lost. "
                "If these are 10- or 12-bit values in 16-bit files, scale them to the full range."
            )

    @property
    def leaked_test_images(self) -> int:
        keys = leak_keys(self.groups, self.labels, len(self.classes))
        return int(np.isin(keys[self.splits == TEST], keys[self.splits == TRAIN]).sum())

    def _two_labels(self) -> Iterator[str]:
        order = np.lexsort((self.hashes, self.labels, self.copies))
        before, after = order[:-1], order[1:]
        differ = (np.diff(self.copies[order]) == 0) & (np.diff(self.labels[order]) != 0)
        if differ.any():
            pairs = (
                " and ".join(
                    f"{self.names[row]} ({self.classes[self.labels[row]]})" for row in pair
                )
                for pair in zip(before[differ].tolist(), after[differ].tolist(), strict=True)
            )
            yield (
                "The same photo, or nearly, is under two labels, and only one can be right: "
                f"{some(pairs, PAIRS_TO_NAME)}."
            )

    def _leaks(self, split: int, name: str) -> Iterator[str]:
        """Warn of held-out images that have a copy in the training split.

        A copy under another label does not count, because it cannot raise the score.
        """
        training, held_out = (np.flatnonzero(self.splits == own) for own in (TRAIN, split))
        exact, left = np.unique(self.hashes, return_inverse=True)[1], held_out
        for numbers, what in (
            (exact, "The same image is"),
            (self.copies, "Images that look nearly the same are"),
            (self.groups, "Images of one group are"),
        ):
            keys = leak_keys(numbers, self.labels, len(self.classes))
            if (leaked := np.isin(keys[left], keys[training])).any():
                copy = left[leaked][0]
                original = training[keys[training] == keys[copy]][0]
                yield (
                    f"{what} in both the training and the {name} split, which may flatter the "
                    f"score: {leaked.sum():,} of {len(held_out):,} {name} images, such as "
                    f"{self.names[copy]} and {self.names[original]}."
                )
            left = left[~leaked]


def leak_keys(groups: NDArray[Any], labels: NDArray[np.int64], classes: int) -> NDArray[np.int64]:
    """A held-out image is leaked if a training image has its key: the same group and label."""
    return np.asarray(groups * classes + labels)
