"""Time and peak memory of reading class folders, or of listing a table. Linux only."""

import argparse
import os
import subprocess
import sys
import time
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

CLASSES = 10
DISTINCT_IMAGES_PER_CLASS = 500
READ = "import sys; from pipeline.data.load import load_dataset; load_dataset(sys.argv[1])"
LIST = "import sys, pipeline.data.load as s; s.list_source(s.DataSource(sys.argv[1]))"


def write_images(root: Path, count: int) -> None:
    """32 x 32 colour JPEGs. Most are hard links, which cost as much to decode and no disk."""
    random = np.random.default_rng(0)
    for label in range(CLASSES):
        folder = root / f"class-{label}"
        folder.mkdir(parents=True)
        for index in range(count // CLASSES):
            file = folder / f"{index}.jpg"
            if index < DISTINCT_IMAGES_PER_CLASS:
                Image.fromarray(random.integers(0, 256, (32, 32, 3), dtype=np.uint8)).save(file)
            else:
                file.hardlink_to(folder / f"{index % DISTINCT_IMAGES_PER_CLASS}.jpg")


def write_table(root: Path) -> Path:
    """With no suffixes, so that each file has to be looked for."""
    rows = (f"{file.parent.name}/{file.stem},{file.parent.name}\n" for file in root.glob("*/*"))
    with (root / "labels.csv").open("w") as table:
        table.writelines(chain(["id,label\n"], rows))
    return root / "labels.csv"


def measure(root: Path, cache: Path, program: str = READ) -> str:
    began = time.monotonic()
    process = subprocess.Popen(
        [sys.executable, "-c", program, root], env={**os.environ, "PIPELINE_CACHE": str(cache)}
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("Reading failed.")
    return (
        f"{time.monotonic() - began:.1f} s wall, {usage.ru_utime + usage.ru_stime:.1f} s CPU, "
        f"{usage.ru_maxrss * 1024 / 1e6:.0f} MB peak"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", type=int, nargs="+", metavar="IMAGES")
    parser.add_argument("--table", action="store_true", help="only list them, from a CSV")
    arguments = parser.parse_args()
    for count in arguments.counts:
        with TemporaryDirectory() as folder:
            root, cache = Path(folder, "images"), Path(folder, "cache")
            write_images(root, count)
            if arguments.table:
                print(f"{count:,} rows: {measure(write_table(root), cache, LIST)}", flush=True)
                continue
            for run in ("first", "second"):
                print(f"{count:,} images, {run} read: {measure(root, cache)}", flush=True)


if __name__ == "__main__":
    main()
