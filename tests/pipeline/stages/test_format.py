"""Runs of format 1, as that version wrote them. Never write them anew: they stand for users'."""

import json
import shutil
from pathlib import Path

import pytest

RUNS = Path(__file__).with_name("format-1")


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
