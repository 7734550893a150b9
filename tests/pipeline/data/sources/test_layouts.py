"""Folders as they are downloaded and exported. Each image must keep its label and split."""

import json
import shutil
from pathlib import Path

import pytest

from pipeline.data.sources.listing import Entry, Listing, number_classes
from profiling.errors import InputError

CLASSES = "ant", "bee", "wood_louse"


def competition(write):
    rows = write.images("train_images/{n}.png")
    write.table("train.csv", "image_id,species", "{stem},{label}", rows)
    unlabelled = write.images("test_images/{n}.png", None)
    write.table("test.csv", "image_id", "{stem}", unlabelled)
    write.table("Sample Submission.csv", "image_id,species", "{stem},ant", unlabelled)
    return "test_images"


def labels_in_names(write):
    write.images("pests/train/train/{label}.{n}.png")
    write.images("pests/test1/test1/{n}.png", None)
    return "test1"


def labels_before_numbers(write):
    write.images("images/{label}_{n}.png")
    write.images("annotations/trimaps/{label}_{n}.png", None)
    return "trimaps"


def labels_after_numbers(write):
    write.images("Train/{n}-{label}.png")
    write.images("Test/{n}-{label}.png", "test")
    return "from the files' names"


def splits_with_more_in_their_names(write):
    write.table(
        "train.csv", "id,sentiment,time", "{name},{label},12:30", write.images("train_v2/{n}.png")
    )
    write.table("test.csv", "id,sentiment", "{name},ant", write.images("test_v2/{n}.png", None))
    (write.root / "names.json").write_text('{"a": "ant", "b": "bee"}')
    return "test_v2"


def splits_in_camel_case(write):
    write.images("TrainImages/{label}/{n}.png")
    write.images("TestImages/{label}/{n}.png", "test")


def class_folders_and_lists_of_splits(write):
    for split in ("train", "val"):
        rows = write.images("images/{label}/{n}.png", split)
        write.table(f"{split}_list.txt", "", "images/{label}/{name} {label}", rows)


def a_table_whose_paths_have_the_splits(write):
    rows = [r | {"in": s} for s in ("train", "test") for r in write.images(s + "/{n}.png", s)]
    write.table("labels.csv", "file,label", "{in}/{name},{label}", rows)
    (write.root / "~$labels.xlsx").write_text("Excel has it open")


def coco(write):
    rows = write.images("images/{n}.png")
    whole = {
        "images": [
            {"id": r["stem"], "file_name": r["name"], "camera": len(r["stem"])} for r in rows
        ],
        "annotations": [{"image_id": r["stem"], "category_id": r["label"][0]} for r in rows],
        "categories": [{"id": name[0], "name": name} for name in CLASSES],
    }
    (write.root / "instances.json").write_text(json.dumps(whole))


def a_table_in_each_split(write):
    for folder, split in (("train", "train"), ("valid", "val"), ("test", "test")):
        rows = write.images(folder + "/{n}.png", split)
        hot = [r | {"hot": ", ".join(str(int(c == r["label"])) for c in CLASSES)} for r in rows]
        write.table(
            f"{folder}/_classes.csv", "filename, " + ", ".join(CLASSES), "{name}, {hot}", hot
        )


def json_lines_in_each_split(write):
    for split in ("train", "test"):
        rows = write.images(f"data/{split}/{{n}}.png", split)
        line = '{{"file_name": "{name}", "label": "{label}"}}'
        write.table(f"data/{split}/metadata.jsonl", "", line, rows)


def nested_labels(write):
    for folder, split in (("training", "train"), ("testing", "test")):
        rows = write.images(folder + "/{n}.png", split)
        files = [{"path": r["name"], "label": {"type": "label", "label": r["label"]}} for r in rows]
        (write.root / folder / "info.labels").write_text(json.dumps({"files": files}))


def lists_for_splits(write):
    for split in ("train", "val"):
        rows = write.images("JPEGImages/shot {n}.png", split)
        write.table(f"{split}_list.txt", "", "JPEGImages/{name} {label}", rows)


def folders_to_train_and_a_table_to_validate(write):
    write.images("train/{label}/images/{n}.png")
    rows = write.images("val/images/{n}.png", "val")
    write.table("val/notes.txt", "", "{name}\t{label}\t0\t0\t7\t7", rows)
    write.images("test/images/{n}.png", None)
    return "test/images"


def a_test_folder_beside_classes(write):
    write.images("{label}/{n}.png")
    write.images("Test Images/batch 1/{n}.png", None)
    return "Test Images"


def a_test_folder_with_one_dummy_class(write):
    write.images("train/{label}/{n}.png")
    write.images("test/unknown/{n}.png", None)
    return "test/unknown"


