import json
from pathlib import Path
from runpy import run_path

import onnx
import pytest

import pipeline
from pipeline.planning.catalogue import BASELINES, TARGETS

pytestmark = pytest.mark.slow

TOYS = Path(__file__).with_name("toys")


def test_a_new_family_and_a_new_target_are_each_one_module_and_one_line(monkeypatch, tmp_path):
    monkeypatch.setitem(BASELINES, "wide", run_path(TOYS / "toy_family.py")["WideFamily"]())
    monkeypatch.setitem(TARGETS, "annotated", run_path(TOYS / "toy_target.py")["Annotated"])

    given = {"preset": "smoke", "data": "demo", "space": "edge", "max_size": "80KB"}
    given |= {"train.steps": 100, "train.batch_size": 32}
    results = pipeline.run(given | {"baselines": "wide", "runtime": "annotated"}, tmp_path)

    rows = {row["name"]: row for row in results.rows if row["runtime"] == "onnxruntime-cpu"}
    assert rows.keys() == {"searched", "wide"}
    for name, row in rows.items():
        assert row["file"] == f"models/{name}/model.noted.onnx"
        assert 72_000 <= row["file_bytes"] == (tmp_path / row["file"]).stat().st_size <= 80_000
        assert (row["within_budget"], row["accuracy"] > 0.4) == (True, True)
    assert json.loads((tmp_path / "models/wide/network.json").read_bytes())["width"] > 500
    assert [path.name for path in tmp_path.glob("bundle/*.onnx")] == ["model.noted.onnx"]
    assert len(onnx.load(tmp_path / "bundle/model.noted.onnx").doc_string) == 8000
    assert "wide (" in (tmp_path / "report/report.md").read_text()
