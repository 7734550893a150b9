import shutil

import numpy as np
import pytest
from PIL import Image

from pipeline.config.schema import DataSource
from pipeline.data import near_duplicates
from pipeline.data.load import load_dataset
from pipeline.data.summary import summarise
from profiling.errors import InputError


def save_smooth(image, stem):
    image.resize((48, 48), Image.Resampling.BICUBIC).save(f"{stem}.png")


def save_again(path, place):
    Image.open(path).resize((40, 40)).save(place, quality=85)


@pytest.mark.parametrize("split", ["train", "test"])
@pytest.mark.parametrize("copy", [shutil.copy, save_again])
def test_one_photo_under_two_labels_is_named_and_is_no_leak(write_set, split, copy):
    root = write_set("set", save_smooth)
    copy(root / "train/cat/003.png", root / split / "dog/twin.jpg")
    (warning,) = summarise(load_dataset(str(root)))["warnings"]
    assert f"train/cat/003.png (cat) and {split}/dog/twin.jpg (dog)" in warning


def test_a_near_copy_across_splits_is_named(write_set):
    root = write_set("set", save_smooth)
    save_again(root / "train/cat/003.png", root / "val/cat/small.jpg")
    (warning,) = load_dataset(str(root)).manifest.warnings
    assert warning.startswith("Near-copies")
    assert "val/cat/small.jpg and train/cat/003.png" in warning


def test_drawn_splits_keep_near_copies_together_but_a_stored_runs_stay(write_set):
    root = write_set("set", save_smooth, splits={"": 15})
    for path in list(root.glob("*/*")):
        save_again(path, path.with_suffix(".jpg"))

    def parted(rules):
        dataset = load_dataset(DataSource(str(root), rules=rules))
        stems = [name[:-4] for name in dataset.test_files]
        return len(stems), sum(stems.count(stem) == 1 for stem in stems), dataset.manifest.warnings

    assert parted(2) == (12, 0, ())
    assert parted(1)[1] > 0


def test_close_hashes_are_found_without_comparing_all_pairs():
    generator = np.random.default_rng(0)
    hashes = generator.integers(0, 2**64, 20_000, np.uint64)
    bits = np.uint64(1) << generator.integers(0, 64, (3, 500), np.uint64)
    hashes[500:1000] = hashes[:500] ^ bits[0] ^ bits[1] ^ bits[2]
    pairs = set(map(tuple, near_duplicates._close_pairs(hashes).tolist()))
    assert pairs == {(index, index + 500) for index in range(500)}


def test_images_that_are_blank_once_prepared_are_named_and_a_set_of_them_refused(write_set):
    def white_on_nothing(image, stem):
        Image.merge("LA", (Image.new("L", image.size, 255), image.convert("L"))).save(f"{stem}.png")

    root = write_set("set")
    white_on_nothing(Image.open(root / "train/cat/000.png"), root / "train/cat/logo")
    assert (
        "1 of 25 images are blank once prepared: train/cat/logo.png"
        in load_dataset(str(root)).manifest.warnings[0]
    )
    with pytest.raises(InputError, match=r"Every image is blank.*on a background"):
        load_dataset(str(write_set("logos", white_on_nothing)))
