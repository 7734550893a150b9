"""Runs of each released format, as that version wrote them but for format 1's path to the data.

Never write them anew: they stand for users'.
"""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from profiling.runtimes.registry import predict

pytestmark = pytest.mark.slow

RUNS, RUNS_2 = (Path(__file__).with_name(f"format-{number}") for number in (1, 2))


def stored(path):
    return json.loads(path.read_bytes())


@pytest.fixture
def run(request, tmp_path):
    return shutil.copytree(RUNS / request.param, tmp_path / "run")


@pytest.mark.parametrize("run", ["finished"], indirect=True)
def test_a_finished_run_is_reported_with_its_stored_figures(run, command):
    assert command("report", run)[0] == 0
    rows = stored(run / "report/results.json")["rows"]
    files = stored(RUNS / "finished/models/searched/metrics.json")["files"]
    timings = stored(RUNS / "finished/profile/measurements.json")["rows"]
    assert {r["precision"]: (r["params"], r["accuracy"]) for r in rows} == {
        precision: (5810, files[precision]["accuracy"]) for precision in ("fp32", "int8")
    }
    assert {r["file"]: r["latency_p50_ms"] for r in rows} == pytest.approx(
        {r["file"]: r["latency_p50_ms"] for r in timings}
    )


@pytest.mark.parametrize("run", ["finished"], indirect=True)
def test_a_finished_run_redoes_nothing_and_its_weights_still_export(run, command):
    status, _, messages = command("run", "--out", run)
    assert (status, "Redoing" in messages) == (0, False)
    before = stored(run / "models/searched/metrics.json")["files"]["fp32"]
    (run / "models/searched/model.onnx").unlink()
    assert command("export", run)[0] == 0
    after = stored(run / "models/searched/metrics.json")["files"]["fp32"]
    assert after["accuracy"] == pytest.approx(before["accuracy"], abs=0.002)


@pytest.mark.parametrize(
    ("run", "message"),
    [
        ("stopped-in-search", "Searching: going on from step 4."),
        ("stopped-in-retraining", "Training searched: going on from step 20."),
    ],
    indirect=["run"],
)
def test_a_stopped_run_goes_on_from_its_checkpoint(run, message, command):
    status, _, messages = command("run", "--out", run)
    assert (status, message in messages, "Redoing" in messages) == (0, True, False)
    ours, theirs = (
        (folder / "search/history.csv").read_text().splitlines()
        for folder in (run, RUNS / "finished")
    )
    assert (len(ours), ours[:5]) == (9, theirs[:5])
    accuracy = stored(RUNS / "finished/models/searched/metrics.json")["files"]["fp32"]["accuracy"]
    # Another CPU rounds differently from the checkpoint on.
    assert stored(run / "report/results.json")["rows"][0]["accuracy"] == pytest.approx(
        accuracy, abs=0.15
    )


def write_own_images(folder):
    """The images that the `own-` runs were made from: stripes, with no random numbers."""
    rows, columns = np.mgrid[:12, :16]
    for label, name in enumerate(("bolts", "nuts", "écrous")):
        (folder / name).mkdir(parents=True)
        for index in range(20):
            wave = (rows * (label + 1) + columns * (3 - label) + index) * 23 % 120 + 60 * label
            pixels = np.stack([wave, wave[::-1], wave + index % 15], axis=2).astype(np.uint8)
            Image.fromarray(pixels).save(folder / name / f"{index}.png")
    return folder


@pytest.fixture(scope="module")
def own_images(tmp_path_factory):
    return write_own_images(tmp_path_factory.mktemp("own") / "photos")


def contents(run, pattern):
    return {path.relative_to(run): path.read_bytes() for path in run.glob(pattern)}


@pytest.mark.parametrize("run", ["own-finished"], indirect=True)
def test_a_finished_run_on_own_images_opens_whole_and_trains_nothing(run, own_images, command):
    before = contents(run, "models/*/*") | contents(run, "search/*")
    status, _, messages = command("run", "--out", run, "--data", own_images)
    assert (status, "Redoing" in messages, "Training" in messages) == (0, False, False)
    assert contents(run, "models/*/*") | contents(run, "search/*") == before
    keys = "name", "kind", "precision", "params", "macs", "file_bytes", "accuracy", "rank"
    ours, theirs = (
        [[row[key] for key in keys] for row in stored(folder / "report/results.json")["rows"]]
        for folder in (run, RUNS / "own-finished")
    )
    assert ours == theirs


