import numpy as np
import pytest
import torch
from torch.nn import functional

from pipeline.config.schema import AugmentSettings
from pipeline.data.augment.training import Augmentation
from pipeline.data.batches import rows_at, to_unit_range
from profiling.images import ImageSize

FILL = torch.full((1, 3, 1, 1), -1.0)


@pytest.fixture
def images():
    torch.manual_seed(0)
    return torch.randint(1, 256, (1, 7, 7, 3), dtype=torch.uint8).expand(300, -1, -1, -1)


def test_each_epoch_sees_every_image_once_in_a_new_order():
    rows = np.arange(100, 110)
    seen = np.concatenate([rows_at(step, rows, 3, seed=0) for step in range(10)]).reshape(3, 10)
    assert (np.sort(seen) == rows).all()
    assert len({tuple(epoch) for epoch in seen}) == 3


@pytest.mark.parametrize(("images", "size"), [(1, 2), (5, 5), (65, 64)])
def test_a_batch_never_has_one_image(images, size):
    assert {len(rows_at(step, np.arange(images), 64, 0)) for step in range(4)} == {size}


def test_crops_and_flips_are_exactly_the_windows_of_the_padded_image(images):
    padded = functional.pad(to_unit_range(images[:1]), (1, 1, 1, 1))[0]
    windows = [
        p[:, y : y + 7, x : x + 7]
        for p in (padded, padded.flip(2))
        for y in range(3)
        for x in range(3)
    ]
    augmented = Augmentation(flip=True, crop=1, cutout=0)(images, FILL)
    assert torch.equal(augmented.unique(dim=0), torch.stack(windows).unique(dim=0))
    assert augmented.is_contiguous(memory_format=torch.channels_last)


def test_cutout_fills_one_square_and_flips_can_be_off(images):
    augmented = Augmentation(flip=False, crop=0, cutout=3)(images, FILL)
    hole = augmented == -1
    assert set(hole[:, 0].sum(dim=(1, 2)).tolist()) == {4, 6, 9}
    assert torch.equal(augmented[~hole], to_unit_range(images)[~hole])


def test_augmentation_grows_with_the_schedule_and_the_image():
    short, long = (
        Augmentation.for_training(AugmentSettings(), epochs, ImageSize(64, 64))
        for epochs in (1, 100)
    )
    assert (short, long) == (Augmentation(True, 0, 0), Augmentation(True, 8, 24))
