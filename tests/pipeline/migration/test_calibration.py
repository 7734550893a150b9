"""A calibration of format 1 must give today's latency model sound predictions."""

import json
from pathlib import Path

import pytest

from pipeline.layers import Conv, HardSwish, SqueezeExcite, depthwise
from pipeline.migration.calibration import read_calibration
from pipeline.targets.latency.model import LinearLatencyModel, latency_model
from pipeline.targets.latency.networks import calibration_files
from profiling.errors import InputError
from profiling.images import ImageSize

STORED = Path(__file__).with_name("calibration-format-1.json")
"""The first release measured this file on an x86-64 CPU. Its times are rounded to four digits."""
CONTENT = json.loads(STORED.read_bytes())
BLOCK_MS = CONTENT["block_ms"]


def written(folder, **changes):
    (path := folder / "device.json").write_text(json.dumps(CONTENT | changes))
    return path


def test_it_is_read_in_todays_form_and_no_kind_of_work_is_missing():
    calibration = read_calibration(STORED)
    assert (calibration["format"], calibration["runtime"]) == (2, "onnxruntime-cpu")
    assert "block_ms" not in calibration
    todays = json.loads(calibration_files()["work.json"]).values()
    assert set(LinearLatencyModel(calibration["networks"]).unit_ms) == set().union(*todays)


@pytest.mark.parametrize(
    ("kind", "layer"),
    [("conv3", Conv(64, 64, 3)), ("conv1", Conv(64, 64)), ("depthwise5", depthwise(64, 5, 1))],
)
def test_a_layer_takes_about_as_long_as_it_added_to_its_block(kind, layer):
    predict, _ = latency_model(STORED, "onnxruntime-cpu")
    added_ms = BLOCK_MS[f"{kind}-64-32"] - BLOCK_MS["bare-64-32"]
    assert predict((layer,), ImageSize(32, 32)) == pytest.approx(added_ms, rel=0.4)


@pytest.mark.parametrize("layer", [HardSwish(64), SqueezeExcite(64, 16)])
def test_a_layer_that_was_never_timed_costs_at_least_an_addition_of_its_size(layer):
    predict, _ = latency_model(STORED, "onnxruntime-cpu")
    growth = predict((layer,), ImageSize(32, 32)) - predict((layer,), ImageSize(2, 2))
    assert growth > BLOCK_MS["add-64-32"] - BLOCK_MS["bare-64-32"] > 0


def test_a_calibration_keeps_its_runtime(tmp_path):
    assert read_calibration(written(tmp_path, runtime="litert"))["runtime"] == "litert"


@pytest.mark.parametrize(
    "changes",
    [
        {"block_ms": dict(list(BLOCK_MS.items())[1:])},
        {"block_ms": BLOCK_MS | {"conv3-64-32": 0}},
        {"block_ms": BLOCK_MS | {"add-64-32": "fast"}},
        {"block_ms": []},
        {"target": None},
        {"format": 3},
    ],
)
def test_a_damaged_or_newer_calibration_is_refused(tmp_path, changes):
    with pytest.raises(InputError, match=r"device\.json"):
        read_calibration(written(tmp_path, **changes))
