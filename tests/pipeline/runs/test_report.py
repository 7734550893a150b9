import csv
import json
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import torch
from markdown_it import MarkdownIt

import pipeline
from pipeline.console import printable
from pipeline.data.load import load_dataset
from profiling.files import sha256
from profiling.runtimes.registry import predict

pytestmark = pytest.mark.slow


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts, self.sources = set(), [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)


def edit(path, change):
    """As if the run had written it so."""
    before, content = sha256(path), json.loads(path.read_bytes())
    change(content)
    path.write_text(json.dumps(content))
    for record in filter(Path.exists, (folder / "run.json" for folder in path.parents[:3])):
        record.write_text(record.read_text().replace(before, sha256(path)))


def test_names_stay_text_everywhere_and_the_page_stands_alone(copy, command, tmp_path):
    run = copy.rename(tmp_path / "=cmd|<b>[red]$x^$\x1b[2J")
    status, out, messages = command(
        "report", run, run.parent / run.name / ".." / run.name, "--out", tmp_path / "r"
    )
    assert status == 0
    assert "\x1b" not in out + messages
    assert "[bold]*x*" in out  # The console names a class in its next steps, but names no run.
    html = Page((tmp_path / "r/report.html").read_text())
    markdown = Page(
        MarkdownIt("js-default", {"html": True}).render((tmp_path / "r/report.md").read_text())
    )
    for page in (html, markdown):
        assert not page.tags & {"script", "b", "em", "a"}
        assert "<script>alert(1)<" in page.texts
        assert any(text.startswith("$a_b$ | [bold]*x*") for text in page.texts)
    assert len(html.sources) >= 7
    assert all(
        source.startswith(("data:image/svg+xml", "data:image/jpeg")) for source in html.sources
    )
    with (tmp_path / "r/results.csv").open(newline="") as file:
        assert {row["run"][:5] for row in csv.DictReader(file)} == {"'=cmd"}


@pytest.mark.parametrize(
    ("ours", "theirs", "slowdown", "first", "later"),
    [
        (0.3, 1.0, 1, "A baseline wins: resnet-matched", "models/resnet-matched/model.onnx"),
        (
            0.3,
            1.0,
            1,
            "A baseline wins",
            "not clearly better than always answering with the most common class",
        ),
        (0.99, 1.0, 1, "The mc-darts search", "ties on accuracy"),
        (1.0, 0.98, 2, "A baseline wins", "ties on accuracy and is faster"),
        (1.0, 0.95, 2, "The mc-darts search", "cannot be told apart from it on only"),
        (1.0, 0.3, 2, "The mc-darts search", "is less accurate but faster"),
    ],
)
def test_the_first_lines_say_who_wins(copy, reported, ours, theirs, slowdown, first, later):
    for name, accuracy in (("searched", ours), ("resnet-matched", theirs)):
        edit(
            copy / "models" / name / "metrics.json",
            lambda m, a=accuracy: m["files"]["fp32"].update(accuracy=a),
        )

    def set_latencies(timings):
        for row in timings["rows"]:
            row["latency_p50_ms"] = slowdown if "searched" in row["file"] else 1

    edit(copy / "profile/measurements.json", set_latencies)
    out = reported(copy)
    assert out.partition("9x9, RGB.\n")[2].startswith(first)
    assert later in out
    assert "It fits the budget" in out


def test_a_devices_measurements_are_ranked_beside_the_hosts_unless_of_another_model(
    copy, command, tmp_path
):
    file = tmp_path / "pi.json"
    words = [
        "benchmark",
        "--out",
        file,
        "--seconds",
        "0.02",
        "--target",
        "Pi",
        "--runtime",
        "onnxruntime-cpu",
    ]
    subprocess.run([sys.executable, copy / "bundle/device.pyz", *words], check=True)
    for more in (("--measurements", file), ()):
        assert command("report", copy, *more)[0] == 0
        rows = json.loads((copy / "report/results.json").read_bytes())["rows"]
        assert [(row["name"], row["rank"]) for row in rows[4:] if row["target"] == "Pi"] == [
            ("searched", 1),
            ("searched", 2),
        ]
    assert " on Pi (onnxruntime-cpu)." in command("report", copy)[1].splitlines()[0]
    edit(file, lambda timings: timings["rows"][0].update(sha256="0" * 64))
    status, _, message = command("report", copy, "--measurements", file)
    assert (status, "another model" in message) == (2, True)


def test_a_network_of_reductions_alone_has_no_drawing_of_a_normal_cell(tiny, finished, tmp_path):
    run = pipeline.run(tiny | {"max_macs": "150k", "baselines": "none"}, tmp_path / "short")
    assert json.loads((run.folder / "search/plan.json").read_bytes())["plan"]["cells"] == 2
    for folder, drawn in ((run.folder, False), (finished.folder, True)):
        texts = Page((folder / "report/report.html").read_text()).texts
        assert "Reduction cell" in texts
        assert ("Normal cell" in texts) == drawn


