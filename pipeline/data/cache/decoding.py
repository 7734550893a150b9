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

from pipeline.console import progress
from pipeline.data.cache.store import Writer
from pipeline.data.dataset import Skipped
from pipeline.data.identity import KnownImages
from pipeline.data.sources.listing import Listing, number_classes, some
from pipeline.settings.amounts import MIN_IMAGE_SIDE
from profiling.errors import InputError
from profiling.images import ImageSize, UnreadableImageError, open_image, read_image, upright_size
from profiling.runtimes.runner import Images

MAX_DEFAULT_SIDE = 64
MAX_UNREADABLE_SHARE = 0.05

IMAGES_TO_SAMPLE = 200

MAX_THREADS = 16
# Decoding holds about three copies of an image at four bytes a pixel, so this is some 2 GB.
MAX_PIXELS_IN_FLIGHT = 160_000_000
PIXELS_PER_TASK = 500_000
# Small images are mostly Python's work, over which many threads would only compete.
PIXELS_PER_THREAD = 10_000

Result = TypeVar("Result")


def decode_listing(
    listing: Listing, image_size: ImageSize | None, seen: KnownImages | None, folder: Path
) -> None:
    """Store the listing's images in `folder`."""
    classes, labels, class_warnings = number_classes(listing.entries)
    # Headers come first, so that a set that will be refused is refused before the long part.
    sides = measured_sides(listing)
    if image_size is None:
        usual = int(np.median(sides.min(axis=1)))
        image_size = ImageSize.of(min(max(usual, MIN_IMAGE_SIDE), MAX_DEFAULT_SIDE))

    results = decoded(listing, image_size, sides)
    skipped = []
    with Writer(folder, classes, image_size, len(listing.entries)) as writer:
        for entry, label, result in zip(listing.entries, labels, results, strict=True):
            if isinstance(result, Skipped):
                skipped.append(result)
            else:
                writer.add(result, label, entry.split, entry.path)
        check_unreadable(skipped, listing)
        warnings = [*listing.warnings, *class_warnings]
        writer.finish(skipped, warnings, listing.root, seen, listing.finds_near_copies)


def decoded(
    listing: Listing, size: ImageSize, sides: NDArray[np.int64]
) -> Iterator[Images | Skipped]:
    """In RGB, in order. `sides` are the files' own, which bound how many are decoded at once."""
    largest = max(int(sides.prod(axis=1).max()), size.pixels)
    useful = max(2, int(sides.prod(axis=1).mean()) // PIXELS_PER_THREAD)
    threads = min(os.cpu_count() or 1, MAX_THREADS, useful, MAX_PIXELS_IN_FLIGHT // largest)
    per_task = max(1, PIXELS_PER_TASK // largest)
    return _for_each_file(
        lambda path: read_image(path, size, 3), listing, "Decoding images", threads, per_task
    )


def median_size(listing: Listing) -> ImageSize:
    """Of a sample of the images, by their area and their shape."""
    sizes = []
    for entry in listing.entries[:: max(1, len(listing.entries) // IMAGES_TO_SAMPLE)]:
        if os.path.isfile(path := listing.root / entry.path):  # noqa: PTH113
            with suppress(UnreadableImageError), open_image(path) as image:
                sizes.append(upright_size(image))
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
