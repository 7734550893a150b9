"""Audit, correct the sheet, and run; and what a report then advises."""

import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

import pipeline
from pipeline.report.advice import next_steps
from pipeline.report.headline import headline
from pipeline.report.notes import notes
from pipeline.report.results import results_table
from pipeline.runs.reading import read_finished
from pipeline.store.folder import Run
from pipeline.teacher import features

pytestmark = pytest.mark.slow

RED, BLUE = "=1+1", "<b>blå"


def photo(kind, number):
    blotches = np.random.default_rng([kind, number]).integers(0, 110, (8, 8, 3))
    pixels = (blotches + 140 * np.eye(3)[2 * kind]).astype(np.uint8)
    return Image.fromarray(pixels).resize((48, 48), Image.BICUBIC)


@pytest.fixture
def photos(tmp_path):
    for kind, name in enumerate((RED, BLUE)):
        for folder, numbers in ((f"photos/{name}", range(25)), ("new", range(25, 30))):
            (tmp_path / folder).mkdir(parents=True, exist_ok=True)
            for number in numbers:
                photo(kind, number).save(tmp_path / folder / f"{kind}-{number}.png")
    photo(1, 99).save(tmp_path / f"photos/{RED}/@wrong.png")
    ImageOps.mirror(photo(0, 3)).save(tmp_path / f"photos/{RED}/mirrored.png")
    return tmp_path / "photos"


def test_audit_correct_and_run(photos, pretrained, tiny, command, tmp_path, monkeypatch):
    before = {path: path.read_bytes() for path in photos.rglob("*.*")}
    words = "audit", photos, "--unlabelled", tmp_path / "new", "--teacher", pretrained["teacher"]
    status, out, _ = command(*words, "--out", (folder := tmp_path / "audit"), "--json")
    found = json.loads(out)
    assert (status, found["teacher_accuracy"] > 0.9) == (0, True)
    assert list(found["suspects"][0].values())[:3] == [f"{RED}/@wrong.png", RED, BLUE]
    assert list(map(sorted, found["copies"])) == [[f"{RED}/0-3.png", f"{RED}/mirrored.png"]]
    page = (folder / "audit.html").read_text()
    assert ("<b>blå" in page, "&lt;b&gt;blå" in page, "http" in page) == (False, True, False)

    rows = list(
        csv.DictReader((sheet := folder / "review.csv").read_text("utf-8-sig").splitlines())
    )
    assert not any(cell.startswith(("=", "@")) for row in rows for cell in row.values())
    picked = next(row for row in rows if row["reason"] == "worth labelling")
    for row in (rows[0], picked):
        row["correction"] = row["suggested"]
    next(row for row in rows if "mirrored" in row["path"])["correction"] = "Drop"
    with sheet.open("w", encoding="utf-8") as file:
        csv.writer(file, delimiter=";").writerows([rows[0], *(row.values() for row in rows)])

    given = tiny | {"data": photos, "corrections": sheet, "baselines": "none", "train.steps": 2}
    run = pipeline.run(given, tmp_path / "run").folder
    assert sum(json.loads((run / "run.json").read_bytes())["data"]["images"].values()) == 52
    splits = json.loads(command("data", photos, "--corrections", sheet, "--json")[1])["splits"]
    assert sum(counts[BLUE] for counts in splits.values()) == 26 + (picked["suggested"] == BLUE)

    monkeypatch.setattr(features, "run_teacher", None)  # Every feature is in the cache.
    edited = sheet.read_bytes()
    again = json.loads(command(*words, "--out", folder, "--json", "--corrections", sheet)[1])
    assert (again["copies"], again["suspects"][0]["score"] < 0) == ([], True)
    assert (sheet.read_bytes(), "Drop" in (folder / "review-2.csv").read_text()) == (edited, True)
    assert {path: path.read_bytes() for path in photos.rglob("*.*")} == before


def test_an_audit_writes_nothing_among_the_photos(photos, command):
    status, _, message = command("audit", photos, "--out", photos / "audit")
    assert (status, "is inside" in message, (photos / "audit").exists()) == (2, True, False)