def with_limits(run, accuracies, latencies, **limits):
    edit(run / "run.json", lambda record: record["settings"].update(limits))
    for name, accuracy in accuracies.items():
        path = run / "models" / name / "metrics.json"
        edit(path, lambda m, a=accuracy: [file.update(accuracy=a) for file in m["files"].values()])

    def set_latencies(timings):
        for row in timings["rows"]:
            row["latency_p50_ms"] = latencies["int8" if "int8" in row["file"] else "fp32"]

    edit(run / "profile/measurements.json", set_latencies)


@pytest.mark.parametrize(("fp32", "int8", "fit"), [(0.5, 3, True), (3, 0.5, False)])
def test_ours_and_the_rivals_are_held_to_the_same_files(copy, reported, fp32, int8, fit):
    accuracies, latencies = {"searched": 0.3, "resnet-matched": 1.0}, {"fp32": fp32, "int8": int8}
    with_limits(copy, accuracies, latencies, max_size=60_000, max_latency=1)
    out = reported(copy)
    assert ("It fits the budget" in out, "A baseline wins" in out) == (fit, fit)
    assert ("in int8 it is over the limit" in out) == fit


@pytest.mark.parametrize(
    ("predicted_ms", "expected"),
    [
        (0.5, "within the budget by its predicted latency"),
        (1.5, "is not within the budget"),
        (None, "was not timed on the budget's device"),
    ],
)
def test_a_rival_that_was_not_timed_is_not_given_the_limit(copy, reported, predicted_ms, expected):
    accuracies = {"searched": 0.3, "resnet-matched": 1.0}
    with_limits(copy, accuracies, {"fp32": 0.1, "int8": 0.1}, max_latency=1, target="pi.json")
    edit(copy / "search/plan.json", lambda plan: plan["expected"].update(latency_ms=0.9))
    edit(copy / "models/resnet-matched/metrics.json", lambda m: m.update(predicted_ms=predicted_ms))
    assert expected in reported(copy)


def test_the_console_ends_with_the_file_to_ship_the_table_and_the_next_steps(copy, command):
    status, out, _ = command("run", "--out", copy)
    results = json.loads((copy / "report/results.json").read_bytes())
    rows, report = results["rows"], (copy / "report/report.md").read_text()
    shipped, title, header, rule, *rest = filter(str.strip, out.splitlines())
    assert (status, ": bundle/model.onnx: " in shipped, shipped in report) == (0, True, True)
    assert title == "{target}: {runtime}".format_map(rows[0])
    assert (header.split()[:2], len(set(rule))) == (["Rank", "Model"], 1)
    table, (*steps, last) = rest[: len(rows)], rest[len(rows) :]
    assert [line.split()[:3] for line in table] == [
        [str(row["rank"]), row["name"], row["precision"]] for row in rows
    ]
    assert steps == [f"Next: {printable(step)}" for step in results["next_steps"]]
    assert last == f"Warnings in the report: {report.count('**Warning:**')}."


def test_the_page_opens_with_the_file_to_ship_and_ends_with_the_network(finished):
    text = " ".join(Page((finished.folder / "report/report.html").read_text()).texts)
    marks = ": bundle/model.onnx: ", "What to do next", "Ranking", "input is 9x9, RGB"
    marks += "Training images, as", "Dimmer"
    places = [text.index(mark) for mark in (*marks, "Reduction cell")]
    assert places == sorted(places)


def test_a_test_split_copied_from_training_is_called_out(tiny, images, command, tmp_path):
    for split in ("train", "test"):
        shutil.copytree(images, tmp_path / "data" / split)
    changes = {"data": tmp_path / "data", "method": "random", "baselines": "none"}
    run = pipeline.run(
        tiny | changes | {"profile.runtimes": None, "precision": "fp32"}, tmp_path / "run"
    )
    for page in ("report.html", "report.md"):
        text = (run.folder / "report" / page).read_text()
        assert "in both the training and the test split" in text
        assert torch.cuda.is_available() or "NVIDIA" not in text


def test_a_fall_in_dim_light_is_measured_and_warned_of(finished, tiny):
    test, checks = (
        load_dataset(tiny["data"]).test,
        json.loads((finished.folder / "checks.json").read_bytes()),
    )
    dim = predict(
        finished.folder / "bundle/model.onnx", np.rint(test.images[:] * 0.6).astype(np.uint8)
    )
    assert checks["trials"]["Dimmer (x0.6)"] == (dim.argmax(1) == test.labels).mean() < 0.8
    assert "when they change: dimmer" in (finished.folder / "report/report.md").read_text()


def test_a_rare_class_with_low_recall_names_the_setting(copy, reported):
    def confuse(metrics):
        for file in metrics["files"].values():
            file.update(accuracy=0.95, confusion=[[0, 1, 1], [1, 1, 8], [2, 2, 12]])

    edit(copy / "models/searched/metrics.json", confuse)
    assert "(0%). Add photos of them, or try --set train.class_weights" in reported(copy)
