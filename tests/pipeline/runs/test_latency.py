"""Latency budgets. Nothing here depends on how fast the machine is."""

import io
import json
import subprocess
import sys
import zipfile
from collections import Counter
from math import prod
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pipeline
from exporters.activations import with_shapes
from pipeline.budget import Cost
from pipeline.config.options import checked
from pipeline.layers import Conv, split_live
from pipeline.migration.calibration import read_calibration
from pipeline.networks.work import work_of
from pipeline.planning.catalogue import BASELINES
from pipeline.runs.resolving import first_facts
from pipeline.runs.survey import Survey
from pipeline.store.folder import Run
from pipeline.targets.fitting import fit, fit_measured
from pipeline.targets.latency import host
from pipeline.targets.latency.model import LinearLatencyModel, latency_model
from pipeline.targets.latency.networks import calibration_files
from pipeline.targets.onnx_cpu import OnnxCpu
from profiling.card import MODEL_FILES
from profiling.images import ImageSize
from profiling.runtimes.engines import build_engine, builder_problem
from profiling.runtimes.registry import runtime_problem

pytestmark = pytest.mark.slow


def imagined_device(**unit_ms):
    """Unless given other times, a network takes 10 µs, a layer 2 µs, and a dense MAC 1 ns."""
    unit_ms = unit_ms or {"network": 0.01, "layers": 0.002, "convolution": 1e-6, "pointwise": 1e-6}
    networks = [{"ms": ms, "work": {kind: 1}} for kind, ms in unit_ms.items()]
    return {"format": 2, "target": "Imagined", "runtime": "onnxruntime-cpu", "networks": networks}


def test_an_input_shrinks_when_its_timing_belies_the_prediction(timm_folder, tmp_path, monkeypatch):
    """By this calibration any size takes 10 µs. No processor runs Lite0's first half in 20."""
    calibration = tmp_path / "hopeful.json"
    calibration.write_text(json.dumps(imagined_device(network=0.01)))
    monkeypatch.setattr(host.Host, "model", lambda own: latency_model(calibration, own.runtime))
    for name in ("cat", "dog"):
        (tmp_path / "photos" / name).mkdir(parents=True)
        for shade in range(8):
            Image.new("RGB", (64, 64), (shade, 9, 0)).save(tmp_path / f"photos/{name}/{shade}.png")
    given = {"data": tmp_path / "photos", "preset": "quick", "max_latency": "20us"}
    given["pretrained"] = str(timm_folder("tf_efficientnet_lite0"))

    def size_for(**more):
        survey = Survey(options := checked(given | more), first_facts(options, options))
        survey.find_image_size()
        return str(survey.spec.image_size)

    assert (size_for(target=calibration), size_for()) == ("60x60", "24x24")


def test_a_targets_latency_is_called_predicted_until_it_is_measured(tiny, reported, tmp_path):
    target, run, timed = tmp_path / "device.json", tmp_path / "run", tmp_path / "timed.json"
    target.write_text(json.dumps(imagined_device()))
    given = tiny | {"target": target, "precision": "fp32", "train.steps": 2}
    with pytest.raises(pipeline.InputError, match=r"smallest.* needs 0\.\d+ ms"):
        pipeline.run(given | {"max_latency": "10us"}, run)
    assert not run.exists()

    rows = pipeline.run(given | {"max_latency": "0.3ms"}, run).rows
    assert max(row["params"] for row in rows) < 27_000
    expected = json.loads((run / "search/plan.json").read_bytes())["expected"]["latency_ms"]
    assert 0.27 <= expected <= 0.3
    assert "predicted for Imagined, not measured" in (run / "report/report.md").read_text()

    timings = json.loads((run / "profile/measurements.json").read_bytes()) | {"target": "Imagined"}
    timed.write_text(
        json.dumps(timings | {"rows": [r | {"latency_p50_ms": 0.4} for r in timings["rows"]]})
    )
    out = reported(run, "--measurements", timed)
    assert "does NOT fit" in out
    assert "predicted" not in out
    assert not any(
        row["within_budget"]
        for row in json.loads((run / "report/results.json").read_bytes())["rows"]
    )


