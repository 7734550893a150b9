"""Decoding a listing's files in parallel, a bounded number at a time."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from statistics import median_low
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from pipeline.config.amounts import MIN_IMAGE_SIDE
from pipeline.config.schema import FULL_RANGE, DataSource
from pipeline.console import progress
from pipeline.data.cache.store import Writer
from pipeline.data.dataset import Skipped
from pipeline.data.identity import Seen
from pipeline.data.sources.listing import Listing, number_classes, some
from profiling.errors import InputError
from profiling.images import ImageSize, UnreadableImageError, open_image, read_image, upright_size
from profiling.runtimes.runner import Images

MAX_DEFAULT_SIDE = 64
MAX_UNREADABLE_SHARE = 0.05

IMAGES_TO_SAMPLE = 200
NARROW_RANGE = 2**13
"""Of 16-bit values: 32 grey levels."""

MAX_THREADS = 16
# Decoding holds about three copies of an image at four bytes a pixel, so this is some 2 GB.
MAX_PIXELS_IN_FLIGHT = 160_000_000
PIXELS_PER_TASK = 500_000
# Small images are mostly Python's work, over which many threads would only compete.
PIXELS_PER_THREAD = 10_000

Result = TypeVar("Result")


def decode_listing(
    listing: Listing,
    source: DataSource,
    image_size: ImageSize | None,
    seen: Seen | None,
    folder: Path,
) -> None:
    """Store the listing's images in `folder`."""
    classes, labels, class_warnings = number_classes(listing.entries)
    # Headers come first, so that a set that will be refused is refused before the long part.
    sides = measured_sides(listing)
    if image_size is None:
        usual = int(np.median(sides.min(axis=1)))
        image_size = ImageSize.of(min(max(usual, MIN_IMAGE_SIDE), MAX_DEFAULT_SIDE))

    narrow = _narrow_range(listing)
    value_range = source.value_range or (None if source.is_old else narrow)
    value_range = None if value_range == FULL_RANGE else value_range
    results = decoded(listing, image_size, sides, value_range)
    skipped = []
    with Writer(folder, classes, image_size, len(listing.entries)) as writer:
        for entry, label, result in zip(listing.entries, labels, results, strict=True):
            if isinstance(result, Skipped):
                skipped.append(result)
            else:
                writer.add(result, label, entry.split, entry.path)
        check_unreadable(skipped, listing)
        warnings = [*listing.warnings, *class_warnings]
        if narrow and not value_range:
            warnings.append(
                "The 16-bit images use a narrow range, so few grey levels are left of them. A new "
                "run, without --from, would stretch it."
            )
        elif value_range and not source.value_range:
            warnings.append(
                f"The 16-bit images use a narrow range, so {value_range[0]:,} to "
                f"{value_range[1]:,} is stretched from black to white. The bundle does the same."
            )
        finds = listing.finds_near_copies
        writer.finish(skipped, warnings, listing.root, seen, finds, value_range, source.finds_clips)


def _narrow_range(listing: Listing) -> tuple[int, int] | None:
    """That of a set of 16-bit images, if scaling all 16 bits would leave it few grey levels."""

    def range_of(path: Path) -> list[float]:
        with open_image(path) as image:
            values = np.asarray(image) if image.mode.startswith("I") else np.zeros(0)
        # A sensor's dead pixels, a blank border and an odd frame do not count.
        values = values[~np.isin(values, FULL_RANGE)]
        return np.quantile(values, (0.001, 0.999)).tolist() if values.size else []

    if not any(mode.startswith("I") for _, mode in _sample_of(listing)):
        return None
    found = _for_each_file(range_of, listing, "Measuring 16-bit values", 1, 100)
    lows, highs = np.transpose([own for own in found if isinstance(own, list) and own] or [[0, 0]])
    black, white = math.floor(np.quantile(lows, 0.01)), math.ceil(np.quantile(highs, 0.99))
    return (black, white) if 0 < white - black < NARROW_RANGE and black >= 0 else None


