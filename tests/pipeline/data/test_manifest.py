import pytest

from pipeline.data.sources import load_dataset
from profiling.errors import InputError

HEADER = "path,label,split\n"


def rows_of(root):
    return "".join(
        f"{file.relative_to(root).as_posix()},{file.parent.name},{file.parent.parent.name}\n"
        for file in sorted(root.glob("*/*/*.png"))
    )


def load(root, text, encoding="utf-8"):
    (root / "labels.csv").write_bytes(text.encode(encoding))
    return load_dataset(str(root / "labels.csv"))


def each_line(text, change):
    return "".join(change(line) + "\n" for line in text.splitlines())


SAVED_AS = {
    "clean": lambda rows: HEADER + rows,
    "spreadsheet": lambda rows: (
        "\ufeff" + (HEADER.title() + rows).replace(",", ";").replace("\n", "\r\n")
    ),
    "tabs": lambda rows: (HEADER + rows).replace(",", "\t"),
    "title and empty rows": lambda rows: "Pets; spring, 2024\n,,\n" + HEADER + "\n" + rows + ",,\n",
    "spaces": lambda rows: (HEADER + rows).replace(",", " , "),
    "quotes": lambda rows: each_line(HEADER + rows, lambda x: '"' + x.replace(",", '","') + '"'),
    "other headings": lambda rows: "File Name,Class,Subset\n" + rows,
    "any split heading": lambda rows: "filepaths,labels,data set\n" + rows,
    "no header": lambda rows: rows,
    "backslashes": lambda rows: HEADER + rows.replace("/", "\\"),
    "rows reversed": lambda rows: HEADER + "".join(reversed(rows.splitlines(keepends=True))),
    "columns reversed": lambda rows: each_line(
        HEADER + rows, lambda line: ",".join(["x", *reversed(line.split(","))])
    ),
    "pasted twice": lambda rows: (HEADER + rows) * 2,
    "split names": lambda rows: HEADER + rows.replace(",val\n", ",Validation\n"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_manifest_gives_what_the_folders_give(write_set, form):
    root = write_set("set")
    dataset = load(root, SAVED_AS[form](rows_of(root)))
    assert dataset.fingerprint == load_dataset(str(root)).fingerprint


def test_absolute_paths_and_no_split_column(write_set, tmp_path):
    root = write_set("set", splits={"": 10})
    rows = "".join(f"{file},{file.parent.name}\n" for file in root.glob("*/*"))
    assert load(tmp_path, "path,label\n" + rows).fingerprint == load_dataset(str(root)).fingerprint


def test_labels_are_kept_as_text(write_set):
    classes = ("007", "NA", "train", "\u732b")
    root = write_set("set", classes=classes)
    assert load(root, HEADER + rows_of(root)).classes == classes


def test_labels_that_differ_only_in_case_are_reported(write_set):
    root = write_set("set")
    dataset = load(root, HEADER + rows_of(root).replace(",cat,train", ",Cat,train", 1))
    assert dataset.classes == ("Cat", "cat", "dog")
    assert "Cat / cat" in dataset.warnings[0]


def test_a_missing_file_is_skipped_and_named(write_set):
    root = write_set("set")
    (skipped,) = load(root, HEADER + "gone.png,cat,train\n" + rows_of(root)).skipped
    assert (skipped.path, skipped.reason) == ("gone.png", "no such file")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        ("id,score\n1,2\n", "no header"),
        (HEADER, "lists no images"),
        (HEADER + "\na.png,,train\n", "line 3: the label is empty"),
        (HEADER + "a.png,cat,holdout\n", "line 2: 'holdout' is not a split"),
        (HEADER + "a.png,cat,\nb.png,dog,test\n", "line 2: the split is empty"),
        (HEADER + "a.png,cat,train\na.png,dog,test\n", "line 3: .* both 'cat' and 'dog'"),
        ("path,label\na.png,cat, tabby\n", "line 2: there are more cells"),
        ('path,label\na.png,"cat\nb.png,dog\n', "line 2: .*quote"),
        ("path,label\na.png,cat\nb.png,dog\n", "2 of 2 images cannot be read.*Paths start from"),
        ("path,label\na.png,caf\u00e9\n", "Save it as 'CSV UTF-8'"),
    ],
)
def test_a_faulty_manifest_names_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text, "cp1252")