def test_a_training_photo_that_was_saved_again_is_known(photos, tiny, command, tmp_path):
    given = tiny | {"data": photos, "baselines": "none", "train.steps": 2}
    run = pipeline.run(given, tmp_path / "run").folder
    again = tmp_path / "again"
    for path in photos.rglob("*.png"):
        (again / path.parent.name).mkdir(parents=True, exist_ok=True)
        Image.open(path).resize((64, 64)).save(
            again / path.parent.name / f"{path.stem}.jpg", quality=85
        )
    trained = json.loads((run / "run.json").read_bytes())["data"]["images"]["train"]
    assert (
        f"{trained} of these were training images" in command("evaluate", run, "--data", again)[1]
    )
    shutil.rmtree(photos)
    assert command("search", "--from", run, "--data", again, "--out", tmp_path / "next")[0] == 0
    assert Run.open(tmp_path / "next").record.data.images["train"] >= trained


@pytest.fixture(scope="module")
def sound(finished):
    """A run with nothing to mend."""
    (run,) = read_finished([Run.open(finished.folder)])
    counts = {"training_counts": [900] * 3, "images": dict.fromkeys(run.data.images, 2700)}
    data = run.data.model_copy(update=counts)
    network = type("Pretrained", (), {"origin": True})()
    changes = {"preset": "quick", "pretrained": "x", "space": "pretrained"}
    settings = run.settings.model_copy(update=changes)
    model = replace(run.models["searched"], network=network)
    return scoring(replace(run, data=data, settings=settings, models={"searched": model}), 0.9)


def scoring(run, accuracy):
    model, right = run.models["searched"], round(900 * accuracy)
    confusion = [x for i in range(3) for x in ([i, i, right], [i, (i + 1) % 3, 900 - right])]
    files = {
        key: file | {"accuracy": accuracy, "confusion": confusion}
        for key, file in model.files.items()
    }
    return replace(run, models={"searched": replace(model, files=files, training={})})


@pytest.mark.parametrize(
    ("accuracy", "teacher", "expected"),
    [
        (0.9, {}, []),
        (0.8, {}, ["would probably gain about 3 of"]),
        (0.9, {"suspects": ["a.png"], "suspect_count": 1}, ["doubts 1 of them, such as a.png"]),
        (0.8, {"cross_validated_accuracy": 0.8, "accuracy_on_half": 0.74}, ["weakest on b"]),
        (0.8, {"cross_validated_accuracy": 0.8, "accuracy_on_half": 0.8}, []),
        (0.35, {"cross_validated_accuracy": 0.36}, ["near chance"]),
    ],
)
def test_each_step_follows_from_a_measurement(sound, accuracy, teacher, expected):
    usual = {"cross_validated_accuracy": 0.92, "unlabelled": 0, "weakest": ["b"]}
    usual["unlabelled_held_out"] = 0
    steps = next_steps(replace(scoring(sound, accuracy), teacher=usual | teacher))
    assert [part in step for part, step in zip(expected, steps, strict=True)] == [True] * len(steps)


def test_only_a_trained_model_clear_of_chance_is_to_be_shipped(sound, finished):
    table = results_table(read_finished([Run.open(finished.folder)]))
    verbs = [next(headline(run, table)).split()[0] for run in (sound, scoring(sound, 0.35))]
    assert verbs == ["Ship", "Near"]
    assert "Ship" not in (finished.folder / "report/report.html").read_text()
    steps = json.loads((finished.folder / "report/results.json").read_bytes())["next_steps"]
    assert ("with --preset quick" in steps[0], len(steps) <= 3) == (True, True)


def test_a_note_names_its_run_unless_it_holds_for_every_run(finished):
    (run,) = read_finished([Run.open(finished.folder)])
    runs = [replace(run, label=x, target_notes=["Shared.", f"Only {x}."]) for x in "ab"]
    own = [note for note in notes(runs, []) if "Shared." in note or "Only" in note]
    assert own == ["Shared.", "a: Only a.", "b: Only b."]


def test_an_audit_finds_the_frames_of_a_clip_in_small_photos(photos, pretrained, command, tmp_path):
    ImageDraw.Draw(later := photo(1, 7)).ellipse((22, 20, 26, 24), (30, 30, 150))
    later.save(photos / BLUE / "later.png")
    for path in photos.rglob("*.png"):
        Image.open(path).resize((32, 32), Image.BICUBIC).save(path)
    words = "audit", photos, "--teacher", pretrained["teacher"], "--out", tmp_path / "audit"
    assert "later.png" in str(json.loads(command(*words, "--json")[1])["copies"])


def sheet_of(path, **corrections):
    path.write_text("path,correction\n" + "".join(f"{x},{y}\n" for x, y in corrections.items()))
    return path