@pytest.mark.parametrize("run", ["own-finished"], indirect=True)
def test_stored_weights_of_every_family_export_to_the_same_function(run, own_images, command):
    images = np.random.default_rng(0).integers(0, 256, (8, 12, 12, 3), np.uint8)
    files = sorted(run.glob("models/*/model.onnx"))
    before = [predict(file, images) for file in files]
    for file in files:
        file.unlink()
    assert command("run", "--out", run, "--data", own_images)[0] == 0
    assert len(files) == 3
    np.testing.assert_allclose([predict(file, images) for file in files], before, atol=1e-3)


@pytest.mark.parametrize("run", ["own-finished"], indirect=True)
def test_work_that_format_one_set_aside_comes_back(run, own_images, command):
    status, _, messages = command("run", "--out", run, "--data", own_images, "--set=train.steps=10")
    assert (status, messages.count("taking it back"), "Training" in messages) == (0, 3, False)


@pytest.mark.parametrize("run", ["own-stopped-in-retraining"], indirect=True)
def test_a_stopped_run_on_own_images_goes_on_with_its_own_recipe(run, own_images, command):
    status, _, messages = command("run", "--out", run, "--data", own_images)
    assert (status, "Redoing" in messages, "Searching" in messages) == (0, False, False)
    assert "Training searched: going on from step 12." in messages
    ours, theirs = (
        stored(folder / "models/searched/metrics.json")["training"]["loss_curve"]
        for folder in (run, RUNS / "own-finished")
    )
    # Another CPU rounds differently from the checkpoint on. Another recipe would differ at once.
    np.testing.assert_allclose(ours[:15], theirs[:15], atol=0.01)


@pytest.mark.parametrize("run", ["finished"], indirect=True)
def test_a_number_from_before_there_were_upper_bounds_still_opens(run, command):
    text = (run / "run.json").read_text()
    huge = re.sub(r'("train.validations": )\d+', r"\g<1>1000000000000", text)
    assert huge != text
    (run / "run.json").write_text(huge)
    status, _, messages = command("run", "--out", run)
    assert (status, "Redoing" in messages) == (0, False)


@pytest.mark.parametrize("run", ["finished"], indirect=True)
def test_exporting_again_leaves_a_run_ready_to_report(run, command):
    assert [command(stage, run)[0] for stage in ("export", "report")] == [0, 0]


@pytest.mark.parametrize("name", ["cells-finished", "taught-finished"])
def test_a_finished_run_of_format_2_opens_whole(name, own_images, command, tmp_path):
    run = shutil.copytree(RUNS_2 / name, tmp_path / name)
    before = contents(run, "models/*/*") | contents(run, "teacher/*/*")
    status, _, messages = command("run", "--out", run, "--data", own_images)
    assert (status, "Redoing" in messages, "Training" in messages) == (0, False, False)
    assert contents(run, "models/*/*") | contents(run, "teacher/*/*") == before
    now, then = (stored(each / "report/results.json")["rows"] for each in (run, RUNS_2 / name))
    assert [{key: row[key] for key in then[0]} for row in now] == then
    assert (run / "bundle/device.pyz").exists()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cells-stopped-in-finalists", "Finalist 1 of 2: going on from step 5."),
        ("taught-stopped-in-retraining", "Training searched: going on from step 12."),
    ],
)
def test_a_stopped_run_of_format_2_ends_as_it_would_have(
    name, message, own_images, command, tmp_path
):
    run = shutil.copytree(RUNS_2 / name, tmp_path / name)
    status, _, messages = command("run", "--out", run, "--data", own_images)
    assert (status, message in messages, "Redoing" in messages) == (0, True, False)
    ours, theirs = (
        stored(folder / "models/searched/metrics.json")["training"]["loss_curve"]
        for folder in (run, RUNS_2 / f"{name.partition('-')[0]}-finished")
    )
    np.testing.assert_allclose(ours[:15], theirs[:15], atol=0.01)


@pytest.mark.parametrize("run", ["finished"], indirect=True)
def test_a_changed_export_of_format_1_is_noticed(run, command):
    (run / "models/searched/model.onnx").write_text("broken")
    assert "model.onnx has changed since it was written" in command("run", "--out", run)[2]
