"""Whole runs with a frozen teacher, unlabelled photos, and photos of no class."""

import csv
import json
import shutil

import numpy as np
import pytest
import timm
from PIL import Image
from safetensors.torch import save_file

import pipeline
from pipeline.config.kinds import DEFAULT_TEACHER, SOURCES
from pipeline.data import photos as photos_module
from pipeline.data.identity import ImageIndex
from pipeline.data.manifest import UNREADABLE, Manifests
from pipeline.data.sources.listing import TRAIN, VAL
from pipeline.runs.data import images_of
from pipeline.stages.training import Training
from pipeline.store.folder import IMAGES_FILE, Run
from pipeline.teacher import features
from profiling.errors import InputError

pytestmark = pytest.mark.slow

COLOURS = {"red": (200, 40, 40), "green": (40, 200, 40), "blue": (40, 40, 200)}


def stored(path):
    return json.loads(path.read_bytes())


def manifests(run):
    return Manifests.model_validate(stored(run / "manifest.json"))


def hashes_in(run, *splits):
    return {row.hash for row in manifests(run).data.rows if row.split in splits}


def draw(path, colour, seed):
    """Blotches of a colour, smooth enough to be known again when saved again."""
    coarse = np.random.default_rng(seed).normal(colour, 30, (6, 8, 3)).clip(0, 255)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(coarse.astype(np.uint8)).resize((64, 48), Image.BICUBIC).save(path)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    root, seeds = tmp_path_factory.mktemp("photos"), iter(range(10**6))
    for name, colour in COLOURS.items():
        for folder, count in (
            (f"data/train/{name}", 6),
            (f"data/test/{name}", 12),
            ("dump/a/b", 30),
        ):
            for seed in (next(seeds) for _ in range(count)):
                draw(root / folder / f"{seed}.png", colour, seed)
    for seed in range(1000, 1040):
        draw(root / f"other/{seed}.png", (190, 70, 120), seed)
    held_out = sorted(root.glob("data/test/red/*"))
    shutil.copy(held_out[0], root / "dump/copy.png")
    Image.open(held_out[1]).resize((128, 96)).save(root / "dump/again.jpg", quality=95)
    (root / "dump/broken.jpg").write_text("broken")
    return root


@pytest.fixture(scope="module")
def given(tiny, photos, timm_folder):
    return tiny | {
        "data": str(photos / "data"),
        "image_size": 12,
        "teacher": str(timm_folder("test_vit")),
        "unlabelled": str(photos / "dump"),
        "unknown": str(photos / "other"),
        "sure_accuracy": "90%",
        "precision": "fp32",
        "search.steps": 2,
        "search.finalists": 2,
        "train.steps": 60,
        "augment.cutout": 0,
        "augment.crop": 0,
        "compute.checkpoint_seconds": 60,
    }


@pytest.fixture(scope="module")
def taught(given, tmp_path_factory):
    return pipeline.run(given, tmp_path_factory.mktemp("taught") / "run")


@pytest.fixture
def computed(monkeypatch):
    """The photos that go through the teacher."""
    run_teacher, images = features.run_teacher, []
    monkeypatch.setattr(features, "run_teacher", lambda *a: images.extend(a[1]) or run_teacher(*a))
    return images


def test_the_report_accounts_for_every_photo(taught):
    page = (taught.folder / "report/report.html").read_text()
    teacher = stored(taught.folder / "teacher/head/metrics.json")
    left_out = manifests(taught.folder).unlabelled.left_out
    assert left_out == {photos_module.OF_HELD_OUT: 2, UNREADABLE: 1}
    assert f"2 {photos_module.OF_HELD_OUT}; 1 that cannot be read (broken.jpg)" in page
    assert 80 <= teacher["unlabelled"] <= 90
    assert f"{teacher['unlabelled_held_out']} of those stood in" in page
    assert "of 8 held-out photos of no class" in page
    checks = stored(taught.folder / "checks.json")
    share = next(row[1] for row in checks["answered"] if row[0] == checks["unsure_below"])
    assert f"of the other {round(36 * share)}." in page
    assert "90% cannot be relied on: it takes 30 sure" in page
    assert [row["accuracy"] > 0.9 for row in taught.rows] == [True, True]


def test_it_is_unsure_of_what_it_was_shown_to_be_no_class(taught, given, tmp_path):
    without = pipeline.run(given | {"unknown": None, "baselines": "none"}, tmp_path / "run")
    draw(photo := tmp_path / "new.png", (190, 70, 120), 5000)
    ours, theirs = (pipeline.Classifier(run.folder).predict(photo) for run in (taught, without))
    assert ours.unsure
    assert ours.probability < 0.6 < theirs.probability


