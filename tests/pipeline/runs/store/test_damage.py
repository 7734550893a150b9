"""A finished run's files, damaged one at a time."""

import json
import shutil

import pytest

import pipeline
from profiling.files import sha256
from profiling.runtimes.engines import builder_problem, has_fresh_engine

pytestmark = pytest.mark.slow

DAMAGES = {
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: path.write_bytes(b""),
    "cut": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
}
SHORT = {"search.steps": 2, "train.steps": 3, "train.validations": 1, "profile.seconds": 0.01}
RESULT = "name", "precision", "params", "file_bytes", "accuracy", "within_budget"


def files_of(folder):
    return sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())


def outcome(run):
    """The bundle, and all of the report's figures but its times."""
    rows = json.loads((run / "report/results.json").read_bytes())["rows"]
    assert all((run / row["file"]).stat().st_size == row["file_bytes"] for row in rows)
    assert (run / "report/report.html").read_text().rstrip().endswith("</html>")
    bundle = {name: sha256(run / "bundle" / name) for name in files_of(run / "bundle")}
    return bundle, sorted([row[key] for key in RESULT] for row in rows)


@pytest.fixture(scope="module")
def sound(tiny, tmp_path_factory):
    return pipeline.run(tiny | SHORT, tmp_path_factory.mktemp("sound")).folder


@pytest.fixture
def run(sound, tmp_path):
    return shutil.copytree(sound, tmp_path / "run")


@pytest.fixture
def no_plots(monkeypatch):
    """They are most of a mended run's time, and are drawn from what is checked here."""
    for name in ("_pictures", "_fronts"):
        monkeypatch.setattr(f"pipeline.report.writing.{name}", lambda *_: [])


@pytest.mark.usefixtures("no_plots")
@pytest.mark.parametrize("damage", DAMAGES)
def test_whichever_file_is_damaged_the_same_command_mends_it(
    sound, command, work, tmp_path, damage
):
    names, expected = files_of(sound), outcome(sound)
    assert len(names) > 35
    for name in names:
        run = shutil.copytree(sound, tmp_path / "run")
        DAMAGES[damage](run / name)
        work.clear()
        status, _, messages = command("run", "--out", run)
        assert (name, status) == (name, 0), messages
        assert (name, outcome(run)) == (name, expected)
        if "weights" not in name.name:
            assert work.steps == {"search": [], "training": []}, name
        shutil.rmtree(run)


@pytest.mark.usefixtures("no_plots")
@pytest.mark.parametrize("damage", DAMAGES)
def test_a_lost_manifest_is_rebuilt_with_no_training(run, sound, command, work, damage):
    DAMAGES[damage](run / "manifest.json")
    assert command("run", "--out", run)[0] == 0
    assert (work.jobs, work.steps) == (["report"], {"search": [], "training": []})
    assert (run / "manifest.json").read_bytes() == (sound / "manifest.json").read_bytes()


@pytest.mark.usefixtures("no_plots")
def test_the_copies_of_other_networks_are_mended_or_refused_with_advice_that_works(
    pretrained, command, tmp_path
):
    given = pretrained | SHORT | {"baselines": "none"}
    first = pipeline.run(given, tmp_path / "first").folder
    again = "run", "--from", first, "--set=train.steps=2", "--out"
    second = tmp_path / "second"
    assert command(*again, second)[0] == 0
    for sound, folder in ((first, "source"), (first, "teacher"), (second, "earlier")):
        for name in (name for name in files_of(sound) if name.parts[0] == folder):
            run = shutil.copytree(sound, tmp_path / "run")
            DAMAGES["cut"](run / name)
            (run / "checks.json").unlink()  # So that the earlier model is read again.
            status, _, messages = command("run", "--out", run)
            assert bool(status) == (folder == "earlier" and "weights" not in name.name), messages
            if status:
                assert (status, str(run / name) in messages) == (2, True), messages
                assert "start a new run --from the earlier one" in messages
                shutil.rmtree(run)
                assert command(*again, run)[0] == 0
            assert (name, outcome(run)) == (name, outcome(sound))
            shutil.rmtree(run)


@pytest.mark.parametrize("name", ["models/searched/model.onnx", "models/searched/metrics.json"])
def test_a_command_that_only_reads_refuses_a_changed_file(run, images, command, name):
    DAMAGES["cut"](run / name)
    for words in (("evaluate", run, "--data", images), ("profile", run)):
        status, _, message = command(*words)
        assert (status, f"`pipeline run --out {run}` makes it again" in message) == (2, True)


def test_a_history_saved_from_a_spreadsheet_is_kept_and_costs_no_search(run, command, work):
    path = run / "search/history.csv"
    path.write_text(saved := path.read_text().replace(",", ";"))
    assert command("report", run)[0] == 0
    assert (command("run", "--out", run)[0], work.steps["search"]) == (0, [])
    assert (run / "previous/history.csv-1").read_text() == saved


def test_a_timing_that_was_killed_is_not_done(run, sound, command, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("profiling.child._START", "import os; os.kill(os.getpid(), 9)")
        status, _, message = command("profile", run)
    assert (status, "signal 9" in message, "tries again" in message) == (1, True, True)
    assert command("report", run)[0] == 2
    assert command("run", "--out", run)[0] == 0
    assert outcome(run) == outcome(sound)


@pytest.mark.skipif(bool(builder_problem()), reason=str(builder_problem()))
def test_a_deleted_bundle_comes_back_with_its_engines(run, command, reported):
    assert command("run", "--out", run, "--precision=fp32", "--set=profile.runtimes=none")[0] == 0
    shutil.rmtree(run / "bundle")
    said = reported(run)
    assert ("bundle's model is missing" in said, "engines were built" in said) == (True, False)
    assert command("run", "--out", run)[0] == 0
    assert has_fresh_engine(run / "bundle/model.onnx")


def test_the_last_merged_measurements_stand_whatever_their_clock_said(run, command, tmp_path):
    host = json.loads((run / "profile/measurements.json").read_bytes())
    for date, latency_ms in (("2030-01-01", 5.0), ("1970-01-01", 7.0)):
        rows = [row | {"latency_p50_ms": latency_ms} for row in host["rows"]]
        conditions = {"date": date, "runtimes": ["onnxruntime-cpu 1.16"]}
        (tmp_path / "pi.json").write_text(
            json.dumps(host | {"target": "Pi", "rows": rows, "conditions": conditions})
        )
        assert command("report", run, "--measurements", tmp_path / "pi.json")[0] == 0
    assert "7 ms an image on Pi" in command("report", run)[1]
