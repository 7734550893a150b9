"""Sets with more in them than classes: lists of splits, masks, groups, gaps in their labels."""

import json

import numpy as np
import pytest
from PIL import Image

from pipeline.data.load import load_dataset
from pipeline.data.summary import summarise
from profiling.errors import InputError


def two_splits(write, pattern="photos/{label}/{n}.png"):
    return write.images(pattern), write.images(pattern, "test")


def paths_without_suffixes(write):
    for name, rows in zip(("TrainImages", "testlist01"), two_splits(write), strict=True):
        write.table(f"lists/{name}.txt", "# Drawn in 2 rounds\n\n", "{label}/{stem}", rows)
    write.images("photos/{label}/spare{n}.png", None)
    return "in no list are not used: 12"


def a_test_list_alone(write):
    write.table("Test.TXT", "", "photos\\{label}\\{name}", two_splits(write)[1])


def a_column_of_splits(write):
    train, test = two_splits(write)
    rows = [r | {"part": "Train"} for r in train] + [r | {"part": "TEST"} for r in test]
    write.table("partition.csv", "Our splits\nuse;file", "{part};{name}", rows)


def lists_in_json(write):
    train, test = ([row["name"] for row in rows] for rows in two_splits(write))
    (write.root / "splits.json").write_text(json.dumps({"train": train, "test": test}))


def joined_through_an_id(write):
    """Each id is also the name of another image."""
    train, test = two_splits(write)
    rows = [r | {"id": 25 - r["id"], "trains": int(r in train)} for r in train + test]
    write.table("images.txt", "", "{id} {label}/{name}", rows)
    write.table("train_test_split.txt", "", "{id} {trains}", rows)


def labels_in_names(write):
    train, test = two_splits(write, "all/{label}_{n}.png")
    val = write.images("all/{label}_{n}.png", "val")
    for name, rows in (("trainval", train + val), ("val", val), ("test", test)):
        write.table(f"sets/main/{name}.txt", "", "{stem}", rows)


def labels_in_a_table(write):
    train, test = two_splits(write, "all/{n}.png")
    write.table("labels.csv", "image,label", "{name},{label}", train + test)
    write.table("test_ids.txt", "", "{stem}", test)


def a_table_of_all_beside_those_of_the_splits(write):
    train, test = two_splits(write, "all/{n}.png")
    for name, rows in (("all", train + test), ("train", train), ("test", test)):
        write.table(f"{name}.txt", "#Image Class\n#A remark of many words", "{stem} {label}", rows)


def eval_is_the_test_split(write):
    write.images("train/{label}/{n}.png"), write.images("Evaluation/{label}/{n}.png", "test")


def eval_beside_a_test_split(write):
    for folder, split in (("train", "train"), ("eval", "val"), ("test", "test")):
        write.images(folder + "/{label}/{n}.png", split)


def draw_mask(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.pad(np.full((9, 9), 255, np.uint8), 12)).save(path)


def masks_in_a_folder(write):
    for row in write.images("{label}/{n}.png"):
        draw_mask(write.root / "GT" / row["name"])
    return "masks are not used: 12"


def masks_beside_their_photos(write):
    for row in write.images("{label}/{n}.png"):
        draw_mask(write.root / row["label"] / f"{row['stem']}_mask.png")
    return "masks are not used: 12"


def masks_named_as_their_photos(write):
    for row in write.images("{label}/{n}.bmp"):
        draw_mask(write.root / row["label"] / f"{row['stem']}.png")
    return "masks are not used: 12"


def a_class_still_packed_and_a_dead_link(write):
    write.images("{label}/{n}.png")
    (write.root / "moth.zip").touch(), (write.root / "fly").symlink_to("gone")
    return "Not read: fly, moth.zip"


def a_list_from_before_a_conversion(write):
    write.table("test.txt", "", "{label}/{stem}.jpg", two_splits(write)[1])


def a_training_list_alone(write):
    write.table("train.txt", "", "{label}/{name}", write.images("{label}/{n}.png")[:6])
    return "not used: train.txt"


def photos_of_masks(write):
    write.images("{label}/mask_{n}.png")


def a_catalogue(write):
    write.images("{label}/{n}.png"), write.images("thumbs/{label}_small.png", None)
    return "catalogue are not used"


def a_table_of_the_catalogue(write):
    write.table("labels.csv", "path,label", "all/{name},{label}", write.images("all/{n}.png"))
    rows = write.images("all/icon{n}.png", None)[:3]
    write.table("legend.csv", "class,image", "{label},all/{name}", rows)
    return "not used: legend.csv"


