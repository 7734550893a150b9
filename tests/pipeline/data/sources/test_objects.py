"""Boxes and points, in each format that users bring."""

import json

import numpy as np
import pytest
from PIL import Image, ImageOps

from pipeline.config.source import DataSource
from pipeline.data.load import load_dataset
from pipeline.data.sources.finding import list_source
from pipeline.data.sources.listing import SPLITS
from profiling.crop import Crop
from profiling.errors import InputError
from profiling.images import ImageSize

NAMES, WIDTH, HEIGHT = ["nut", "wood screw"], 80, 60


def boxes_of(number):
    """Each box is a class's number and four edges. Every fourth image has no objects."""
    generator = np.random.default_rng(number)
    corners = generator.integers(0, 40, (number % 4, 2))
    return [(i % 2, x, y, x + 12, y + 8) for i, (x, y) in enumerate(corners.tolist())]


SET = {f"p{number}": boxes_of(number) for number in range(24)}


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


def images_in(folder, names=SET):
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        noise = np.random.default_rng(int(name[1:])).integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8)
        Image.fromarray(noise).save(folder / f"{name}.png")


def yolo_lines(boxes):
    scale = np.array([WIDTH, HEIGHT] * 2)
    rows = (
        (c, np.array([(a + x) / 2, (b + y) / 2, x - a, y - b]) / scale) for c, a, b, x, y in boxes
    )
    return "".join(f"{c} {' '.join(f'{v:.5f}' for v in values)}\n" for c, values in rows)


def yolo(root, images="images/{}", labels="labels/{}"):
    for split, names in (("train", list(SET)[:16]), ("val", list(SET)[16:])):
        images_in(root / images.format(split), names)
        for name in filter(SET.get, names):
            put(root / labels.format(split) / f"{name}.txt", yolo_lines(SET[name]))
    places = "".join(f"{split}: ../{images.format(split)}\n" for split in ("train", "val"))
    put(root / "data.yaml", f"{places}names: {NAMES}\n")


def roboflow(root):
    yolo(root, "{}/images", "{}/labels")


def voc_file(boxes, width=WIDTH, height=HEIGHT):
    edges = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    objects = "".join(
        f"<object><name>{NAMES[c]}</name><bndbox>{edges.format(*box)}</bndbox></object>\n"
        for c, *box in boxes
    )
    size = f"<size><width>{width}</width><height>{height}</height></size>"
    return f"<annotation>{size}\n{objects}</annotation>"


def voc(root):
    images_in(root / "JPEGImages")
    for name, boxes in SET.items():
        put(root / "Annotations" / f"{name}.xml", voc_file(boxes))


def coco(root):
    images_in(root / "images")
    images = [
        {"id": i, "file_name": f"{name}.png", "width": WIDTH, "height": HEIGHT}
        for i, name in enumerate(SET)
    ]
    annotations = [
        {"image_id": i, "category_id": 7 + c, "bbox": [a, b, x - a, y - b]}
        for i, boxes in enumerate(SET.values())
        for c, a, b, x, y in boxes
    ]
    categories = [{"id": 7 + c, "name": name} for c, name in enumerate(NAMES)]
    whole = {"images": images, "annotations": annotations, "categories": categories}
    put(root / "instances.json", whole)


def labelme(root):
    images_in(root)
    for name, boxes in SET.items():
        shapes = [
            {"label": NAMES[c], "shape_type": "rectangle", "points": [[x, y], [a, b]]}
            for c, a, b, x, y in boxes
        ]
        put(root / f"{name}.json", {"flags": {}, "shapes": shapes, "imagePath": f"{name}.png"})


def points(root, separator=",", header="path,x,y,label"):
    images_in(root)
    lines = [header]
    for name, boxes in SET.items():
        own = [f"{name}.png,{(a + x) / 2},{(b + y) / 2},{NAMES[c]}" for c, a, b, x, y in boxes]
        lines += own or [f"{name}.png,,,"]
    put(root / "points.csv", "\n".join(lines).replace(",", separator))


def points_from_a_spreadsheet(root):
    points(root, ";", "Counted on Monday\n\nPath,X,Y,Label")


def centres(root, **options):
    listing = list_source(DataSource(str(root), **options))
    return {
        entry.path.split("/")[-1][:-4]: sorted(
            (box.label, round(box.x * WIDTH), round(box.y * HEIGHT)) for box in entry.objects
        )
        for entry in listing.entries
    }


@pytest.mark.parametrize(
    "write", [yolo, roboflow, voc, coco, labelme, points, points_from_a_spreadsheet]
)
def test_every_format_gives_the_same_classes_and_centres(write, tmp_path):
    write(tmp_path)
    assert centres(tmp_path) == {
        name: sorted((NAMES[c], (a + x) // 2, (b + y) // 2) for c, a, b, x, y in boxes)
        for name, boxes in SET.items()
    }
    assert not list_source(DataSource(str(tmp_path))).warnings


@pytest.mark.parametrize("write", [yolo, roboflow])
def test_data_yaml_gives_the_splits_and_may_stand_for_its_folder(write, tmp_path):
    write(tmp_path)
    entries = list_source(DataSource(str(tmp_path / "data.yaml"))).entries
    assert sorted(SPLITS[entry.split] for entry in entries) == ["train"] * 16 + ["val"] * 8


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("5 0.5 0.5 0.1 0.1", r"labels/train/p1\.txt, line 2 has the class 5, which has no name"),
        ("0 0.5 x 0.1 0.1", r"labels/train/p1\.txt, line 2 is not"),
    ],
)
def test_a_faulty_line_is_refused_by_its_file_and_number(tmp_path, line, words):
    yolo(tmp_path)
    put(tmp_path / "labels/train/p1.txt", yolo_lines(SET["p1"]) + line)
    with pytest.raises(InputError, match=words):
        centres(tmp_path)


