"""`--from`."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file

import pipeline
from pipeline.data.load import load_dataset
from pipeline.data.sources.listing import TEST, TRAIN
from pipeline.runs.data import images_of
from pipeline.store.folder import Run

pytestmark = pytest.mark.slow


def stored(path):
    return json.loads(path.read_bytes())


@pytest.fixture
def grown(images, tmp_path):
    """More images of one class, and a new class that sorts between the others."""
    folder, generator = shutil.copytree(images, tmp_path / "grown"), np.random.default_rng(1)
    for name, colour in (("=1+1", (0, 0, 0)), ("0 new", (150, 0, 150))):
        (folder / name).mkdir(exist_ok=True)
        for index in range(30):
            pixels = generator.integers(0, 100, (9, 9, 3)) + colour
            Image.fromarray(pixels.astype(np.uint8)).save(folder / name / f"more-{index}.png")
    return folder


def test_a_run_goes_on_with_more_images_and_classes(copy, grown, command, work, tmp_path):
    before, run = images_of(Run.open(copy)).splits, tmp_path / "next"
    words = "run", "--from", copy, "--data", grown, "--out", run
    assert command(*words)[0] == 0
    assert work.steps == {"search": [], "training": list(range(15))}
    assert stored(run / "search/genotype.json") == stored(copy / "search/genotype.json")
    assert all(
        27_000 <= row["params"] <= 30_000 for row in stored(run / "report/results.json")["rows"]
    )

    now = images_of(Run.open(run)).splits
    assert before.items() <= now.items()
    assert list(now.values()).count(TEST) == 21 + 12
    assert stored(run / "checks.json")["earlier"]["images"] == 27
    report = (run / "report/report.md").read_text()
    assert "On the 27 test images of classes that moved knew, that run scores" in report

    shutil.rmtree(copy)
    shutil.rmtree(run / "models")
    assert command(*words)[0] == 0


@pytest.mark.parametrize("space", ["edge", "pretrained"])
def test_each_class_keeps_its_weights(space, tiny, pretrained, grown, tmp_path):
    given = pretrained | {"teacher": None} if space == "pretrained" else tiny
    given = given | {"baselines": "none", "train.calibrate": False, "train.steps": 30}
    first = pipeline.run(given, tmp_path / "first").folder
    still = {
        "train.learning_rate": 0,
        "train.tuning_rate": 0,
        "train.steps": 1,
        "max_params": "31k",
    }
    second = pipeline.run({"from": first, "data": grown, **still}, tmp_path / "second").folder

    old, new = (load_file(run / "models/searched/weights.safetensors") for run in (first, second))
    (name,) = (key for key in old if key.endswith("linear.weight"))
    assert stored(second / "bundle/model.json")["classes"].index("0 new") == 1
    assert np.array_equal(new[name][[0, 2, 3]], old[name])
    assert all(
        np.array_equal(new[key], old[key])
        for key in old
        if old[key].ndim == 4 and "normalise" not in key
    )


def test_what_was_trained_on_is_not_tested_on_even_if_the_source_says_so(
    finished, images, grown, tmp_path
):
    shutil.copytree(grown, tmp_path / "split/train")
    shutil.copytree(images, tmp_path / "split/test")
    seen = images_of(Run.open(finished.folder))
    dataset = load_dataset(str(tmp_path / "split"), None, seen)
    assert len(dataset.test) == 103 - 73
    assert TRAIN not in {
        seen.splits.get(d.tobytes()) for s in (dataset.val, dataset.test) for d in s.hashes
    }
    assert "73 held-out images now train" in dataset.manifest.warnings[0]


def test_a_budget_that_the_network_does_not_suit_gets_a_new_search(copy, command, work, tmp_path):
    words = "search", "--from", copy, "--max-params=60k", "--out", tmp_path / "next"
    assert (command(*words)[0], work.steps["search"]) == (0, list(range(12)))
    assert Run.open(tmp_path / "next").record.carried is None
    assert 54_000 <= stored(tmp_path / "next/search/plan.json")["expected"]["params"] <= 60_000


@pytest.mark.parametrize("stage", ["retrain", "export"])
def test_a_stage_that_finds_the_data_changed_points_to_it(copy, grown, command, stage):
    record = stored(copy / "run.json")
    record["settings"]["data"] = record["given"]["data"] = str(grown)
    (copy / "run.json").write_text(json.dumps(record))
    status, _, message = command(stage, copy)
    assert (status, f"pipeline run --from {copy} --data {grown}" in message) == (2, True)


def test_a_run_is_not_its_own_earlier_one(copy, command):
    status, _, message = command("run", "--from", copy, "--out", copy)
    assert (status, "Use another --out" in message) == (2, True)


def test_a_new_search_after_a_short_run_has_the_full_recipe(copy, command, work, tmp_path):
    assert command("run", "--from", copy, "--out", tmp_path / "second")[0] == 0
    work.clear()
    words = "run", "--from", tmp_path / "second", "--max-params=60k", "--out", tmp_path / "third"
    assert command(*words)[0] == 0
    assert Run.open(tmp_path / "third").record.models == ["searched", "resnet-matched"]
    assert work.steps["training"] == [*range(30), *range(30)]


def test_a_class_that_the_new_data_lacks_is_named(copy, grown, command, tmp_path):
    shutil.rmtree(grown / "=1+1")
    messages = command("run", "--from", copy, "--data", grown, "--out", tmp_path / "next")[2]
    report = (tmp_path / "next/report/report.md").read_text()
    assert all("forgets them: =1+1." in text for text in (report, messages))
    assert "New classes: 0 new." in report


def test_test_images_moved_to_a_new_class_can_train_it(finished, tiny, images, tmp_path):
    data = shutil.copytree(images, tmp_path / "data")
    (data / "zeta").mkdir()
    for file in load_dataset(str(data)).test.files[:5]:
        Path(os.fsdecode(file)).rename(data / "zeta" / f"{len(list(data.glob('zeta/*')))}.png")
    dataset = load_dataset(str(data), None, images_of(Run.open(finished.folder)))
    assert (dataset.train.labels == dataset.classes.index("zeta")).sum() == 3