def groups_at_uneven_depths(write):
    write.images("{label}/{n}.png")
    places = {"ant": "insects/social", "bee": "insects/social", "wood_louse": "crustaceans"}
    for label, place in places.items():
        (write.root / place).mkdir(parents=True, exist_ok=True)
        (write.root / label).rename(write.root / place / label)
    write.expected = {(write.root / places[c] / c / p.name, c, s) for p, c, s in write.expected}
    return "innermost folders"


def gaps_in_the_labels(write):
    rows = write.images("{n}.png") + write.images("{n}.png")
    gaps = zip(write.images("{n}.png", None), ("#BEZUG!", "nan", ""), strict=False)
    write.table(
        "labels.csv", "path,label", "{name},{label}", rows + [r | {"label": g} for r, g in gaps]
    )
    return "gives 3 images no class"


def edge_impulse_lines(write):
    rows = [r | {"category": "split"} for r in write.images("{n}.png") + write.images("{n}.png")]
    rows += [r | {"category": "testing"} for r in write.images("{n}.png", "test")]
    items = [
        {
            "path": r["name"],
            "category": r["category"],
            "label": {"type": "label", "label": r["label"]},
        }
        for r in rows
    ]
    spare = write.images("{n}.png", None)[0]["name"]
    items.append({"path": spare, "category": "split", "label": {"type": "unlabeled"}})
    lines = [{"__ndjson": True, "version": 1}, *({"__key": "files", "__item": i} for i in items)]
    (write.root / "info.labels").write_text("\n".join(map(json.dumps, lines)))
    return "gives 1 images no class"


def renamed_by_label_studio(write):
    rows = write.images("Tom's shots/day [1] no {n}.png")
    write.table(
        "export.csv", "image,choice", "/data/upload/3/0a1b2c3d-day_1_no_{id}.png,{label}", rows
    )


def teachable_machine(write):
    write.images("{label}-!-{n}.png")
    (write.root / "manifest.json").write_text(json.dumps({"type": "image", "epochs": 50}))


@pytest.mark.parametrize(
    "make",
    [
        *(paths_without_suffixes, a_test_list_alone, a_column_of_splits, lists_in_json),
        *(joined_through_an_id, labels_in_names, labels_in_a_table),
        *(a_table_of_all_beside_those_of_the_splits, eval_is_the_test_split),
        *(eval_beside_a_test_split, masks_in_a_folder, masks_beside_their_photos, photos_of_masks),
        *(a_catalogue, a_table_of_the_catalogue, groups_at_uneven_depths, gaps_in_the_labels),
        *(edge_impulse_lines, renamed_by_label_studio, teachable_machine),
        *(masks_named_as_their_photos, a_class_still_packed_and_a_dead_link),
        *(a_list_from_before_a_conversion, a_training_list_alone),
    ],
)
def test_each_image_has_its_own_label_and_split(write, make):
    said = make(write)
    found, warnings = write.read()
    assert found == write.expected
    assert said in warnings if said else "not used" not in warnings


def test_evaluation_names_the_test_split_inside_a_class(write):
    write.images("{label}/train/{n}.png")
    write.images("{label}/evaluation/{n}.png", "test")
    assert write.read()[0] == write.expected


def test_lists_that_disagree_are_named_and_decide_nothing(write):
    first, second = two_splits(write)
    for name, rows in (("train1", first), ("test1", second), ("train2", second), ("test2", first)):
        write.table(f"{name}.txt", "", "{label}/{name}", rows)
    found, warnings = write.read()
    assert {split for *_, split in found} == {"train"}
    assert "not used: test1.txt, test2.txt, train1.txt, train2.txt" in warnings


def test_the_option_that_a_warning_names_uses_the_table(write):
    rows = [row | {"name2": row["label"].upper()} for row in write.images("{label}/{n}.png")]
    write.table("meta/names.csv", "path,Common name", "{label}/{name},{name2}", rows)
    assert "names.csv. For the labels, add --label-column 'Common name'" in write.read()[1]
    found = write.read(label_column="Common name")[0]
    assert found == {(path, label.upper(), split) for path, label, split in write.expected}


def test_many_error_values_are_refused(write):
    rows = write.images("{n}.png")
    rows[0]["label"] = "#DIV/0!"
    write.table("labels.csv", "path,label", "{name},{label}", rows)
    with pytest.raises(InputError, match=r"1\.png \(#DIV/0!\)"):
        write.read()


def test_the_summary_accounts_for_every_image(write):
    paths_without_suffixes(write)
    draw_mask(write.root / "masks/1.png")
    summary = summarise(load_dataset(str(write.root)).manifest)
    assert summary["labels_from"] == "the folders"
    assert summary["splits_from"] == {
        "val": "a draw from the training images",
        "test": "lists/TrainImages.txt, lists/testlist01.txt",
    }
    assert summary["left_out"] == {"that are masks": 1, "in no list": 12}