@pytest.mark.parametrize(
    ("slowdown", "size", "shipped"),
    [(1.3, 45_000, "int8"), (8, 45_000, "fp32"), (0.5, 10**6, "fp32")],
)
def test_the_shipped_file_meets_both_size_and_latency(
    tiny, tmp_path, monkeypatch, slowdown, size, shipped
):
    """On the imagined device, where a file takes as long as its convolutions' MACs say."""

    def latency_ms(_, path):
        graph = with_shapes(path)
        shapes = {
            v.name: [n.dim_value for n in v.type.tensor_type.shape.dim] for v in graph.value_info
        }
        shapes |= {tensor.name: tensor.dims for tensor in graph.initializer}
        convolutions = [node for node in graph.node if node.op_type == "Conv"]
        macs = sum(prod(shapes[n.input[1]]) * prod(shapes[n.output[0]][2:]) for n in convolutions)
        return (0.02 + 1e-6 * macs) * (slowdown if "int8" in path.name else 1)

    (calibration := tmp_path / "host.json").write_text(json.dumps(imagined_device()))
    monkeypatch.setattr(host.Host, "model", lambda own: latency_model(calibration, own.runtime))
    monkeypatch.setattr(OnnxCpu, "latency_ms", latency_ms)
    given = {"max_params": None, "max_size": size, "max_latency": 0.5, "baselines": "none"}
    run = pipeline.run(tiny | given | {"train.steps": 2}, tmp_path / "run").folder
    file = run / "bundle" / json.loads((run / "bundle/model.json").read_bytes())["model"]
    assert file.name == MODEL_FILES[shipped]
    assert (file.stat().st_size <= size, latency_ms(None, file) <= 0.5) == (True, True)

    weights = (run / "models/searched/weights.safetensors").stat().st_mtime_ns
    pipeline.run({"preset": "smoke", "precision": "int8,fp32,fp16"}, run)
    assert (run / "models/searched/weights.safetensors").stat().st_mtime_ns == weights


def test_for_another_device_every_budget_is_held_on_the_file_that_was_calibrated(
    command, flags, tmp_path
):
    (target := tmp_path / "device.json").write_text(json.dumps(imagined_device()))
    words = "search", *flags, "--max-size=45KB", "--max-latency=2ms", "--target", target, "--out"
    assert command(*words, tmp_path / "chosen")[0] == 0
    assert Run.open(tmp_path / "chosen").record.settings.budget_precision == "fp32"
    int8 = "--set=budget_precision=int8", "--baselines=none"
    assert command("run", *words[1:], tmp_path / "given", *int8)[0] == 0
    assert "The int8 file may be slower" in (tmp_path / "given/report/report.md").read_text()
    chosen, given = (
        json.loads((tmp_path / name / "search/plan.json").read_bytes())["expected"]["params"]
        for name in ("chosen", "given")
    )
    assert 4 * chosen < 45_000 < 4 * given


@pytest.mark.parametrize("error", [0.4, 1.0, 2.5])
def test_a_plan_is_tightened_or_loosened_until_its_measurement_fits(spec_for, error):
    spec, family = spec_for(max_size="300KB"), BASELINES["resnet-matched"]

    def measure(rival):
        return Cost(file_bytes=round(error * spec.cost(rival).file_bytes))

    rival, cost = fit_measured(family, spec, ["file_bytes"], measure)
    assert 270_000 <= cost.file_bytes == measure(rival).file_bytes <= 300_000


def test_the_bundle_calibrates_its_device(finished, tmp_path):
    program = finished.folder / "bundle/device.pyz"
    assert "profiling/networks-onnxruntime-cpu.zip" in zipfile.ZipFile(program).namelist()
    words = ["calibrate", "--out", tmp_path / "here.json", "--target", "Here"]
    subprocess.run([sys.executable, program, *words], check=True)
    calibration = read_calibration(tmp_path / "here.json")
    assert (calibration["target"], len(calibration["networks"])) == ("Here", 48)
    assert LinearLatencyModel(calibration["networks"])((Conv(16, 32, 3),), ImageSize(16, 16)) > 0


