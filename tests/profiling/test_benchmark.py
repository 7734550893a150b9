import hashlib
import json

import pytest

from profiling.errors import InputError, RunError
from profiling.machine import cpu_name
from profiling.runtimes import probe_model
from profiling.runtimes.cuda_driver import gpu_problem
from profiling.timing import benchmark
from profiling.timing.benchmark import measure
from profiling.timing.measurements import read_measurements


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    paths = [folder / name / "model.onnx" for name in ("first", "broken", "last")]
    for path in paths:
        path.parent.mkdir()
        path.write_bytes(b"broken" if path.parent.name == "broken" else probe_model.ONNX_BYTES)
    return measure(paths, ["onnxruntime-cpu"], seconds=0.01, threads=2)


def test_a_broken_model_does_not_lose_the_others(measured):
    assert [row["file"] for row in measured["rows"]] == ["first/model.onnx", "last/model.onnx"]
    (failure,) = measured["failures"]
    assert (failure["file"], failure["runtime"]) == ("broken/model.onnx", "onnxruntime-cpu")
    assert "cannot load" in failure["reason"]


def test_a_row_carries_its_model_and_conditions(measured):
    row, conditions = measured["rows"][0], measured["conditions"]
    assert row["sha256"] == hashlib.sha256(probe_model.ONNX_BYTES).hexdigest()
    assert row["hardware"] == measured["target"] == cpu_name()
    assert 0 < row["latency_p50_ms"] <= row["latency_p90_ms"] <= row["latency_p99_ms"]
    assert row["calls"] >= conditions["rounds"] >= 10
    assert row["peak_memory_bytes"] is None
    assert (conditions["batch"], conditions["threads"]) == (1, 2)
    assert conditions["runtimes"]["onnxruntime-cpu"]["interleaved"]


def test_a_crash_costs_only_the_model_that_caused_it(model, monkeypatch):
    crashing = model.with_name("crashing.onnx")
    crashing.write_bytes(model.read_bytes())

    def in_child(function, files, *arguments):
        if str(crashing) in files:
            raise RunError("The runtime's process was ended by signal 11.")
        return function(files, *arguments)

    monkeypatch.setattr(benchmark, "in_child", in_child)
    measured = measure([crashing, model], ["onnxruntime-cpu"], seconds=0.01)
    assert [row["file"] for row in measured["rows"]] == ["model.onnx"]
    assert [failure["file"] for failure in measured["failures"]] == ["crashing.onnx"]
    assert not measured["conditions"]["runtimes"]["onnxruntime-cpu"]["interleaved"]


@pytest.mark.skipif(gpu_problem() is None, reason="needs a machine with no GPU")
def test_no_cpu_time_is_labelled_as_a_gpus(model):
    runtimes = ["onnxruntime-cuda", "tensorrt", "tensorrt-cuda-graph"]
    measured = measure([model], runtimes, seconds=0.01)
    assert measured["rows"] == []
    assert [failure["runtime"] for failure in measured["failures"]] == runtimes


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_measurements_are_read_back(measured, tmp_path, encoding):
    (tmp_path / "pi.json").write_text(json.dumps(measured), encoding)
    assert read_measurements(tmp_path / "pi.json") == measured


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda stored: stored.update(format=2), "has format 2"),
        (lambda stored: stored.pop("target"), "no 'target'"),
        (lambda stored: stored.update(rows=[7]), "row 1 is not a JSON object"),
        (
            lambda stored: stored["rows"][1].update(latency_p50_ms="fast"),
            "'latency_p50_ms' in row 2",
        ),
        (lambda stored: stored["rows"][0].update(latency_p99_ms=float("nan")), "above 0"),
        (lambda stored: stored["rows"][0].update(sha256="abc"), "SHA-256"),
        (lambda stored: stored["failures"][0].pop("reason"), "failure 1 has no 'reason'"),
    ],
)
def test_a_damaged_field_is_named(measured, tmp_path, damage, message):
    stored = json.loads(json.dumps(measured))
    damage(stored)
    (tmp_path / "pi.json").write_text(json.dumps(stored))
    with pytest.raises(InputError, match=message):
        read_measurements(tmp_path / "pi.json")


@pytest.mark.parametrize("name", ["model.onnx", "absent.json", "."])
def test_another_kind_of_file_is_refused(model, name):
    with pytest.raises(InputError, match=r"device\.pyz benchmark"):
        read_measurements(model.parent / name)
