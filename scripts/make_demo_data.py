"""Write the `demo` data set: the first images of each class of Fashion-MNIST."""

import argparse
import gzip
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.data.sources.named import DEMO_FILE
from profiling.files import replacing

CLASSES = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)
# For each split: how its files' names start, and the images to keep of each class.
SAMPLES = {"train": ("train", 600), "test": ("t10k", 100)}


def read_idx(path: Path, header_bytes: int) -> NDArray[np.uint8]:
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header_bytes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds Fashion-MNIST's four .gz files")
    folder = parser.parse_args().folder

    arrays: dict[str, Any] = {}
    for split, (prefix, per_class) in SAMPLES.items():
        images = read_idx(folder / f"{prefix}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
        labels = read_idx(folder / f"{prefix}-labels-idx1-ubyte.gz", 8)
        kept = np.concatenate([np.flatnonzero(labels == c)[:per_class] for c in np.unique(labels)])
        arrays |= {f"{split}_images": images[kept], f"{split}_labels": labels[kept]}
    with replacing(DEMO_FILE) as scratch:
        np.savez_compressed(scratch, classes=np.array(CLASSES), **arrays)


if __name__ == "__main__":
    main()
