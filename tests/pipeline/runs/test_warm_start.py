"""`--from`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file

import pipeline
from pipeline.data.load import load_dataset
from pipeline.data.sources.listing import TEST, TRAIN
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


def test_a_run_goes_on_with_more_images_and_classes(copy, grown, command, tmp_path):
    before, run = Run.open(copy).seen(), tmp_path / "next"
    words = "run", "--from", copy, "--data", grown, "--out", run
    status, out, messages = command(*words)
    assert (status, "Searching" in messages, "Training searched: 15/15" in messages) == (
        0,
        False,
        True,
    )
    assert stored(run / "search/genotype.json") == stored(copy / "search/genotype.json")
    assert all(
        27_000 <= row["params"] <= 30_000 for row in stored(run / "report/results.json")["rows"]
    )

    now = Run.open(run).seen()
    assert before.items() <= now.items()
    assert list(now.values()).count(TEST) == 21 + 12
    assert "On the 27 test images of classes that moved knew, that run scores" in out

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
    seen = Run.open(finished.folder).seen()
    dataset = load_dataset(str(tmp_path / "split"), None, seen)
    assert len(dataset.test) == 103 - 73
    assert TRAIN not in {
        seen.get(d.tobytes()) for s in (dataset.val, dataset.test) for d in s.hashes
    }
    assert "73 held-out images now train" in dataset.manifest.warnings[0]


def test_a_budget_that_the_network_does_not_suit_gets_a_new_search(copy, command, tmp_path):
    words = "search", "--from", copy, "--max-params=60k", "--out", tmp_path / "next"
    status, _, messages = command(*words)
    assert (
        status,
        "leaves much of the budget unused" in messages,
        "Searching: 12/12" in messages,
    ) == (0, True, True)


@pytest.mark.parametrize("stage", ["retrain", "export"])
def test_a_stage_that_finds_the_data_changed_points_to_it(copy, grown, command, stage):
    record = stored(copy / "run.json")
    record["settings"]["data"] = str(grown)
    (copy / "run.json").write_text(json.dumps(record))
    status, _, message = command(stage, copy)
    assert (status, f"pipeline run --from {copy} --data {grown}" in message) == (2, True)


def test_a_run_is_not_its_own_earlier_one(copy, command):
    status, _, message = command("run", "--from", copy, "--out", copy)
    assert (status, "Use another --out" in message) == (2, True)


def test_a_new_search_after_a_short_run_has_the_full_recipe(copy, command, tmp_path):
    assert command("run", "--from", copy, "--out", tmp_path / "second")[0] == 0
    messages = command(
        "run", "--from", tmp_path / "second", "--max-params=60k", "--out", tmp_path / "third"
    )[2]
    assert "Training searched: 30/30" in messages
    assert "Training resnet-matched: 30/30" in messages


def test_a_class_that_the_new_data_lacks_is_named(copy, grown, command, tmp_path):
    shutil.rmtree(grown / "=1+1")
    _, out, messages = command("run", "--from", copy, "--data", grown, "--out", tmp_path / "next")
    assert all("forgets them: =1+1." in text for text in (out, messages))
    assert "New classes: 0 new." in out


def test_test_images_moved_to_a_new_class_can_train_it(finished, tiny, images, tmp_path):
    data = shutil.copytree(images, tmp_path / "data")
    (data / "zeta").mkdir()
    for file in load_dataset(str(data)).test_files[:5]:
        Path(file).rename(data / "zeta" / f"{len(list(data.glob('zeta/*')))}.png")
    dataset = load_dataset(str(data), None, Run.open(finished.folder).seen())
    assert (dataset.train.labels == dataset.classes.index("zeta")).sum() == 3
