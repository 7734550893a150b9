"""A decoded data set on disk: index.json, and an images and a labels array for each split."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from itertools import compress
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pipeline.data import likeness, recognition
from pipeline.data.dataset import Dataset, Skipped, Split
from pipeline.data.flaws import Collected, blankness, darkness
from pipeline.data.identity import DIGEST_BYTES, Seen, digest
from pipeline.data.near_duplicates import groups_of_copies, perceptual_hashes, with_clips
from pipeline.data.sources.listing import SPLITS, TEST, TRAIN, VAL, some
from pipeline.data.splits import NEW, complete_splits
from profiling.errors import InputError, RunError
from profiling.files import replacing, write_json
from profiling.images import ImageSize
from profiling.runtimes.runner import Images

# Raise this whenever the same files would be stored differently.
FORMAT = 3
TEST_FILES_TO_NOTE = 1000
BLOCK_BYTES = 1 << 20


def open_store(folder: Path) -> Dataset:
    index = json.loads((folder / "index.json").read_bytes())
    value_range = tuple(index["value_range"]) if index.get("value_range") else None
    train, val, test = (
        Split(
            np.load(folder / f"{name}-images.npy", mmap_mode="r"),
            np.load(folder / f"{name}-labels.npy"),
            np.load(folder / f"{name}-digests.npy", mmap_mode="r"),
            np.load(folder / f"{name}-files.npy", mmap_mode="r") if index["test_files"] else None,
            value_range=value_range,
        )
        for name in SPLITS
    )
    return Dataset(
        classes=tuple(index["classes"]),
        train=train,
        val=val,
        test=test,
        mean=tuple(index["mean"]),
        std=tuple(index["std"]),
        fingerprint=index["fingerprint"],
        skipped=tuple(Skipped(**item) for item in index["skipped"]),
        warnings=tuple(index["warnings"]),
        test_files=tuple(index["test_files"]),
    )


class Writer:
    """Takes RGB images in any order, and stores them in one that depends only on their pixels.

    Files are written, never mapped: a full disk is then an error and not a crash.
    """

    def __init__(
        self, folder: Path, classes: Sequence[str], image_size: ImageSize, count: int
    ) -> None:
        needed_bytes, free_bytes = 2 * count * image_size.pixels * 3, shutil.disk_usage(folder).free
        if needed_bytes > free_bytes:
            raise RunError(
                f"Decoding needs {needed_bytes / 1e9:.2f} GB, and the disk of {folder} has "
                f"{free_bytes / 1e9:.2f} GB free. Free some, set PIPELINE_CACHE to a folder on "
                "another disk, or give a smaller --image-size."
            )
        self._folder, self._classes, self._image_size = folder, classes, image_size
        self._unsorted = (folder / "unsorted").open("w+b")
        self._digests = bytearray()
        self._labels: list[int] = []
        self._splits: list[int] = []
        self._names: list[str] = []
        self._channels = 1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._unsorted.close()
        (self._folder / "unsorted").unlink()

    def add(self, pixels: NDArray[np.uint8], label: int, split: int, name: str) -> None:
        content = pixels.tobytes()
        self._unsorted.write(content)
        self._digests += digest(pixels)
        self._labels.append(label)
        self._splits.append(split)
        self._names.append(name)
        if self._channels == 1 and not content[0::3] == content[1::3] == content[2::3]:
            self._channels = 3

    def finish(
        self,
        skipped: Sequence[Skipped] = (),
        warnings: Sequence[str] = (),
        root: Path | None = None,
        seen: Seen | None = None,
        finds_near_copies: bool = False,
        value_range: tuple[int, int] | None = None,
        finds_clips: bool = False,
    ) -> None:
        """`root` is where the images' names are paths from. `seen` is from an earlier run."""
        digests = np.frombuffer(self._digests, f"V{DIGEST_BYTES}")
        labels, splits = np.array(self._labels, np.int64), np.array(self._splits, np.int64)
        self._check_every_class_trains(labels[splits == TRAIN])
        order = np.lexsort((splits, labels, digests))
        before = self._splits_before(digests, seen) if seen else np.array(NEW)
        if moved := int(((before == TRAIN) & (splits != TRAIN)).sum()):
            warnings = [
                *warnings,
                f"{moved:,} held-out images now train, since the earlier run trained on them.",
            ]
        before = np.broadcast_to(before, splits.shape)[order]
        groups, blank = np.unique(digests, return_inverse=True)[1], list[str]()
        if finds_near_copies:
            groups, blank = self._look(digests)
        if finds_clips:
            groups = self._with_clips(groups, labels, order)
        kept_together = groups[order] if finds_near_copies else None
        splits[order] = complete_splits(
            splits[order], labels[order], digests[order], before, kept_together
        )
        flaws = Collected(self._names, self._classes, labels, splits, digests, groups).warnings()
        rows = [order[splits[order] == split] for split in (TRAIN, VAL, TEST)]

        fingerprint = hashlib.sha256(json.dumps([self._classes, [len(r) for r in rows]]).encode())
        histograms = []
        for name, members in zip(SPLITS, rows, strict=True):
            fingerprint.update(digests[members].tobytes() + labels[members].astype("<i8").tobytes())
            histograms.append(self._write_images(self._folder / f"{name}-images.npy", members))
            arrays = {"labels": labels[members], "digests": digests[members]}
            if root:
                arrays["files"] = np.array([os.fsencode(root / self._names[r]) for r in members])
            for kind, values in arrays.items():
                with replacing(self._folder / f"{name}-{kind}.npy") as scratch:
                    np.save(scratch, values)

        mean, std = _mean_and_std(histograms[TRAIN])
        index = {
            "format": FORMAT,
            "classes": self._classes,
            "mean": mean,
            "std": std,
            "fingerprint": fingerprint.hexdigest(),
            "test_files": [
                str(root / self._names[row]) for row in rows[TEST][:TEST_FILES_TO_NOTE] if root
            ],
            "value_range": value_range,
            "skipped": [asdict(item) for item in skipped],
            "warnings": [*warnings, *flaws, *blank, *darkness(histograms[TRAIN])],
        }
        write_json(self._folder / "index.json", index)

    def _check_every_class_trains(self, labels: NDArray[np.int64]) -> None:
        counts = np.bincount(labels, minlength=len(self._classes))
        if len(empty := np.flatnonzero(counts == 0)):
            named = some(f"'{self._classes[label]}'" for label in empty.tolist())
            raise InputError(
                f"No training image of the class {named} can be read. Mend or remove its files."
            )

    def _write_images(self, path: Path, rows: NDArray[np.intp]) -> NDArray[np.int64]:
        """Copy `rows` into a .npy file, and return how often each channel has each value."""
        size, channels = self._image_size, self._channels
        histogram = np.zeros((channels, 256), np.int64)
        with replacing(path) as scratch, scratch.open("wb") as file:
            shape = (len(rows), *size, channels)
            header = {"descr": "|u1", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
            for block in self._blocks(rows):
                pixels = block.reshape(-1, 3)[:, :channels]
                file.write(np.ascontiguousarray(pixels).data)
                histogram += np.stack([np.bincount(values, minlength=256) for values in pixels.T])
        return histogram

    def _read(self, rows: Iterable[int]) -> Images:
        block, row_bytes = bytearray(), self._image_size.pixels * 3
        for row in rows:
            self._unsorted.seek(row * row_bytes)
            block += self._unsorted.read(row_bytes)
        return np.frombuffer(block, np.uint8).reshape(-1, *self._image_size, 3)

    def _blocks(self, rows: NDArray[np.intp]) -> Iterator[Images]:
        step = max(1, BLOCK_BYTES // (self._image_size.pixels * 3))
        return (self._read(rows[i : i + step].tolist()) for i in range(0, len(rows), step))

    def _thumbnails(self, rows: NDArray[np.intp], side: int) -> Images:
        none = np.zeros((0, side, side, 3), np.uint8)
        return np.concatenate(
            [none, *(likeness.thumbnails(block, side) for block in self._blocks(rows))]
        )

    def _splits_before(self, digests: NDArray[np.void], seen: Seen) -> NDArray[np.int64]:
        before = np.array([seen.get(digest.tobytes(), NEW) for digest in digests])
        if len(seen.thumbnails):
            new = np.flatnonzero(before == NEW)
            small = self._thumbnails(new, recognition.SIDE)
            before[new[recognition.are_known(small, seen.thumbnails)]] = TRAIN
        return before

    def _with_clips(
        self, groups: NDArray[np.int64], labels: NDArray[np.int64], order: NDArray[np.intp]
    ) -> NDArray[np.int64]:
        """In `order`, so that no file's name has a say."""
        if likeness.are_too_many(len(order), side := min(self._image_size)):
            return groups
        tiers = likeness.tiers(self._thumbnails(order, likeness.SIDE), side)
        return with_clips(groups, labels, *(order[pairs] for pairs in tiers))

    def _look(self, digests: NDArray[np.void]) -> tuple[NDArray[np.int64], list[str]]:
        """The groups of near-copies, and a warning of blank images."""
        hashes, blank = [], []
        for block in self._blocks(np.arange(len(digests))):
            hashes.append(perceptual_hashes(block))
            lines = block.reshape(len(block), -1)
            blank += (lines[:, 3:] == lines[:, :-3]).all(axis=1).tolist()
        warnings = blankness(
            list(compress(self._names, blank)), len(blank), bool((digests == digests[0]).all())
        )
        return groups_of_copies(
            np.concatenate(hashes), digests, lambda row: self._read([row])[0]
        ), warnings


def _mean_and_std(histogram: NDArray[np.int64]) -> tuple[list[float], list[float]]:
    levels = np.arange(256) / 255
    shares = histogram / histogram.sum(axis=1, keepdims=True)
    mean = (shares * levels).sum(axis=1)
    std = np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(axis=1))
    # Networks divide by the deviation, and a constant channel has none.
    return mean.tolist(), np.maximum(std, 1 / 255).tolist()
