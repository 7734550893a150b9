"""What `pipeline data` shows."""

from dataclasses import asdict
from typing import Any

import numpy as np
from rich.cells import cell_len

from pipeline.console import printable
from pipeline.data.dataset import Dataset
from pipeline.data.listing import SPLITS


def summarise(dataset: Dataset) -> dict[str, Any]:
    """The `data --json` object. Every split counts every class, with 0 for one that it lacks."""
    classes, shape = dataset.classes, dataset.shape
    counts = (
        np.bincount(split.labels, minlength=len(classes)).tolist()
        for split in (dataset.train, dataset.val, dataset.test)
    )
    return {
        "classes": list(classes),
        "splits": {
            name: dict(zip(classes, count, strict=True))
            for name, count in zip(SPLITS, counts, strict=True)
        },
        "image_size": shape.image_size,
        "channels": shape.channels,
        "skipped": [asdict(item) for item in dataset.skipped],
        "fingerprint": dataset.fingerprint,
    }


def describe(dataset: Dataset) -> str:
    """Plain text that is safe for a terminal. It counts skipped files, and names none."""
    splits, shape = summarise(dataset)["splits"].values(), dataset.shape
    totals = [sum(counts.values()) for counts in splits]
    rows = [("class", list(SPLITS))]
    for name in dataset.classes:
        shown = printable(name).replace("\n", "\\n")
        rows.append((shown, [f"{counts[name]:,}" for counts in splits]))
    rows.append(("total", [f"{total:,}" for total in totals]))
    width = max(cell_len(name) for name, _ in rows)
    table = (
        name + " " * (width - cell_len(name)) + "".join(f"{cell:>11}" for cell in cells)
        for name, cells in rows
    )
    colour = "grey" if shape.channels == 1 else "colour"
    return "\n".join(
        (
            f"{sum(totals):,} images in {shape.classes:,} classes, "
            f"read as {shape.image_size} x {shape.image_size} {colour}",
            "",
            *table,
            "",
            f"Skipped files: {len(dataset.skipped):,}",
            f"Fingerprint: {dataset.fingerprint}",
        )
    )
