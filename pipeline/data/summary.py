"""What was read from a source, in numbers."""

from dataclasses import asdict
from typing import Any

import numpy as np

from pipeline.data.dataset import Dataset
from pipeline.data.sources.listing import SPLITS, Provenance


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
        **shape.size.json_keys(),
        "channels": shape.channels,
        "value_range": dataset.value_range,
        **_provenance(dataset),
        "skipped": [asdict(item) for item in dataset.skipped],
        "warnings": list(dataset.warnings),
        "fingerprint": dataset.fingerprint,
    }


def _provenance(dataset: Dataset) -> dict[str, Any]:
    known = dataset.provenance or Provenance("the set itself", "the set itself", {}, ("val",))
    drawn = "a draw from the training images"
    left_out = known.left_out | {"that cannot be read": len(dataset.skipped)}
    return {
        "labels_from": known.labels_from,
        "splits_from": {s: drawn if s in known.drawn else known.splits_from for s in SPLITS[1:]},
        "left_out": {reason: count for reason, count in left_out.items() if count},
    }
