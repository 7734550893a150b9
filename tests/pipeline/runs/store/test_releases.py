"""Runs of each release, as that release wrote them but for format 1's path to the data.

Never write them anew: they stand for the runs that users have.
"""

import json
import math
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from pipeline.config import presets
from pipeline.data import load
from pipeline.data.augment.camera import speckle_like
from pipeline.data.sources import finding
from pipeline.data.sources.listing import VAL
from pipeline.runs.data import images_of
from pipeline.store.folder import Run
from profiling.runtimes.registry import predict

pytestmark = pytest.mark.slow

RELEASES = Path(__file__).with_name("releases")
FINISHED = [
    "924feba/own-finished",
    "247669f/cells-finished",
    "247669f/taught-finished",
    "cd46551/few-labels-finished",
]
NOT_TRAINING = {"export/checks", "export/images", "report"}


def stored(path):
    return json.loads(path.read_bytes())


def contents(run, *patterns):
    paths = (path for pattern in patterns for path in run.glob(pattern) if path.is_file())
    return {path.relative_to(run): path.read_bytes() for path in paths}


def loss_curve(run):
    return stored(run / "models/searched/metrics.json")["training"]["loss_curve"]


def stripes(label, index):
    rows, columns = np.mgrid[:12, :16]
    wave = (rows * (label + 1) + columns * (3 - label) + index) * 23 % 120 + 60 * label
    return Image.fromarray(np.stack([wave, wave[::-1], wave + index % 15], axis=2).astype(np.uint8))


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    """The images that the runs on a user's own data were made from. They use no random numbers."""
    root = tmp_path_factory.mktemp("own")
    for label, name in enumerate(("bolts", "nuts", "écrous")):
        for folder, indices in ((f"photos/{name}", range(20)), (f"dump/{name}", range(15, 60))):
            (root / folder).mkdir(parents=True)
            for index in indices:
                stripes(label, index).save(root / folder / f"{index}.png")
    (root / "other").mkdir()
    for index in range(10):
        stripes(1, 70 + index).point(lambda v: 255 - v // 3).save(root / f"other/{index}.png")
    return root


@pytest.fixture
def copy_of(tmp_path):
    return lambda name: shutil.copytree(RELEASES / name, tmp_path / Path(name).name)


@pytest.fixture
def where(images):
    """The options that tell a stored run where its images now are."""

    def options(run):
        settings = stored(run / "run.json")["settings"]
        places = {"data": "photos", "unlabelled": "dump", "unknown": "other"}
        moved = (key for key in places if settings.get(key) not in (None, "demo"))
        return [f"--{key}={images / places[key]}" for key in moved]

    return options


@pytest.fixture
def grown(images, tmp_path):
    folder, generator = (
        shutil.copytree(images / "photos", tmp_path / "grown"),
        np.random.default_rng(0),
    )
    for name in ("bolts", "nuts", "washers"):
        (folder / name).mkdir(exist_ok=True)
        for index in range(10):
            pixels = generator.integers(0, 256, (12, 16, 3), np.uint8)
            Image.fromarray(pixels).save(folder / name / f"new-{index}.png")
    return folder


@pytest.mark.parametrize("name", FINISHED)
def test_a_finished_run_is_reported_with_no_data_and_the_same_rows(name, copy_of, command):
    run = copy_of(name)
    assert command("report", run)[0] == 0
    now, then = (stored(each / "report/results.json")["rows"] for each in (run, RELEASES / name))
    assert [{key: row[key] for key in then[0]} for row in now] == then


@pytest.mark.parametrize("name", FINISHED)
def test_a_finished_run_opens_whole_evaluates_and_serves_from(
    name, copy_of, where, images, grown, command, work, tmp_path
):
    run, kept = copy_of(name), ("models/*/*", "search/*", "teacher/*/*", "source/*", "profile/*")
    before, fingerprint = contents(run, *kept), stored(run / "run.json")["data"]["fingerprint"]
    assert command("run", "--out", run, *where(run))[0] == 0
    assert set(work.jobs) <= NOT_TRAINING
    assert contents(run, *kept) == before
    assert (run / "bundle/device.pyz").exists()
    record, rows = stored(run / "run.json"), stored(run / "manifest.json")["data"]["rows"]
    assert (record["format"], record["data"]["fingerprint"], len(rows)) == (3, fingerprint, 60)

    status, out, _ = command("evaluate", run, "--data", images / "photos", "--json")
    assert (status, json.loads(out)["images"]) == (0, 60)

    work.clear()
    room = f"--max-params={record['settings']['max_params'] + 100}"  # This is for the new class.
    assert command("run", "--from", run, "--data", grown, room, "--out", tmp_path / "next")[0] == 0
    assert stored(tmp_path / "next/bundle/model.json")["classes"][2] == "washers"
    assert not work.steps["search"]
    trained = {row[0] for row in rows if row[4] == "train"}
    later = stored(tmp_path / "next/manifest.json")["data"]["rows"]
    assert {row[4] for row in later if row[0] in trained} == {"train"}


@pytest.mark.parametrize("name", FINISHED)
def test_a_new_option_and_changed_defaults_do_not_replace_a_stored_model(
    name, copy_of, where, command, work, monkeypatch
):
    changed = presets.PRESETS["smoke"] | {"train.batch_size": 8, "search.channels": 16}
    monkeypatch.setitem(presets.PRESETS, "smoke", changed)
    before = contents(run := copy_of(name), "models/*/*")
    assert command("run", "--out", run, *where(run), "--sure-accuracy=80%")[0] == 0
    assert set(work.jobs) <= NOT_TRAINING
    assert contents(run, "models/*/*") == before
    assert stored(run / "checks.json")["promise"]["accuracy"] == 0.8


def stored_outliers(images):
    """The outliers that the stored runs trained on. Today's noise has a grain of any size."""
    count = math.ceil(0.1 * len(images))
    images = images[:count]

    def draw(channels=1):
        return torch.rand(count, channels, 1, 1, device=images.device)

    def grain(side):
        coarse = torch.randn(count, images.shape[1], side, side, device=images.device)
        return torch.nn.functional.interpolate(coarse, images.shape[2:], mode="bilinear")

    channels, kind = images.shape[1], draw()
    colour = torch.lerp(1.3 * draw() - 0.15, draw(channels), draw() * (draw() < 0.4))
    speckle = speckle_like(images)
    speckle = torch.where(draw() < 0.3, speckle[:, :1], speckle)
    blank = colour + 0.02 * speckle * (draw() < 0.3)
    noise = torch.lerp(colour, draw().fill_(0.5), draw()) + speckle * (0.05 + 0.35 * draw())
    blotches = sum((grain(side) * draw() for side in (3, 7, 16)), speckle * 0.2 * draw())
    blotches = (blotches * (1 + 4 * draw()) + 2 * draw(channels) - 1.5).sigmoid()
    false = 0.5 + 0.5 * (images * (6 + 8 * draw(channels)) + 7 * draw(channels)).sin()
    textured = torch.where(kind < 0.8, blotches, false * (0.4 + 0.6 * blotches))
    plain = torch.where(kind < 0.3, blank, noise)
    return torch.where(kind < 0.45, plain, textured).clamp(0, 1)


@pytest.mark.parametrize(
    ("name", "finished", "kind", "first_step"),
    [
        ("924feba/own-stopped-in-retraining", "own-finished", "training", 12),
        ("247669f/cells-stopped-in-finalists", "cells-finished", "training", 5),
        ("cd46551/few-labels-stopped-in-retraining", "few-labels-finished", "training", 12),
    ],
)
def test_a_stopped_run_goes_on_from_its_checkpoint_and_ends_as_it_would_have(
    name, finished, kind, first_step, copy_of, where, command, work, monkeypatch
):
    monkeypatch.setattr("pipeline.training.objectives.outliers_like", stored_outliers)
    run = copy_of(name)
    assert command("run", "--out", run, *where(run))[0] == 0
    assert (work.steps[kind][0], "search" in work.jobs) == (first_step, False)
    assert not (run / "previous").exists()
    # Another CPU rounds differently from the checkpoint on. Another recipe would differ at once.
    theirs = loss_curve((RELEASES / name).with_name(finished))
    np.testing.assert_allclose(loss_curve(run)[:15], theirs[:15], atol=0.01)


@pytest.mark.parametrize(
    ("name", "kind", "first_step"),
    [("stopped-in-search", "search", 4), ("stopped-in-retraining", "training", 20)],
)
def test_a_stopped_run_on_a_named_set_goes_on(name, kind, first_step, copy_of, command, work):
    run, finished = copy_of(f"924feba/{name}"), RELEASES / "924feba/finished"
    assert command("run", "--out", run)[0] == 0
    assert work.steps[kind][0] == first_step
    ours, theirs = ((x / "search/history.csv").read_text().splitlines() for x in (run, finished))
    assert (len(ours), ours[:5]) == (9, theirs[:5])
    accuracy = stored(finished / "models/searched/metrics.json")["files"]["fp32"]["accuracy"]
    found = stored(run / "report/results.json")["rows"][0]["accuracy"]
    assert found == pytest.approx(accuracy, abs=0.15)


def test_training_with_a_fine_tuned_teacher_is_set_aside_and_starts_again(
    copy_of, where, command, work
):
    run = copy_of("247669f/taught-stopped-in-retraining")
    search, unfinished = contents(run, "search/*"), contents(run / "models/searched", "*")
    status, _, messages = command("run", "--out", run, *where(run))
    assert (status, str(run / "previous/searched-1") in messages) == (0, True)
    assert contents(run, "search/*") == search
    assert contents(run / "previous/searched-1", "*") == unfinished
    assert (work.steps["training"], "search/teacher" in work.jobs) == (list(range(20)), True)


def test_a_report_still_names_a_fine_tuned_teacher_and_its_licence(copy_of, command):
    run = copy_of("247669f/taught-finished")
    assert command("report", run)[0] == 0
    assert "fine-tuned tiny (licence: apache-2.0)" in (run / "report/report.md").read_text()


def test_validation_images_that_trained_are_known_before_the_run_is_opened(
    copy_of, images, command, tmp_path
):
    run = copy_of("cd46551/few-labels-finished")
    before = contents(run, "**/*")
    assert command("evaluate", run, "--data", images / "photos", "--out", tmp_path / "out")[0] == 0
    assert (tmp_path / "out/predictions.csv").read_text().count(",True\n") == 42 + 6
    assert contents(run, "**/*") == before


def test_a_stored_run_s_stand_ins_can_stand_in_again(copy_of, where, command):
    def held_out():
        return {own for own, split in images_of(Run.open(run)).splits.items() if split == VAL}

    run = copy_of("cd46551/few-labels-finished")
    assert held_out() == set()  # Its photos have moved.
    record = stored(run / "run.json")
    record["settings"] |= dict(option[2:].split("=") for option in where(run))
    (run / "run.json").write_text(json.dumps(record))
    migrated = held_out()
    assert command("run", "--out", run)[0] == 0
    assert (len(migrated), migrated) == (15, held_out())


def test_a_stored_run_says_which_of_its_unlabelled_photos_leaked(copy_of, where, command):
    run = copy_of("cd46551/few-labels-finished")
    assert command("run", "--out", run, *where(run))[0] == 0
    used = [row for row in stored(run / "manifest.json")["unlabelled"]["rows"] if row[4]]
    assert len(used) == stored(run / "teacher/head/metrics.json")["unlabelled"] == 103
    assert "The scores may be too high" in (run / "report/report.md").read_text()


def test_a_stored_run_learns_from_a_larger_set_of_unlabelled_photos(
    copy_of, where, command, work, images, tmp_path
):
    run = copy_of("cd46551/few-labels-finished")
    larger = shutil.copytree(images / "dump", tmp_path / "larger")
    Image.radial_gradient("L").save(larger / "new.png")
    others = (option for option in where(run) if not option.startswith("--unlabelled"))
    assert command("run", "--out", run, *others, "--unlabelled", larger)[0] == 0
    assert ["new.png", "train"] in [
        [row[0], row[4]] for row in stored(run / "manifest.json")["unlabelled"]["rows"]
    ]
    assert "retrain/searched" in work.jobs


@pytest.mark.parametrize("name", ["924feba/own-finished", "247669f/cells-finished"])
def test_a_run_whose_splits_are_lost_is_reported_and_only_refuses_to_train(
    name, copy_of, images, command, work, tmp_path
):
    data = shutil.copytree(images / "photos", tmp_path / "changed")
    (data / "nuts/3.png").unlink()
    before = contents(run := copy_of(name), "models/*/*")
    assert command("run", "--out", run, "--data", data)[0] == 0
    now, then = (stored(each / "report/results.json")["rows"] for each in (run, RELEASES / name))
    assert [row["accuracy"] for row in now] == [row["accuracy"] for row in then]
    status, _, message = command("run", "--out", run, "--data", data, "--set=train.steps=5")
    assert (status, "cannot be rebuilt" in message, "another --out" in message) == (2, True, True)
    assert (work.jobs, contents(run, "models/*/*")) == (["report"], before)


def test_images_that_a_run_of_format_2_never_read_stay_out_of_it(copy_of, grown, command, work):
    run = copy_of("247669f/cells-finished")
    assert command("run", "--out", run, "--data", grown)[0] == 0
    rows = stored(run / "manifest.json")["data"]["rows"]
    assert sorted("new-" in row[0] for row in rows if not row[4]) == [True] * 30
    assert set(work.jobs) <= NOT_TRAINING


def test_once_it_has_a_manifest_a_run_needs_no_reader(copy_of, where, command, monkeypatch):
    run = copy_of("924feba/own-finished")
    assert command("run", "--out", run, *where(run))[0] == 0
    for module in (finding, load):
        monkeypatch.delattr(module, "list_source")
    assert command("run", "--out", run, "--set=train.steps=2")[0] == 0


def test_stored_weights_of_every_family_export_to_the_same_function(copy_of, where, command):
    images = np.random.default_rng(0).integers(0, 256, (8, 12, 12, 3), np.uint8)
    files = sorted((run := copy_of("924feba/own-finished")).glob("models/*/model.onnx"))
    before = [predict(file, images) for file in files]
    for file in files:
        file.unlink()
    assert command("run", "--out", run, *where(run))[0] == 0
    assert len(files) == 3
    np.testing.assert_allclose([predict(file, images) for file in files], before, atol=1e-3)


def test_work_that_format_1_set_aside_comes_back(copy_of, where, command, work):
    run = copy_of("924feba/own-finished")
    weights = (run / "previous/searched-1/weights.safetensors").read_bytes()
    assert command("run", "--out", run, *where(run), "--set=train.steps=10")[0] == 0
    assert (run / "models/searched/weights.safetensors").read_bytes() == weights
    assert not [name for name in work.jobs if name.startswith(("search", "retrain"))]


def test_a_number_from_before_there_were_upper_bounds_still_opens(copy_of, command, work):
    text = (path := copy_of("924feba/finished") / "run.json").read_text()
    huge = re.sub(r'("train.validations": )\d+', r"\g<1>1000000000000", text)
    assert huge != text
    path.write_text(huge)
    assert command("run", "--out", path.parent)[0] == 0
    assert set(work.jobs) <= NOT_TRAINING


def test_a_changed_export_of_format_1_is_made_again_and_scores_the_same(copy_of, command, work):
    folder = copy_of("924feba/finished") / "models/searched"
    before = stored(folder / "metrics.json")["files"]["fp32"]["accuracy"]
    (folder / "model.onnx").write_text("broken")
    assert command("export", folder.parents[1])[0] == 0
    assert "export/searched" in work.jobs
    after = stored(folder / "metrics.json")["files"]["fp32"]["accuracy"]
    assert after == pytest.approx(before, abs=0.002)


def test_exporting_again_leaves_a_run_ready_to_report(copy_of, command):
    run = copy_of("924feba/finished")
    assert [command(stage, run)[0] for stage in ("export", "report")] == [0, 0]