def untagged_images(write):
    write.images("export/{label}/{n}.png")
    write.images("export/Unlabeled/{n}.png", None)
    return "Unlabeled"


def the_set_again_inside_itself(write):
    write.images("{label}/{n}.png")
    for name in CLASSES:
        shutil.copytree(write.root / name, write.root / "pests" / name)
    return "pests/ant"


@pytest.mark.parametrize(
    "layout",
    [
        *(competition, labels_in_names, labels_before_numbers, labels_after_numbers),
        *(splits_with_more_in_their_names, splits_in_camel_case, class_folders_and_lists_of_splits),
        *(a_table_whose_paths_have_the_splits, coco),
        *(a_table_in_each_split, json_lines_in_each_split, nested_labels, lists_for_splits),
        *(folders_to_train_and_a_table_to_validate, a_test_folder_beside_classes),
        *(a_test_folder_with_one_dummy_class, untagged_images, the_set_again_inside_itself),
    ],
)
def test_each_image_gets_its_own_label_and_split(write, layout):
    left_out = layout(write)
    found, warnings = write.read()
    assert found == write.expected
    assert left_out in warnings if left_out else not warnings


@pytest.mark.parametrize("pattern", ["{n}.png", "IMG_{n}.png", "{label}/../DSC{n}.png"])
def test_splits_and_a_cameras_names_are_never_classes(write, pattern):
    for split in ("train", "test1"):
        write.images(f"{split}/{pattern}")
    with pytest.raises(InputError, match="no images in class folders"):
        write.read()


def test_two_copies_of_a_set_are_refused_unless_they_are_said_to_be_classes(write):
    write.images("first/{label}/{n}.png")
    shutil.copytree(write.root / "first", write.root / "second" / "first")
    with pytest.raises(InputError, match=r"first and second .* --label-column folder"):
        write.read()
    assert {label for _, label, _ in write.read(label_column="folder")[0]} == {"first", "second"}


def test_classes_with_the_same_subfolders_are_still_classes(write):
    for kind in ("healthy", "sick"):
        write.images(kind + "/{label}/{n}.png")
    found, warnings = write.read()
    assert {label for _, label, _ in found} == {"healthy", "sick"}
    assert "--label-column inner-folder" in warnings
    assert {label for _, label, _ in write.read(label_column="inner-folder")[0]} == {
        f"{kind}/{name}" for kind in ("healthy", "sick") for name in CLASSES
    }


def test_folders_and_a_table_that_disagree_are_refused_with_both(write):
    rows = [
        r | {"day": day} for day in ("monday", "friday") for r in write.images(day + "/{n}.png")
    ]
    write.table("labels.csv", "path,label", "{day}/{name},{label}", rows)
    with pytest.raises(
        InputError, match=r"friday, monday\) and labels\.csv .* --label-column folder"
    ):
        write.read()
    assert write.read(label_column="label")[0] == write.expected


@pytest.mark.parametrize("pattern", ["{}", "train/{}"])
@pytest.mark.parametrize("classes", [{"expired", "invalid", "valid"}, {"dev", "live", "staging"}])
def test_a_class_may_be_named_like_a_split(write, pattern, classes):
    for name in classes:
        write.images(pattern.format(name) + "/{n}.png")
    assert {label for _, label, _ in write.read()[0]} == classes


def test_a_set_beside_a_few_other_images_is_not_one_class(write):
    write.images("PetImages/{label}/{n}.png")
    write.images("to try/{n}.png")
    with pytest.raises(InputError, match="PetImages holds the folders ant, bee"):
        write.read()


def test_a_table_that_may_hold_other_labels_than_the_folders_is_named(write):
    rows = [
        r | {"day": day} for day in ("monday", "friday") for r in write.images(day + "/{n}.png")
    ]
    write.table("log.csv", "file,species", "{name},{label}", rows)
    assert "log.csv label its images differently" in write.read()[1]


def test_photos_beside_their_outlines_are_not_classes(write):
    for folder in ("JPEGImages", "SegmentationClass", "SegmentationObject"):
        for year in (2007, 2008):
            write.images(f"VOC2012/{folder}/{year}_00{{n}}.png")
    with pytest.raises(InputError, match="do not look like classes"):
        write.read()


def test_numbers_that_are_written_in_two_ways_are_named():
    labels = "1", "1.0", "02", "2", "10", "1.5"
    listing = Listing(Path(), [Entry(f"{n}.png", n, 0) for n in labels])
    classes, _, (warning,) = number_classes(listing)
    assert len(classes) == 6
    assert warning.endswith("separate classes: 02 / 2, 1 / 1.0.")
