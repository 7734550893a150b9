import io
import shutil

import pytest
from PIL import Image, ImageOps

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
    (warning,) = summarise(load_dataset(str(root)).manifest)["warnings"]
    assert f"train/cat/003.png (cat) and {split}/dog/twin.jpg (dog)" in warning


def test_a_near_copy_across_splits_is_named(write_set):
    root = write_set("set", save_smooth)
    save_again(root / "train/cat/003.png", root / "val/cat/small.jpg")
    (warning,) = load_dataset(str(root)).manifest.warnings
    assert warning.startswith("Images that look nearly the same")
    assert "val/cat/small.jpg and train/cat/003.png" in warning


def test_drawn_splits_keep_near_copies_together(write_set):
    root = write_set("set", save_smooth, splits={"": 15})
    for path in list(root.glob("*/*")):
        save_again(path, path.with_suffix(".jpg"))
    dataset = load_dataset(str(root))
    stems = [name[:-4] for name in dataset.test.files]
    assert [stems.count(stem) for stem in stems] == [2] * 12
    assert dataset.manifest.warnings == ()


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


def frame(picture, time):
    view = picture.crop((3 * time, 2 * time, 95 + 3 * time, 70 + 2 * time))
    view.save(file := io.BytesIO(), "JPEG", quality=60)
    return Image.open(file)


def test_a_clips_frames_stay_in_one_split(scene, tmp_path):
    for clip in range(24):
        (folder := tmp_path / "ab"[clip % 2]).mkdir(exist_ok=True)
        for time in range(6):
            frame(scene(clip), time).save(folder / f"{clip}-{time}.png")
        ImageOps.mirror(frame(scene(clip), 2)).save(folder / f"{clip}-mirrored.png")
    rows = load_dataset(str(tmp_path)).manifest.rows
    assert {row.split for row in rows} == {"train", "val", "test"}
    assert len({(row.path.partition("-")[0], row.split) for row in rows}) == 24


def test_a_fixed_cameras_view_is_still_split_in_the_usual_shares(scene, tmp_path):
    for number in range(80):
        (folder := tmp_path / "ab"[number % 2]).mkdir(exist_ok=True)
        Image.blend(scene(99), scene(number), 0.25).save(folder / f"{number}.png")
    assert len(load_dataset(str(tmp_path)).test) == 16
