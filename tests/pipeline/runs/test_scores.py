"""Scores that stay honest when a class is rare, or when the given splits share copies."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import pipeline
from pipeline.config.resolve import resolve
from pipeline.store.folder import Run

pytestmark = pytest.mark.slow

COUNTS = {"train": (120, 12), "val": (30, 4), "test": (60, 20)}


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    """Flawed parts are a little darker, so the two classes overlap."""
    root, generator = tmp_path_factory.mktemp("parts"), np.random.default_rng(0)
    for split, counts in COUNTS.items():
        for name, level, count in zip(("sound", "flawed"), (150, 110), counts, strict=True):
            (folder := root / split / name).mkdir(parents=True)
            for number in range(count):
                pixels = generator.normal(generator.normal(level, 20), 10, (12, 12))
                Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"{number}.png")
    for number in range(5):
        shutil.copy(root / f"train/sound/{number}.png", root / f"test/sound/{number}.png")
    return root


@pytest.fixture(scope="module")
def given(tiny, parts):
    plain = {"augment.crop": 0, "augment.cutout": 0, "precision": "fp32", "train.steps": 80}
    return tiny | plain | {"data": str(parts), "search.steps": 2, "compute.checkpoint_seconds": 60}


@pytest.fixture(scope="module")
def results(given, tmp_path_factory):
    return pipeline.run(
        given | {"train.class_weights": True}, tmp_path_factory.mktemp("rare") / "run"
    )


def rights(results, paths):
    classifier = pipeline.Classifier(results.folder)
    return [classifier.predict(path).label == path.parent.name for path in paths]


def test_balanced_accuracy_is_the_mean_recall_and_leads_the_report(results, parts):
    recalls = [np.mean(rights(results, own.iterdir())) for own in (parts / "test").iterdir()]
    (row,) = (row for row in results.rows if row["name"] == "searched")
    assert row["balanced_accuracy"] == pytest.approx(np.mean(recalls))
    page = (results.folder / "report/report.md").read_text()
    assert f"{np.mean(recalls):.1%} balanced accuracy ({row['accuracy']:.1%} plain)" in page


def test_a_rare_class_is_not_given_up(results, given, parts, tmp_path):
    plain = pipeline.run(given | {"baselines": "none"}, tmp_path / "r")
    ours, theirs = (np.mean(rights(x, parts.glob("test/flawed/*"))) for x in (results, plain))
    facts = Run.open(plain.folder).record.facts
    assert resolve({"preset": "quick", "max_params": 30_000}, facts).train.class_weights
    assert ours >= max(0.7, theirs + 0.1)


def test_the_score_is_also_given_without_the_leaked_test_images(results, parts):
    leaked = {parts / f"test/sound/{number}.png" for number in range(5)}
    others = rights(results, set(parts.glob("test/*/*")) - leaked)
    checks = json.loads((results.folder / "checks.json").read_bytes())
    assert checks["without_leaks"] == [75, pytest.approx(np.mean(others))]
