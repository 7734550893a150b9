"""What the page shows next, the honest test split, and the review."""

import json
import shlex
import time

import numpy as np
import pytest
from PIL import ImageOps

import pipeline
from pipeline.label.grouping import groups_of
from pipeline.label.picking import Labelled, Picker


def waited(condition):
    for _ in range(3000):
        if found := condition():
            return found
        time.sleep(0.05)
    raise TimeoutError


def with_groups(page):
    files = [photo.file for photo in page.session.work.photos]
    page.session.screens.adviser.groups = groups_of(files, [""] * len(files), None, None)
    page.ask("state")


@pytest.fixture(scope="module")
def teacher(timm_folder):
    return str(timm_folder("test_efficientnet"))


@pytest.mark.slow
def test_the_teacher_suggests_but_never_on_a_test_photo(opened, dump, teacher):
    page = opened(dump, teacher=teacher)
    adviser, shown = page.session.screens.adviser, []
    waited(lambda: adviser.groups and adviser.reading.done == 150)
    while (screen := page.screen())[0] != "done":
        shown.append(screen)
        page.label(screen[1])
    assert [kind for kind, _ in shown[:4]] == ["typical", "test", "suggested", "suggested"]
    rows = page.rows()
    for kind, photos in shown:
        splits = {rows[f"dump/{photo['name']}"]["split"] for photo in photos}
        assert splits == {"test" if kind == "test" else "train"}
        assert {photo["suggested"] is None for photo in photos} == {kind != "suggested"}
    assert np.mean([photo["suggested"] in photo["name"] for photo in shown[2][1]]) > 0.8
    assert "of the 30 test photos right" in page.ask("finish")["state"]["teacher"][0]


def test_features_that_do_not_tell_the_classes_apart_give_no_suggestions():
    generator, labels = np.random.default_rng(0), np.arange(200) % 4
    noise = generator.normal(size=(200, 16)).astype("f")
    train, test = (Labelled(rows, labels[rows]) for rows in (np.arange(40), np.arange(40, 80)))
    among = np.arange(80, 200)
    assert Picker(noise, train, test).picks(among, 10)[1] is None
    rows, suggested = Picker(noise + 9 * np.eye(16, dtype="f")[labels], train, test).picks(
        among, 10
    )
    assert suggested == labels[rows].tolist()


def test_a_teacher_that_may_not_suggest_still_picks_by_its_doubts():
    generator, labels = np.random.default_rng(0), np.arange(200) % 4
    features = generator.normal(size=(200, 16)).astype("f") + 4 * np.eye(16, dtype="f")[labels]
    train, tested, among = (
        Labelled(np.arange(40), labels[:40]),
        np.arange(40, 80),
        np.arange(80, 200),
    )
    good, poor = (
        Picker(features, train, Labelled(tested, truth)).picks(among, 10)
        for truth in (labels[tested], labels[tested + 1])
    )
    assert good[1] is not None
    assert poor == (good[0], None)
    one_class = train._replace(labels=np.zeros(40, np.int64))
    typical, suggested = Picker(features, one_class, train.first(0)).picks(among, 10)
    assert suggested is None
    assert typical != good[0]


def test_the_command_passes_on_the_rest_and_no_run_learns_what_was_set_aside(
    opened, dump, command, monkeypatch
):
    monkeypatch.chdir(dump.parent)
    for file in list(dump.rglob("*.png")):  # Every photo has a twin, which must share its split.
        ImageOps.mirror(ImageOps.Image.open(file)).save(file.with_stem(f"{file.stem}-twin"))
    page = opened(dump)
    page.session.teacher = "one"
    page.session.screens.adviser.reading = page.session.screens.adviser.reading._replace(problem="")
    with_groups(page)
    photos = page.screen()[1]
    page.label(photos[:1], status="drop")
    page.label(photos[1:3], status="no class")
    page.label(photos[3:])
    page.label(tested := page.screen()[1])
    page.session.work.book.commit({}, crop="0%,0%,90%,100%")
    words = shlex.split(page.ask("finish")["command"])
    assert (
        " ".join(words[2:10])
        == "--data labels.csv --unlabelled dump --unknown labels.csv --crop 0%,0%,90%,100%"
    )
    found = json.loads(command("data", "labels.csv", *words[4:6], "--json")[1])
    unused = {each["path"]: each["reason"] for each in found["unlabelled"]["left_out"]}
    assert (sum(found["splits"]["test"].values()), found["images"]["test"]) == (24, 24)
    assert [unused[x["name"]] for x in photos[:2]] == [
        "marked to be dropped",
        "marked as of no class",
    ]
    stems = {photo["name"][:-4].removesuffix("-twin") for photo in tested}
    assert {f"{stem}{end}.png" for stem in stems for end in ("", "-twin")} <= unused.keys()
    rows = page.rows()
    assert all(rows[f"dump/{stem}-twin.png"]["split"] == "test" for stem in stems)


def test_a_test_photo_whose_copy_turns_out_to_be_in_training_moves_there(opened, dump):
    page = opened(dump)
    page.label(trained := page.screen()[1])
    page.label(tested := page.screen()[1])
    (dump / tested[0]["name"]).write_bytes((dump / trained[0]["name"]).read_bytes())
    with_groups(page)
    splits = [page.rows()[f"dump/{photo['name']}"]["split"] for photo in tested]
    assert splits == ["train"] + ["test"] * 23


@pytest.mark.slow
def test_a_confirmed_label_is_never_doubted_again(opened, draw, teacher, command, tmp_path):
    for number in range(60):
        (folder := tmp_path / "project/photos" / ("red", "green")[number % 2]).mkdir(
            parents=True, exist_ok=True
        )
        draw(number % 2, number).save(folder / f"{number}.png")
    for number in range(3):
        draw(0, 100 + number).save(folder / f"odd{number}.png")
    page = opened(folder.parent, (), teacher=teacher)
    given = {
        "data": page.file,
        "teacher": teacher,
        "preset": "smoke",
        "space": "edge",
        "max_params": "20k",
    }
    given |= {"baselines": "none", "precision": "fp32", "profile.runtimes": "onnxruntime-cpu"}
    report = pipeline.run(given, tmp_path / "run").folder / "report/report.md"
    assert "the teacher doubts" in report.read_text()
    photos = waited(lambda: page.screen(view="review")[1])
    assert {(x["name"][:9], x["suggested"]) for x in photos} == {("green/odd", "red")}
    page.label(photos, label="green", status="confirmed")
    assert page.screen(view="review")[1] == []
    audit = "audit", page.file, "--teacher", teacher, "--json", "--out", tmp_path / "audit"
    assert not any("odd" in each["path"] for each in json.loads(command(*audit)[1])["suspects"])
    pipeline.run(given, tmp_path / "run")
    assert "the teacher doubts" not in report.read_text()