def test_a_photo_with_no_file_of_annotations_is_named_and_not_taken_as_empty(tmp_path):
    voc(tmp_path)
    (tmp_path / "Annotations/p1.xml").unlink()
    (warning,) = list_source(DataSource(str(tmp_path))).warnings
    assert "with no annotation" in warning
    assert "p1.png" in warning
    assert set(centres(tmp_path)) == set(SET) - {"p1"}


def test_a_box_outside_its_image_is_named_and_many_are_refused(tmp_path):
    voc(tmp_path)
    put(tmp_path / "Annotations/p1.xml", voc_file([*SET["p1"], (0, 200, 10, 220, 20)]))
    (warning,) = list_source(DataSource(str(tmp_path))).warnings
    assert "outside their images, and are left out: Annotations/p1.xml, line 3" in warning
    for name, boxes in SET.items():
        put(tmp_path / "Annotations" / f"{name}.xml", voc_file(boxes, 8, 6))
    with pytest.raises(InputError, match="Check their units"):
        centres(tmp_path)


@pytest.mark.parametrize(
    ("orientation", "is_marked_upright"),
    [*((number, True) for number in range(1, 9)), *((number, False) for number in range(5, 9))],
)
def test_a_box_follows_the_exif_rotation_and_the_crop(tmp_path, orientation, is_marked_upright):
    exif = Image.Exif()
    exif[0x0112] = orientation
    for number in range(12):
        pixels = np.random.default_rng(number).integers(0, 90, (HEIGHT, WIDTH), np.uint8)
        pixels[20 + number : 26 + number, 22:28] = 255
        Image.fromarray(pixels).save(path := tmp_path / f"{number}.png", exif=exif)
        shown = Image.open(path)
        if is_marked_upright:
            shown = ImageOps.exif_transpose(shown)
        box = shown.point(lambda value: value == 255).getbbox()
        put(path.with_suffix(".xml"), voc_file([(0, *box)], *shown.size))
    source = DataSource(str(tmp_path), crop=Crop(0.1, 0.2, 0.8, 0.7))
    train = load_dataset(source, ImageSize(48, 48)).train
    for image, ((_, x, y, *_),) in zip(train.images[:], train.labels, strict=True):
        rows, columns = np.nonzero(image[..., 0] > 170)
        assert (columns.mean() + 0.5, rows.mean() + 0.5) == pytest.approx((48 * x, 48 * y), abs=1)


def test_to_classify_each_box_is_an_image_and_a_photo_is_a_group(tmp_path):
    voc(tmp_path)
    listing = list_source(DataSource(str(tmp_path), task="classify"))
    expected = sorted(
        (f"JPEGImages/{n}.png", NAMES[box[0]]) for n, own in SET.items() for box in own
    )
    assert sorted((entry.group, entry.label) for entry in listing.entries) == expected
    (entry,), ((_, *box),) = [x for x in listing.entries if x.group.endswith("/p1.png")], SET["p1"]
    whole = Image.open(tmp_path / entry.group)
    assert np.array_equal(Image.open(listing.root / entry.path), whole.crop(box))


def test_a_task_that_the_labels_cannot_serve_is_refused(tmp_path, write_set):
    points(tmp_path / "points")
    with pytest.raises(InputError, match="only points"):
        centres(tmp_path / "points", task="classify")
    with pytest.raises(InputError, match="has no boxes or points"):
        centres(write_set("folders"), task="locate")


@pytest.mark.parametrize(
    ("header", "values"),
    [
        ("left,top,right,bottom", lambda a, b, x, y: (a, b, x, y)),
        ("Left,Top,Width,Height", lambda a, b, x, y: (a, b, x - a, y - b)),
        ("x_center,y_center,width,height", lambda a, b, x, y: (a + 6, b + 4, 12, 8)),
        ("cx,cy,w,h", lambda a, b, x, y: (a + 6, b + 4, 12, 8)),
        ("cx,cy", lambda a, b, x, y: (a + 6, b + 4)),
    ],
)
def test_each_usual_heading_of_a_box_gives_its_centre(tmp_path, header, values):
    images_in(tmp_path, names := [name for name in SET if SET[name]])
    rows = (
        ",".join(map(str, (f"{name}.png", *values(*box), NAMES[c])))
        for name in names
        for c, *box in SET[name]
    )
    put(tmp_path / "boxes.csv", "\n".join([f"path,{header},label", *rows]))
    expected = {x: sorted((NAMES[c], a + 6, b + 4) for c, a, b, _, _ in SET[x]) for x in names}
    assert centres(tmp_path) == expected


@pytest.mark.parametrize("place", ["", "points.csv"])
def test_one_point_for_each_image_says_how_to_locate(tmp_path, place):
    images_in(tmp_path)
    rows = (f"{name}.png,9,9,{NAMES[i % 2]}" for i, name in enumerate(SET))
    put(tmp_path / "points.csv", "\n".join(["path,x,y,label", *rows]))
    (warning,) = list_source(DataSource(str(tmp_path / place))).warnings
    assert "--task locate" in warning
    assert len(centres(tmp_path / place, task="locate")) == len(SET)


def test_an_image_with_a_crowd_is_left_out_and_named(tmp_path):
    coco(tmp_path)
    whole = json.loads((tmp_path / "instances.json").read_bytes())
    whole["annotations"][0]["iscrowd"] = 1
    put(tmp_path / "instances.json", whole)
    assert centres(tmp_path).keys() == SET.keys() - {"p1"}
    assert "p1.png" in " ".join(list_source(DataSource(str(tmp_path))).warnings)