def test_every_sheet_of_corrections_counts_and_a_later_one_wins(photos, command, tmp_path):
    first = sheet_of(tmp_path / "a.csv", **{f"{RED}/0-1.png": "drop", f"{RED}/0-2.png": "drop"})
    second = sheet_of(tmp_path / "b.csv", **{f"{RED}/0-2.png": BLUE, f"{RED}/0-4.png": BLUE})
    _, out, _ = command("data", photos, "--corrections", first, "--corrections", second, "--json")
    splits = json.loads(out)["splits"].values()
    assert [sum(counts[name] for counts in splits) for name in (RED, BLUE)] == [24, 27]
    status, _, message = command("data", photos, "--unlabelled", tmp_path, "--unlabelled", photos)
    assert (status, "only once" in message) == (2, True)


def test_from_keeps_the_corrections_or_refuses_to_go_on(photos, tiny, command, tmp_path):
    sheet = sheet_of(tmp_path / "a.csv", **{f"{RED}/@wrong.png": BLUE})
    given = {"data": photos, "corrections": sheet, "baselines": "none", "train.steps": 2}
    run, more = pipeline.run(tiny | given, tmp_path / "run").folder, tmp_path / "more"
    photo(0, 50).save(shutil.copytree(photos, more) / RED / "later.png")
    other = sheet_of(tmp_path / "b.csv", **{f"{RED}/0-1.png": "drop"})

    def labels_after(name, *words):
        status, _, message = command(
            "search", "--from", run, "--data", more, "--out", tmp_path / name, *words
        )
        if status:
            return message
        rows = json.loads((tmp_path / name / "manifest.json").read_bytes())["data"]["rows"]
        return [next(x[2] for x in rows if x[0] == f"{RED}/{y}.png") for y in ("@wrong", "0-1")]

    assert labels_after("kept") == [BLUE, RED]
    assert labels_after("both", "--corrections", other) == [BLUE, ""]
    photo(0, 51).save(more / RED / "@wrong.png")
    assert "lead to other photos" in labels_after("refused")
    assert labels_after("without", "--corrections", "none") == [RED, RED]


@pytest.mark.parametrize("is_zipped", [False, True])
def test_a_sheet_outlives_a_move_and_the_cache(
    photos, pretrained, command, tmp_path, monkeypatch, is_zipped
):
    monkeypatch.setenv("PIPELINE_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    dump = shutil.make_archive("new", "zip", "new") and "new.zip" if is_zipped else "new"
    command(
        "audit",
        "photos",
        "--unlabelled",
        dump,
        "--teacher",
        pretrained["teacher"],
        "--out=audit",
        "--device=cpu",
    )
    with (tmp_path / "audit/review.csv").open(encoding="utf-8-sig") as file:
        picked = next(row["path"] for row in csv.DictReader(file) if not row["label"])
    assert picked.startswith(f"../{dump}/")
    sheet_of(tmp_path / "audit/review.csv", **{picked: BLUE})
    shutil.rmtree("cache")
    (moved := tmp_path / "moved").mkdir()
    for name in ("photos", "audit", dump):
        shutil.move(name, moved)
    words = "--unlabelled", moved / dump, "--corrections", moved / "audit/review.csv", "--json"
    found = json.loads(command("data", moved / "photos", *words)[1])
    assert (sum(found["images"].values()), found["unlabelled"]["used"]) == (53, 9)


def test_a_folder_with_no_labels_is_audited_for_copies(photos, pretrained, command, tmp_path):
    dump = tmp_path / "dump"
    dump.mkdir()
    for number, path in enumerate(sorted(photos.rglob("*.png"))):
        shutil.copy(path, dump / f"IMG_{number:04}.png")
    words = "audit", dump, "--teacher", pretrained["teacher"], "--out", tmp_path / "audit"
    status, out, messages = command(*words, "--json")
    found = json.loads(out)
    assert (status, len(found["copies"]), len(found["label_next"])) == (0, 1, 52)
    assert (found["reliable"], found["suspects"], "pipeline label" in messages) == (False, [], True)
    assert "cuda:99 is absent" in command(*words, "--device", "cuda:99")[2]


def test_evaluate_keeps_its_earlier_output(copy, images, command):
    command("evaluate", copy, "--data", images)
    (sheet,) = copy.glob("evaluations/*/predictions.csv")
    sheet.write_text("my notes")
    command("evaluate", copy, "--data", images)
    assert (sheet.parent / "previous/predictions-1.csv").read_text() == "my notes"
    assert sheet.read_text().startswith("path,label,answer")