def test_a_wanted_accuracy_takes_account_of_noise(taught, command, tmp_path, monkeypatch):
    """One photo plays the noise: first one that the model is unsure of, and then a red one."""

    def threshold(wanted, colour):
        draw(photo := tmp_path / "noise.png", colour, 5000)
        frames = np.array(Image.open(photo).resize((12, 12)))[None]
        monkeypatch.setattr("pipeline.tasks.classify.checks.broken_frames", lambda _: frames)
        assert command("run", "--out", run, f"--sure-accuracy={wanted}")[0] == 0
        return stored(run / "checks.json")["unsure_below"]

    run, red = shutil.copytree(taught.folder, tmp_path / "run"), COLOURS["red"]
    # Each figure differs from the last, so that the model is checked again.
    assert threshold("40%", (190, 70, 120)) < threshold("41%", red) == threshold("none", red)


def test_a_stopped_teacher_goes_on_and_ends_the_same(
    taught, given, tmp_path, monkeypatch, computed
):
    monkeypatch.setenv("PIPELINE_CACHE", str(tmp_path / "cache"))
    counting = features.run_teacher

    def stopping(*arguments):
        if len(computed) >= 40:
            raise KeyboardInterrupt
        return counting(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(features, "run_teacher", stopping)
        with pytest.raises(KeyboardInterrupt):
            pipeline.run(given, tmp_path / "run")
    pipeline.run(given, tmp_path / "run")
    assert len(computed) == 18 + 90
    assert computed[0].shape == (48, 64, 3)
    for name in ("teacher/head/targets.safetensors", "models/resnet-matched/weights.safetensors"):
        assert (tmp_path / "run" / name).read_bytes() == (taught.folder / name).read_bytes()


def test_another_size_and_moved_photos_compute_no_feature_again(
    taught, given, command, tmp_path, computed
):
    moved = shutil.make_archive(tmp_path / "dump", "zip", given["unlabelled"])
    words = [f"--set={key}={value}" for key, value in given.items()]
    assert (
        command(
            "search", *words, "--image-size=16", "--unlabeled", moved, "--out", tmp_path / "run"
        )[0]
        == 0
    )
    assert computed == []


def test_new_unlabelled_photos_train_again_and_a_new_threshold_does_not(
    taught, given, command, work, tmp_path
):
    run = shutil.copytree(taught.folder, tmp_path / "run")
    dump = shutil.copytree(given["unlabelled"], tmp_path / "dump")
    assert command("run", "--out", run, "--unlabelled", dump, "--sure-accuracy=0.99")[0] == 0
    assert (work.jobs, work.steps["training"]) == (["export/checks", "report"], [])
    draw(dump / "new.png", COLOURS["red"], 7000)
    assert command("search", "--out", run)[0] == 0
    assert ("search/teacher" in work.jobs, bool(work.steps["training"])) == (True, True)


def test_a_later_stage_refuses_answers_that_were_for_other_photos(given, photos, command, tmp_path):
    dump = shutil.copytree(photos / "dump", tmp_path / "dump")
    flags = [f"--set={key}={value}" for key, value in (given | {"unlabelled": dump}).items()]
    assert command("search", *flags, "--out", tmp_path / "run")[0] == 0
    draw(next(dump.glob("a/b/*")), COLOURS["red"], 5000)
    status, _, message = command("retrain", tmp_path / "run")
    assert (status, "The search stage of" in message) == (2, True)


def test_a_photo_that_taught_is_never_tested_once_it_is_labelled(taught, photos, command, tmp_path):
    data = shutil.copytree(photos / "data", tmp_path / "data")
    shutil.copy(sorted(photos.glob("dump/a/b/*"))[0], data / "test/red/labelled.png")
    words = "search", "--from", taught.folder, "--data", data, "--out", tmp_path / "run"
    assert command(*words)[0] == 0
    splits = {row.path: row.split for row in manifests(tmp_path / "run").data.rows}
    assert splits["test/red/labelled.png"] == "train"
    assert hashes_in(tmp_path / "run", "test") == hashes_in(taught.folder, "test")


def test_validation_images_that_trained_are_known_to_evaluate(taught, photos, command, tmp_path):
    assert stored(taught.folder / "teacher/head/metrics.json")["unlabelled_held_out"]
    assert len(hashes_in(taught.folder, "val")) == 3
    for split, expected in (("train", ["True"] * 18), ("test", ["False"] * 36)):
        words = "--data", photos / "data" / split, "--out", tmp_path
        assert command("evaluate", taught.folder, *words)[0] == 0
        rows = csv.DictReader((tmp_path / "predictions.csv").read_text().splitlines())
        assert [row["trained_on"] for row in rows] == expected


def test_a_later_run_holds_out_no_validation_image_that_trained(taught, photos, command, tmp_path):
    data, run = shutil.copytree(photos / "data", tmp_path / "data"), tmp_path / "run"
    for seed, name in enumerate([*COLOURS] * 4, 8000):
        draw(data / f"train/{name}/{seed}.png", COLOURS[name], seed)
    assert command("search", "--from", taught.folder, "--data", data, "--out", run)[0] == 0
    assert hashes_in(taught.folder, "train", "val") <= hashes_in(run, "train")
    assert len(hashes_in(run, "val")) == 3


def test_with_no_new_images_a_later_run_needs_the_stand_ins(taught, command, tmp_path):
    words = "run", "--from", taught.folder, "--set=train.steps=2", "--out", (run := tmp_path / "a")
    status, _, message = command(*words, "--unlabelled=none")
    assert (status, "trained on its validation images" in message, run.exists()) == (2, True, False)
    assert command(*words)[0] == 0
    assert stored(run / "teacher/head/metrics.json")["unlabelled_held_out"] > 0
    assert hashes_in(run, "test") == hashes_in(taught.folder, "test")


def stand_ins_of(run):
    """The paths of the unlabelled photos that a run held out, by its record of its images."""
    splits = ImageIndex.read(run / IMAGES_FILE, "").splits
    rows = manifests(run).unlabelled.used
    return {row.path for row in rows if splits[bytes.fromhex(row.hash)] == VAL}


def test_a_later_run_holds_out_no_unlabelled_photo_that_trained(taught, given, command, tmp_path):
    dump, run = shutil.copytree(given["unlabelled"], tmp_path / "dump"), tmp_path / "run"
    before = sorted(stand_ins_of(taught.folder))
    assert len(before) == stored(taught.folder / "teacher/head/metrics.json")["unlabelled_held_out"]
    for path in before[:5]:
        (dump / path).unlink()
    words = "--from", taught.folder, "--unlabelled", dump, "--set=train.steps=2", "--out", run
    assert command("run", *words)[0] == 0
    assert stand_ins_of(run) == set(before[5:])


def test_a_later_run_is_refused_if_too_few_photos_never_trained(taught, given, command, tmp_path):
    dump = shutil.copytree(given["unlabelled"], tmp_path / "dump")
    for path in sorted(stand_ins_of(taught.folder))[2:]:
        (dump / path).unlink()
    words = "--from", taught.folder, "--unlabelled", dump, "--out", tmp_path / "run"
    status, _, message = command("run", *words)
    assert (status, "too few of the unlabelled photos" in message) == (2, True)


def test_validation_images_count_as_trained_if_the_record_is_lost(taught, tmp_path):
    run = shutil.copytree(taught.folder, tmp_path / "run")
    (run / IMAGES_FILE).unlink()
    splits = images_of(Run.open(run)).splits
    assert {splits[bytes.fromhex(own)] for own in hashes_in(run, "val")} == {TRAIN}


def test_no_stand_in_has_a_copy_that_trains(given, tmp_path):
    dump = shutil.copytree(given["unlabelled"], tmp_path / "dump")
    for path in list(dump.glob("a/b/*.png")):
        Image.open(path).save(path.with_suffix(".jpg"), quality=95)
    changes = {"unlabelled": str(dump), "baselines": "none", "train.steps": 2}
    paths = stand_ins_of(pipeline.run(given | changes, tmp_path / "run").folder)
    assert len(paths) == 2 * len({path[:-4] for path in paths}) > 20


def test_a_lost_manifest_is_rebuilt_with_the_same_photos(taught, command, work, tmp_path):
    run = shutil.copytree(taught.folder, tmp_path / "run")
    (run / "manifest.json").unlink()
    assert command("run", "--out", run)[0] == 0
    assert (work.jobs, work.steps) == (["report"], {"search": [], "training": []})
    assert manifests(run) == manifests(taught.folder)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("unlabelled", "empty", "has no images"),
        ("unlabelled", "data", "54 already labelled"),
        ("unlabelled", "dump/copy.png", "takes a folder, a video or a zip"),
        ("unknown", "absent", "takes a folder, a video or a zip"),
        ("unknown", "broken", "cannot be read"),
        ("teacher", "none", "needs a teacher"),
        ("sure_accuracy", "100%", "and under 100%"),
    ],
)
def test_bad_input_is_refused_before_a_run_is_made(
    given, photos, tmp_path, monkeypatch, key, value, message
):
    monkeypatch.chdir(photos)
    (photos / "empty").mkdir(exist_ok=True)
    (photos / "broken").mkdir(exist_ok=True)
    (photos / "broken/a.jpg").write_text("broken")
    with pytest.raises(InputError, match=message):
        pipeline.run(given | {key: value}, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_too_many_photos_are_refused(given, monkeypatch):
    monkeypatch.setattr(photos_module, "MAX_PHOTOS", 50)
    with pytest.raises(InputError, match="93 images, over the limit of 50"):
        photos_module.list_photos("--unlabelled", given["unlabelled"])


def test_the_estimate_counts_the_teacher(given, command):
    words = [f"--set={key}={value}" for key, value in given.items()]
    teacher = json.loads(command("plan", *words, "--estimate", "--json")[1])["estimate"]["teacher"]
    assert (teacher["steps"], teacher["batch_size"]) == (14, 8)


def test_pretrained_alone_does_without_what_cannot_be_had(
    photos, command, work, tmp_path, monkeypatch
):
    def download(repository):
        return weights if "mobilenetv2" in repository else "ConnectionError"

    weights = tmp_path / "model.safetensors"
    save_file(timm.create_model("mobilenetv2_100").state_dict(), weights)
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("pipeline.networks.pretrained.hub._download", download)
    words = "search", "--data", photos / "data", "--pretrained", "--preset=quick"
    words += (
        "--max-params=30k",
        "--max-macs=1G",
        "--set=train.steps=4",
        "--set=search.steps=2",
        "--set=augment.flip=true",
        "--out",
        tmp_path / "run",
    )
    monkeypatch.setattr("pipeline.runs.survey.ablation_of", lambda *_: ([], False))
    status, _, messages = command(*words)
    record = Run.open(tmp_path / "run").record
    spec, missing = record.settings, {SOURCES[1], DEFAULT_TEACHER}
    assert (status, spec.pretrained, spec.other_sources, spec.teacher) == (0, SOURCES[0], (), None)
    assert record.facts.failed_downloads.keys() == missing
    assert all(f"does without {name}" in messages for name in missing)
    work.clear()
    assert (command(*words)[0], work.jobs) == (0, [])
    assert command(*words[:-1], tmp_path / "asked", "--teacher")[0] == 2


def test_a_teacher_with_no_lead_changes_nothing(given, tmp_path, monkeypatch):
    monkeypatch.setattr(Training, "_student", lambda *_: 1.0)
    given = given | {"baselines": "none", "teacher_weight": "auto"}
    ours = pipeline.run(given, tmp_path / "tried").folder
    plain = pipeline.run(given | {"teacher": None, "unlabelled": None}, tmp_path / "plain").folder
    for name in ("models/searched/weights.safetensors", "checks.json"):
        assert (ours / name).read_bytes() == (plain / name).read_bytes()
    teacher = stored(ours / "teacher/head/metrics.json")
    assert [teacher[key] for key in ("weight", "unlabelled", "unlabelled_held_out")] == [0, 0, 0]
    assert "unlabelled photos were not used" in (ours / "report/report.md").read_text()


def test_a_teacher_that_beats_the_student_teaches_as_a_forced_one_does(
    taught, given, tmp_path, monkeypatch
):
    """The real student learns these colours too, so its score is halved."""
    student = Training._student
    monkeypatch.setattr(Training, "_student", lambda *arguments: student(*arguments) / 2)
    run = pipeline.run(given | {"baselines": "none", "teacher_weight": "auto"}, tmp_path / "run")
    teacher = stored(run.folder / "teacher/head/metrics.json")
    assert (teacher["weight"], teacher["held_out_score"] > teacher["student_score"]) == (1, True)
    name = "models/searched/weights.safetensors"
    assert (run.folder / name).read_bytes() == (taught.folder / name).read_bytes()


def test_agreement_with_the_teacher_is_not_shown_as_accuracy(taught):
    page = (taught.folder / "report/report.html").read_text()
    assert ("Agreement with the teacher" in page, "on the validation split" in page) == (
        True,
        False,
    )