def timed_networks(runtime="onnxruntime-cpu", noise=0.0):
    """On a device where each kind of work takes about as much of the time."""
    works, generator = (
        list(json.loads(calibration_files()["work.json"]).values()),
        np.random.default_rng(0),
    )
    totals = sum(map(Counter, works), Counter())
    prices = {kind: generator.uniform(0.3, 3) / total for kind, total in totals.items()}
    networks = [
        {
            "ms": sum(prices[k] * n for k, n in work.items()) * generator.normal(1, noise),
            "work": work,
        }
        for work in works
    ]
    return {"format": 2, "target": "Imagined", "runtime": runtime, "networks": networks}, prices


@pytest.mark.parametrize("name", ["resnet-matched", "shufflenet-matched"])
def test_prices_are_found_again_from_whole_networks(spec_for, name):
    (calibration, prices), spec = timed_networks(noise=0.03), spec_for(max_params="100k")
    blocks = [(split_live(x)[1], size) for x, size in fit(BASELINES[name], spec).blocks(spec.shape)]
    expected = sum(prices[kind] * n for block in blocks for kind, n in work_of(*block).items())
    found = LinearLatencyModel(calibration["networks"])
    assert sum(found(*block) for block in blocks) == pytest.approx(expected, rel=0.15)


def test_a_slow_spell_is_taken_off_a_timing_and_off_the_calibration(tmp_path, monkeypatch):
    calibration, slowdowns = timed_networks()[0], iter([2, 1, 2, 1, 1, 2, 1, 2.5, 1.03])
    usual = calibration["networks"][0]["ms"] / 2  # It was calibrated while busy.

    def timed(_, *paths):
        slowdown = next(slowdowns)
        return [usual * slowdown, *[0.5 * slowdown] * len(paths)]

    monkeypatch.setenv("PIPELINE_CACHE", str(tmp_path))
    monkeypatch.setattr(host, "calibrate", lambda *_: calibration)
    monkeypatch.setattr(host.Host, "_timed", timed)
    here, block = (
        host.Host("onnxruntime-cpu", 1, calibration_files),
        ((Conv(16, 32, 3),), ImageSize(8, 8)),
    )
    assert here.model()[0](*block) == pytest.approx(
        LinearLatencyModel(calibration["networks"])(*block) / 2
    )
    assert [here.latency_ms(tmp_path) for _ in range(3)] == pytest.approx([0.5, 0.5, 0.515])


def test_a_budget_for_tensorrt_is_held_on_fp16_by_the_devices_calibration(tiny, tmp_path):
    (target := tmp_path / "jetson.json").write_text(json.dumps(timed_networks("tensorrt")[0]))
    given = tiny | {"runtime": "tensorrt", "max_latency": "0.3ms", "train.steps": 2}
    given |= {"precision": "fp32,fp16", "baselines": "none"}
    if runtime_problem("tensorrt"):
        with pytest.raises(pipeline.InputError, match="needs --target"):
            pipeline.run(given, tmp_path / "run")
    run = pipeline.run(given | {"target": target}, tmp_path / "run").folder
    assert json.loads((run / "bundle/model.json").read_bytes())["model"] == "model.fp16.onnx"
    assert "predicted for Imagined, not measured" in (run / "report/report.md").read_text()
    packed = zipfile.ZipFile(
        io.BytesIO(
            zipfile.ZipFile(run / "bundle/device.pyz").read("profiling/networks-tensorrt.zip")
        )
    )
    for name in () if builder_problem() else ("2.onnx", "3.onnx", "4.onnx"):
        build_engine(Path(packed.extract(name, tmp_path)), engine := tmp_path / "engine")
        assert engine.stat().st_size > 1000
