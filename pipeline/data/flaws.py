"""What is wrong with a set's images, in words."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pipeline.data.sources.listing import TEST, TRAIN, VAL, some
from profiling.errors import InputError

# What 12-bit values in a 16-bit file come to at most.
DARK_LEVEL = 16
PAIRS_TO_NAME = 10
FLATTERS = re.compile(r"test split, which flatters the score: ([\d,]+) of")
"""Finds the count in a stored warning of a leak."""
_ON_WHITE = "Transparency is put on white, so a white shape on nothing is lost."


@dataclass(frozen=True)
class Collected:
    """Each has a row for each image. Copies and near-copies share a number in `groups`."""

    names: Sequence[str]
    classes: Sequence[str]
    labels: NDArray[np.int64]
    splits: NDArray[np.int64]
    digests: NDArray[np.void]
    groups: NDArray[np.int64]

    def warnings(self) -> Iterator[str]:
        yield from self._two_labels()
        for split, name in ((VAL, "validation"), (TEST, "test")):
            yield from self._leaks(split, name)

    def _two_labels(self) -> Iterator[str]:
        order = np.lexsort((self.digests, self.labels, self.groups))
        before, after = order[:-1], order[1:]
        differ = (self.groups[before] == self.groups[after]) & (
            self.labels[before] != self.labels[after]
        )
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
        """A copy under another label flatters nothing."""
        training, held_out = (np.flatnonzero(self.splits == own) for own in (TRAIN, split))
        exact, left = np.unique(self.digests, return_inverse=True)[1], held_out
        for numbers, what in (
            (exact, "The same image is"),
            (self.groups, "Near-copies of an image are"),
        ):
            keys = numbers * len(self.classes) + self.labels
            if (leaked := np.isin(keys[left], keys[training])).any():
                copy = left[leaked][0]
                original = training[keys[training] == keys[copy]][0]
                yield (
                    f"{what} in both the training and the {name} split, which flatters the score: "
                    f"{leaked.sum():,} of {len(held_out):,} {name} images, such as "
                    f"{self.names[copy]} and {self.names[original]}."
                )
            left = left[~leaked]


def blankness(names: Sequence[str], total: int, are_all_alike: bool) -> list[str]:
    """`names` are those of one flat colour."""
    if are_all_alike and len(names) == total:
        raise InputError(
            f"Every image is blank once prepared, such as {names[0]}. {_ON_WHITE} Save them on "
            f"a background."
        )
    said = (
        f"{len(names):,} of {total:,} images are blank once prepared: {some(names, 3)}. {_ON_WHITE}"
    )
    return [said] if names else []


def darkness(histogram: NDArray[np.int64]) -> list[str]:
    if histogram[:, DARK_LEVEL + 1 :].any():
        return []
    return [
        f"No training pixel is brighter than {DARK_LEVEL} of 255, so detail may be lost. If these "
        "are 10- or 12-bit values in 16-bit files, scale them to the full range."
    ]
