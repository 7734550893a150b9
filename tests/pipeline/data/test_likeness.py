"""Mirrored and turned copies, and the frames of clips."""

import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from pipeline.config.schema import DataSource
from pipeline.data.likeness import links, thumbnails
from pipeline.data.load import load_dataset
from pipeline.data.recognition import SIDE, are_known


def scene(number):
    """Blotches of two sizes."""
    generator = np.random.default_rng(number)
    layers = (generator.integers(0, 256, (n, n, 3), np.uint8) for n in (4, 16))
    return Image.blend(*(Image.fromarray(x).resize((120, 90), Image.BICUBIC) for x in layers), 0.4)


def saved(picture, quality=60):
    picture.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


def frame(picture, time):
    return saved(picture.crop((3 * time, 2 * time, 95 + 3 * time, 70 + 2 * time)))


COPIES = {
    "saved": saved,
    "scaled": lambda picture: saved(picture.reduce(2), 90),
    "mirrored": lambda picture: saved(ImageOps.mirror(picture)),
    "turned": lambda picture: saved(picture.rotate(270, expand=True)),
}


@pytest.mark.parametrize("kind", COPIES)
def test_a_copy_is_linked_to_its_photo_and_known_again_and_no_other_is(kind):
    pictures = [np.asarray(x) for x in (*map(scene, range(30)), COPIES[kind](scene(7)))]
    assert np.sort(links(thumbnails(pictures))[1]).tolist() == [[7, 30]]
    small = thumbnails(pictures, SIDE)
    assert are_known(small[20:], small[:20]).tolist() == [False] * 10 + [True]


def test_flat_photos_are_no_copies():
    flat = np.arange(100, 110, dtype=np.uint8)[:, None, None, None] * np.ones((36, 36, 3), np.uint8)
    assert not len(links(flat)[1])


def test_a_fixed_cameras_new_photos_are_not_taken_for_its_old_ones():
    noise = np.random.default_rng(0).integers(-2, 3, (40, SIDE, SIDE, 3))
    small = (thumbnails([np.asarray(scene(0))], SIDE) + noise).clip(0, 255).astype(np.uint8)
    assert not are_known(small[30:], small[:30]).any()


def clips_in(split):
    return {file.split(b"/")[-1].split(b"-")[0] for file in split.files}


def test_a_clips_frames_stay_in_one_split_but_a_stored_runs_splits_stay(tmp_path):
    for clip in range(24):
        (folder := tmp_path / "ab"[clip % 2]).mkdir(exist_ok=True)
        for time in range(6):
            frame(scene(clip), time).save(folder / f"{clip}-{time}.png")
        ImageOps.mirror(frame(scene(clip), 2)).save(folder / f"{clip}-mirrored.png")
    new, old = (load_dataset(DataSource(str(tmp_path), rules=rules)) for rules in (4, 3))
    assert sum(len(clips_in(split)) for split in (new.train, new.val, new.test)) == 24
    assert clips_in(old.train) & clips_in(old.test)


def test_a_fixed_cameras_view_is_still_split_in_the_usual_shares(tmp_path):
    for number in range(80):
        (folder := tmp_path / "ab"[number % 2]).mkdir(exist_ok=True)
        Image.blend(scene(99), scene(number), 0.25).save(folder / f"{number}.png")
    assert len(load_dataset(str(tmp_path)).test) == 16
