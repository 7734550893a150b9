"""Finding the augmentations that destroy a label, such as a flip of a left arrow.

A tiny network is trained with and without an augmentation, and is scored on held-out images that
are augmented in the same way. An augmentation that only makes the task harder leaves the number of
errors about the same. An augmentation that makes two classes look alike multiplies the errors.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from pipeline.config.schema import AugmentSettings, ComputeSettings, TrainRecipe
from pipeline.data.augment.camera import CHANGES
from pipeline.data.batches import to_unit_range
from pipeline.data.dataset import Dataset, Split
from pipeline.networks.cells.edge import EDGE
from pipeline.networks.cells.genotype import typical
from pipeline.networks.cells.skeleton import Plan
from pipeline.networks.cells.stack import Stack
from pipeline.networks.model import Model
from pipeline.training.compute import Compute
from pipeline.training.retrain import Retraining

SUSPECTS = "flip", *CHANGES
MOST_SIDE = 48
MOST_IMAGES = 2000
ENOUGH_HELD_OUT = 100
"""If there are fewer validation images than this, some training images are held out too."""
DRAWS = 3
RECIPE = TrainRecipe(steps=200, batch_size=32, validations=1)
LEAST_RISE = 0.08
"""An augmentation is harmful if the error rate rises by this much, and also doubles."""
EASY_CLASS, CLASS_RISE, CLASS_IMAGES = 0.1, 0.3, 15
"""An augmentation is also harmful if it spoils one class: a class whose error rate was at most
EASY_CLASS, has at least CLASS_IMAGES held-out images, and now has a rate CLASS_RISE higher."""


def label_destroying(dataset: Dataset, suspects: Sequence[str]) -> list[str]:
    """Return the suspects that destroy labels. The test runs on the CPU with a fixed seed, so every
    run on the same data gets the same answer.
    """
    small = _smaller(dataset)
    with torch.random.fork_rng([]):
        plain = _errors(small, ())

        def destroy_labels(changes: Sequence[str]) -> bool:
            return _is_worse(_errors(small, changes), plain, small.val.labels)

        if not destroy_labels(suspects):
            return []
        return [name for name in suspects if destroy_labels([name])]


def _is_worse(
    errors: NDArray[np.float64], plain: NDArray[np.float64], labels: NDArray[np.int64]
) -> bool:
    if errors.mean() >= max(2 * plain.mean(), plain.mean() + LEAST_RISE):
        return True
    counts = np.bincount(labels)
    now, before = (np.bincount(labels, each) / counts.clip(min=1) for each in (errors, plain))
    was_easy = (counts >= CLASS_IMAGES) & (before <= EASY_CLASS)
    return bool((was_easy & (now - before >= CLASS_RISE)).any())


def _errors(dataset: Dataset, changes: Sequence[str]) -> NDArray[np.float64]:
    """Train with these augmentations, and return how often each held-out image is misclassified."""
    compute = Compute(torch.device("cpu"), ComputeSettings())
    compute.seed(0)
    stride = 2 ** max(0, math.ceil(math.log2(dataset.shape.size.side / 16)))
    model = Model.of(Stack(typical(EDGE), Plan(2, 16, stride, pooled_stem=True)), dataset)
    augment = AugmentSettings.model_validate(
        {"crop": 0, "cutout": 0} | {name: name in changes for name in SUSPECTS}
    )
    trainer = Retraining(model, dataset, RECIPE, augment, compute, 0)
    for index in range(trainer.total_steps):
        trainer.step(index)
    images, normalise = torch.from_numpy(dataset.val.images), model.eval().normalise
    with torch.no_grad():
        draws = (trainer.augmentation(images, normalise.mean) for _ in range(DRAWS))
        guesses = np.stack([model(pixels).argmax(dim=1).numpy() for pixels in draws])
    errors: NDArray[np.float64] = (guesses != dataset.val.labels).mean(axis=0)
    return errors


def _smaller(dataset: Dataset) -> Dataset:
    scale = min(1.0, MOST_SIDE / dataset.shape.size.side)
    size = [max(1, round(scale * side)) for side in dataset.shape.size]

    def sample(split: Split, most: int) -> Split:
        # A split is in order of its images' hashes, so its first images are a random sample.
        parts = (
            torch.tensor(split.images[i : i + 16]) for i in range(0, min(most, len(split)), 16)
        )
        scaled = [
            functional.interpolate(to_unit_range(p), size, mode="bilinear", antialias=True)
            for p in parts
        ]
        images = (255 * torch.cat(scaled)).round().byte().permute(0, 2, 3, 1).contiguous().numpy()
        return Split(images, split.labels[: len(images)])

    train, val = sample(dataset.train, MOST_IMAGES), sample(dataset.val, MOST_IMAGES // 4)
    lent = min(max(0, ENOUGH_HELD_OUT - len(val)), len(train) // 3)
    held_out = Split(
        *(np.concatenate([getattr(train, a)[:lent], getattr(val, a)]) for a in ("images", "labels"))
    )
    return replace(dataset, train=Split(train.images[lent:], train.labels[lent:]), val=held_out)