def decoded(
    listing: Listing,
    size: ImageSize,
    sides: NDArray[np.int64],
    value_range: tuple[int, int] | None,
) -> Iterator[Images | Skipped]:
    """In RGB, in order. `sides` are the files' own, which bound how many are decoded at once."""
    largest = max(int(sides.prod(axis=1).max()), size.pixels)
    useful = max(2, int(sides.prod(axis=1).mean()) // PIXELS_PER_THREAD)
    threads = min(os.cpu_count() or 1, MAX_THREADS, useful, MAX_PIXELS_IN_FLIGHT // largest)
    per_task = max(1, PIXELS_PER_TASK // largest)

    def read(path: Path) -> Images:
        return read_image(path, size, 3, value_range=value_range)

    return _for_each_file(read, listing, "Decoding images", threads, per_task)


def _sample_of(listing: Listing) -> Iterator[tuple[ImageSize, str]]:
    """The sizes and modes of some of its images."""
    for entry in listing.entries[:: max(1, len(listing.entries) // IMAGES_TO_SAMPLE)]:
        if os.path.isfile(path := listing.root / entry.path):  # noqa: PTH113
            with suppress(UnreadableImageError), open_image(path) as image:
                yield upright_size(image), image.mode


def median_size(listing: Listing) -> ImageSize:
    """Of a sample of the images, by their area and their shape."""
    sizes = [size for size, _ in _sample_of(listing)]
    if not sizes:
        return ImageSize.of(MAX_DEFAULT_SIDE)  # Decoding says what is wrong.
    side = median_low(size.side for size in sizes)
    stretch = math.sqrt(median_low(size.width / size.height for size in sizes))
    return ImageSize(max(1, round(side / stretch)), max(1, round(side * stretch)))


def measured_sides(listing: Listing) -> NDArray[np.int64]:
    """Return the width and height of each image that has a sound header."""

    def sides_of(path: Path) -> tuple[int, int]:
        with open_image(path) as image:
            return image.size

    # Parsing a header is all Python, so more threads would only compete.
    results = list(_for_each_file(sides_of, listing, "Measuring images", threads=1, per_task=500))
    check_unreadable([result for result in results if isinstance(result, Skipped)], listing)
    return np.array([result for result in results if not isinstance(result, Skipped)])


def _for_each_file(
    read: Callable[[Path], Result], listing: Listing, label: str, threads: int, per_task: int
) -> Iterator[Result | Skipped]:
    """Yield in order. Threads do: Pillow frees the interpreter while it decodes and resizes."""

    def attempt(name: str) -> Result | Skipped:
        path = listing.root / name
        # Opening a pipe would wait for ever, and Path.is_file raises where access is denied.
        if not os.path.isfile(path):  # noqa: PTH113
            return Skipped(name, "no such file")
        try:
            return read(path)
        except UnreadableImageError as error:
            return Skipped(name, error.reason)

    def task(start: int) -> list[Result | Skipped]:
        return [attempt(entry.path) for entry in listing.entries[start : start + per_task]]

    total, done = len(listing.entries), 0
    pending: deque[Future[list[Result | Skipped]]] = deque()
    with ThreadPoolExecutor(threads) as pool, progress(label, total) as report:
        for start in range(0, total, per_task):
            pending.append(pool.submit(task, start))
            while len(pending) > (2 * threads if start + per_task < total else 0):
                results = pending.popleft().result()
                done += len(results)
                report(done)
                yield from results


def check_unreadable(skipped: Sequence[Skipped], listing: Listing) -> None:
    if len(skipped) > MAX_UNREADABLE_SHARE * len(listing.entries):
        named = some((f"{item.path} ({item.reason})" for item in skipped), 3)
        raise InputError(
            f"{len(skipped):,} of {len(listing.entries):,} images cannot be read, over the limit "
            f"of {MAX_UNREADABLE_SHARE:.0%}: {named}. Paths start from {listing.root}. "
            "Mend or remove these files, or convert them to PNG or JPEG."
        )
