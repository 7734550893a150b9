"""The built-in data sets, which `--data` takes by name."""

import json
import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from http.client import HTTPException
from itertools import chain, starmap
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pipeline.data.cache.entries import cache_folder, cached, locked
from pipeline.data.cache.store import Decoded, read_images, write_images
from pipeline.data.dataset import Shape
from pipeline.data.sources.listing import SPLITS, TEST, TRAIN, Entry, Listing, Provenance
from profiling.errors import RunError
from profiling.files import sha256, write_json
from profiling.images import ImageSize, fit_image

DEMO_FILE = Path(__file__).with_name("demo.npz")
DOWNLOAD_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Arrays:
    """A set as its makers give it: images and labels for the training and the test split."""

    classes: Sequence[str]
    splits: dict[int, tuple[NDArray[np.uint8], NDArray[np.integer[Any]]]]


@dataclass(frozen=True)
class NamedSource:
    """A built-in set. Its `read` function is given a folder for temporary files."""

    shape: Shape
    training_images: int
    read: Callable[[Path], Arrays]


def decode_named(name: str, size: ImageSize) -> tuple[Listing, Decoded]:
    """A named set's images have no files, so each is listed by its split and its number."""

    def fill(folder: Path) -> None:
        arrays = NAMED_SOURCES[name].read(folder)
        rows = [
            (f"{SPLITS[split]} image {index}", arrays.classes[label], split)
            for split, (_, labels) in arrays.splits.items()
            for index, label in enumerate(labels.tolist())
        ]
        every = chain.from_iterable(images for images, _ in arrays.splits.values())
        pixels = (fit_image(Image.fromarray(image), size, 3) for image in every)
        write_images(folder, [row[0] for row in rows], size, pixels)
        write_json(folder / "listing.json", [list(arrays.classes), rows])

    def read(folder: Path) -> tuple[Listing, Decoded]:
        classes, rows = json.loads((folder / "listing.json").read_bytes())
        provenance = Provenance("the set itself", "the set itself", ("val",))
        entries = list(starmap(Entry, rows))
        return Listing(Path(), entries, (), provenance, classes=classes), read_images(folder)

    return cached(name, size, state_of_named(name), fill, read)


def state_of_named(name: str) -> str:
    """The demo file may change with a release. The published sets are fixed by their checksums."""
    return sha256(DEMO_FILE)[:24] if name == "demo" else "published"


def _read_demo(_: Path) -> Arrays:
    with np.load(DEMO_FILE) as file:
        splits = {
            split: (file[f"{SPLITS[split]}_images"], file[f"{SPLITS[split]}_labels"])
            for split in (TRAIN, TEST)
        }
        return Arrays(file["classes"].tolist(), splits)


def _read_torchvision(class_name: str, folder: Path) -> Arrays:
    from torchvision import datasets

    kind = getattr(datasets, class_name)
    if issubclass(kind, datasets.MNIST):
        archives = {kind.mirrors[0] + name: md5 for name, md5 in kind.resources}
        inside = Path(class_name, "raw")
    else:
        archives, inside = {kind.url: kind.tgz_md5}, Path()
    # Only the archives are kept. They have checksums, and half-unpacked files do not.
    with TemporaryDirectory(dir=folder) as root:
        (root / inside).mkdir(parents=True, exist_ok=True)
        for archive in _download(archives, cache_folder() / "downloads" / class_name):
            datasets.utils.extract_archive(archive, root / inside)
        parts = {split: kind(root, train=split == TRAIN) for split in (TRAIN, TEST)}
    splits = {s: (np.asarray(part.data), np.asarray(part.targets)) for s, part in parts.items()}
    return Arrays(parts[TRAIN].classes, splits)


def _download(md5_by_url: dict[str, str], folder: Path) -> list[Path]:
    """Fetch the files that `folder` does not already hold intact."""
    from torchvision.datasets.utils import download_url

    folder.mkdir(parents=True, exist_ok=True)
    files = [folder / url.rpartition("/")[2] for url in md5_by_url]
    # torchvision sets no timeout, so a firewall that drops packets would hang it.
    usual_timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(DOWNLOAD_TIMEOUT_SECONDS)
    try:
        with locked(folder.with_suffix(".lock")):
            for (url, md5), file in zip(md5_by_url.items(), files, strict=True):
                try:
                    download_url(url, folder, file.name, md5)
                except (OSError, RuntimeError, HTTPException) as error:
                    state = "is damaged" if file.exists() else "is missing"
                    wanted = "".join(f"\n  {address}" for address in md5_by_url)
                    raise RunError(
                        f"{file.name} {state}, and its download failed: {error}\n"
                        f"Fetch these another way:{wanted}\n"
                        f"Put them, still packed, in {folder} and run this again. "
                        "Or use --data demo, which needs no download."
                    ) from error
    finally:
        socket.setdefaulttimeout(usual_timeout)
    return files


NAMED_SOURCES = {
    "demo": NamedSource(Shape(10, 28, 28, 1), 5_400, _read_demo),
    "cifar10": NamedSource(Shape(10, 32, 32, 3), 45_000, partial(_read_torchvision, "CIFAR10")),
    "cifar100": NamedSource(Shape(100, 32, 32, 3), 45_000, partial(_read_torchvision, "CIFAR100")),
    "fashion-mnist": NamedSource(
        Shape(10, 28, 28, 1), 55_000, partial(_read_torchvision, "FashionMNIST")
    ),
}
