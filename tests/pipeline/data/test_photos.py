"""Which photos of `--unlabelled` and `--unknown` a run may learn from."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image, ImageOps

from pipeline.config.source import DataSource
from pipeline.data.cache import decoding
from pipeline.data.copies.finder import thumbnails
from pipeline.data.identity import ImageIndex
from pipeline.data.load import decode_listed, load_dataset
from pipeline.data.photos import OF_HELD_OUT, read_photos
from pipeline.runs.warm_start import WarmStart
from profiling.errors import InputError

OPTIONS = "--unlabelled", "--unknown"
NUMBERS = {"train": range(20), "val": range(20, 26), "test": range(26, 36)}
OTHERS = {f"other-{number}.jpg": number for number in range(100, 130)}


def shifted(picture):
    x, y = (0.04 * side for side in picture.size)
    return picture.resize(picture.size, box=(x, y, *picture.size))


CHANGES = {
    "mirrored": ImageOps.mirror,
    "turned": lambda picture: picture.rotate(90, expand=True),
    "shifted": shifted,
    "slid": lambda picture: picture.rotate(0, translate=(round(0.04 * picture.width), 0)),
}


@pytest.fixture(scope="module")
def source(scene, tmp_path_factory):
    root = tmp_path_factory.mktemp("set")
    for split, numbers in NUMBERS.items():
        for number in numbers:
            (folder := root / split / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
            scene(number).save(folder / f"{number}.png")
    return root


@pytest.fixture
def dump(scene, tmp_path):
    (folder := tmp_path / "dump").mkdir()
    for name, number in OTHERS.items():
        scene(number).save(folder / name)
    return folder


def plant_copies(source, dump):
    """Put changed copies of each held-out photo in the dump, and return why each must go."""
    reasons = {}
    for path in (*source.glob("val/*/*"), *source.glob("test/*/*")):
        for kind, change in CHANGES.items():
            change(Image.open(path)).save(dump / (name := f"{kind}-{path.stem}.jpg"))
            reasons[name] = f"{OF_HELD_OUT}: {path.relative_to(source)}"
    return reasons


def read(option, dump, source, unknown=None):
    return read_photos(option, DataSource(str(dump)), load_dataset(str(source)), unknown)


def reasons_in(manifest):
    return {row.path: row.left_out for row in manifest.rows if not row.split}


@pytest.mark.parametrize("option", OPTIONS)
def test_changed_copies_of_held_out_photos_are_left_out_and_others_kept(source, dump, option):
    expected = plant_copies(source, dump)
    manifest = read(option, dump, source)
    assert reasons_in(manifest) == expected
    assert {row.path for row in manifest.used} == OTHERS.keys()


@pytest.mark.parametrize(("option", "held_out"), [("--unlabelled", 0), ("--unknown", 6)])
def test_only_photos_of_no_class_are_partly_held_out(source, dump, option, held_out):
    splits = [row.split for row in read(option, dump, source).rows]
    assert (splits.count("test"), splits.count("train")) == (held_out, 30 - held_out)


@pytest.mark.parametrize(("split", "warnings"), [("test", 1), ("train", 0)])
def test_weights_that_learned_from_test_photos_pass_on_a_warning(source, split, warnings):
    dataset = load_dataset(str(source))
    learned = np.concatenate([dataset.train.images, getattr(dataset, split).images[:3][:, :, ::-1]])
    index = ImageIndex.of({}, [thumbnails(learned)])
    earlier = WarmStart(SimpleNamespace(folder=source), index, source)
    assert ["about 3 test" in text for text in earlier.leak_warnings(dataset)] == [True] * warnings


def test_copies_among_photos_of_no_class_stay_on_one_side(source, dump):
    for name in OTHERS:
        shifted(Image.open(dump / name)).save(dump / f"{name}.png")
    splits = {row.path: row.split for row in read("--unknown", dump, source).rows}
    assert [splits[name] for name in OTHERS] == [splits[f"{name}.png"] for name in OTHERS]
    assert list(splits.values()).count("test") == 12


def test_repeated_and_unreadable_photos_are_left_out(source, dump, tmp_path):
    shutil.copy(source / "train/a/0.png", dump / "labelled.png")
    shutil.copy(dump / "other-100.jpg", dump / "twice.jpg")
    (dump / "broken.jpg").touch()
    (strangers := tmp_path / "strangers").mkdir()
    shutil.copy(dump / "other-101.jpg", strangers)
    reasons = reasons_in(read("--unlabelled", dump, source, read("--unknown", strangers, source)))
    assert reasons.pop("broken.jpg").startswith("that cannot be read: ")
    assert reasons == {
        "labelled.png": "copied from a training image: train/a/0.png",
        "twice.jpg": "identical to another of these photos: other-100.jpg",
        "other-101.jpg": "also in --unknown",
    }


def test_the_labelled_files_of_a_dump_are_not_called_copies(source, dump):
    shutil.copytree(source, dump / "sorted")
    assert read("--unlabelled", dump, dump / "sorted").left_out == {"already labelled": 36}


@pytest.mark.parametrize("option", OPTIONS)
def test_a_dump_of_nothing_but_held_out_photos_is_refused(source, option):
    with pytest.raises(InputError, match=f"No photo of {option} .* can be used: 10 already"):
        read(option, source / "test", source)


def test_a_folder_that_is_both_the_data_and_the_dump_is_decoded_once_as_each(dump, monkeypatch):
    rows = (f"{name},{'ab'[number % 2]}" for name, number in list(OTHERS.items())[:20])
    (dump / "labels.csv").write_text("\n".join(["path,label", *rows]))
    manifest = read("--unlabelled", dump, dump)
    assert len(manifest.used) == 10
    monkeypatch.delattr(decoding, "read_image")
    load_dataset(str(dump))
    decode_listed(manifest, DataSource(str(dump)))


def test_the_data_command_lists_the_photos_that_are_left_out(source, dump, command):
    expected = sorted(plant_copies(source, dump).items())
    status, out, _ = command("data", source, "--unlabelled", dump, "--json")
    left_out = [{"path": path, "reason": reason} for path, reason in expected]
    assert (status, json.loads(out)["unlabelled"]) == (0, {"used": 30, "left_out": left_out})

    status, out, _ = command("data", source, "--unlabelled", dump)
    lines = [f"  {path}: {reason}" for path, reason in expected]
    assert status == 0
    assert out.splitlines()[-65:] == ["Unlabelled photos: 30 used, 64 left out", *lines]
    assert "unlabelled" not in json.loads(command("data", source, "--json")[1])
