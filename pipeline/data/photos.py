"""Photos with no labels, from a folder or an archive in any layout."""

import json
import os
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from pipeline.data.cache.decoding import check_unreadable, decoded, measured_sides
from pipeline.data.cache.entries import cached, state_of
from pipeline.data.dataset import NO_LABEL, Dataset, Photos, Skipped, Split
from pipeline.data.identity import DIGEST_BYTES, digest
from pipeline.data.load import path_of
from pipeline.data.near_duplicates import groups_of_copies, perceptual_hashes
from pipeline.data.sources.archives import is_archive, unpacked
from pipeline.data.sources.corrections import without_corrected
from pipeline.data.sources.listing import TRAIN, Entry, Listing, some
from pipeline.data.sources.walking import contents_of
from profiling.errors import InputError
from profiling.files import write_json
from profiling.images import fit_image
from profiling.runtimes.runner import Images

MAX_PHOTOS = 100_000
_IMAGES_AT_ONCE = 64


def list_photos(option: str, place: str) -> Listing:
    path = path_of(place)
    if not place or not (path.is_dir() or (path.is_file() and is_archive(path))):
        raise InputError(f"{option} takes a folder or a zip or tar file, and {place!r} is neither.")
    names = contents_of(root := path if path.is_dir() else unpacked(path)).images
    if not names:
        raise InputError(f"{option} {place} has no images.")
    if len(names) > MAX_PHOTOS:
        raise InputError(
            f"{option} {place} has {len(names):,} images, over the limit of {MAX_PHOTOS:,}. "
            "Give a sample."
        )
    return Listing(root, [Entry(name, "", TRAIN) for name in names])


def load_photos(
    option: str, place: str, dataset: Dataset, corrections: str | None = None
) -> tuple[Photos, list[str]]:
    """Each once, in an order that depends on pixels alone, and warnings of those that are left out:
    copies of labelled images, and near-copies of held-out ones.
    """
    listing, shape = list_photos(option, place), dataset.shape
    if corrections and not (listing := without_corrected(listing, path_of(corrections))).entries:
        raise InputError(f"Every photo of {option} {place} has a correction. Leave {option} out.")
    key = f"{os.path.realpath(path_of(place))} unlabelled {shape.channels} {dataset.value_range}"
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL")
        fill = partial(_store, listing, dataset)
        split, skipped = cached(key, shape.size, state_of(listing), fill, partial(_read, dataset))
    assert split.digests is not None
    photos = Photos(split, np.unique(split.digests, return_index=True)[1])
    held_out, seen = _are_like(photos, dataset.val, dataset.test), dataset.seen()
    labelled = np.array([each.tobytes() in seen for each in photos.digests])
    if (labelled | held_out).all():
        raise InputError(
            f"Every image of {option} {place} is one of the labelled images, or nearly. Give other "
            f"photos, or leave {option} out."
        )
    left_out = {
        "copies or near-copies of held-out images": int(held_out.sum()),
        "copies of training images": int((labelled & ~held_out).sum()),
        f"that cannot be read ({some(skipped, 3)})": len(skipped),
    }
    counts = ", ".join(f"{count:,} {what}" for what, count in left_out.items() if count)
    return photos[~(labelled | held_out)], [f"Left out of {option}: {counts}."] if counts else []


def _are_like(photos: Photos, *splits: Split) -> np.ndarray:
    """Whether each photo is a copy or a near-copy of an image of `splits`."""
    parts = [photos, *map(Photos.of, splits)]
    places = [(part.split.images, row) for part in parts for row in part.rows.tolist()]

    def colour(images: Images) -> Images:
        return np.ascontiguousarray(np.broadcast_to(images, (*images.shape[:-1], 3)))

    hashes = [
        perceptual_hashes(colour(part[start : start + _IMAGES_AT_ONCE].images))
        for part in parts
        for start in range(0, len(part), _IMAGES_AT_ONCE)
    ]
    digests = np.concatenate([part.digests for part in parts])
    groups = groups_of_copies(
        np.concatenate(hashes), digests, lambda index: colour(places[index][0][places[index][1]])
    )
    return np.isin(groups[: len(photos)], groups[len(photos) :])


def _store(listing: Listing, dataset: Dataset, folder: Path) -> None:
    files, digests, skipped, shape = [], bytearray(), [], dataset.shape
    results = decoded(listing, shape.size, measured_sides(listing), dataset.value_range)
    with (folder / "images").open("wb") as file:
        for entry, result in zip(listing.entries, results, strict=True):
            if isinstance(result, Skipped):
                skipped.append(result)
                continue
            pixels = fit_image(Image.fromarray(result), shape.size, shape.channels)
            file.write(pixels.tobytes())
            digests += digest(pixels)
            files.append(os.fsencode(listing.root / entry.path))
    check_unreadable(skipped, listing)
    np.save(folder / "files.npy", files)
    np.save(folder / "digests.npy", np.frombuffer(digests, f"V{DIGEST_BYTES}"))
    write_json(folder / "skipped.json", [item.path for item in skipped])


def _read(dataset: Dataset, folder: Path) -> tuple[Split, list[str]]:
    shape = dataset.shape
    files, digests = (np.load(folder / f"{name}.npy") for name in ("files", "digests"))
    images = np.memmap(
        folder / "images", np.uint8, "r", 0, (len(files), *shape.size, shape.channels)
    )
    split = Split(
        images, np.full(len(files), NO_LABEL), digests, files, value_range=dataset.value_range
    )
    return split, json.loads((folder / "skipped.json").read_bytes())
