"""A whole run that locates objects, and everything that then uses it."""

import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageDraw

import pipeline
from exporters.writers.litert_reading import about_file
from pipeline.data.load import load_dataset
from pipeline.data.resizing import decoded_again
from pipeline.store.folder import Run
from pipeline.tasks import task_of
from pipeline.training.retrain import Retraining

pytestmark = pytest.mark.slow

COLOURS = {"<b>red": (230, 40, 40), "blue": (40, 60, 240), "green": (30, 220, 60)}
PLACES = [(x, y) for x in (22, 64, 106) for y in (24, 72)]


def write_discs(folder, classes, count=60):
    """Return each photo's discs. They are also written as the boxes of a table."""
    folder.mkdir()
    discs, lines = {}, ["path,xmin,ymin,xmax,ymax,label"]
    for number in range(count):
        generator, name = np.random.default_rng(number), f"{number}.png"
        blotches = Image.fromarray(generator.integers(60, 130, (9, 12, 3), np.uint8))
        picture, discs[name] = blotches.resize((128, 96)), []
        for x, y in generator.permutation(PLACES)[: number % 5] + generator.integers(-6, 7, 2):
            label, box = str(generator.choice(classes)), (x - 11, y - 11, x + 11, y + 11)
            ImageDraw.Draw(picture).ellipse(box, COLOURS[label])
            discs[name].append((label, x, y))
            lines.append(",".join(map(str, (name, *box, label))))
        lines += [f"{name},,,,,"] * (not discs[name])
        picture.save(folder / name)
    (folder / "boxes.csv").write_text("\n".join(lines))
    return discs


@pytest.fixture(scope="module")
def discs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("discs") / "photos"
    return folder, write_discs(folder, list(COLOURS)[:2])


@pytest.fixture(scope="module")
def locating(discs, timm_folder):
    return {
        "data": str(discs[0]),
        "pretrained": str(timm_folder("mobilenetv2_035")),
        "preset": "smoke",
        "device": "cpu",
        "max_macs": "3M",
        "baselines": "fomo,resnet-matched,shufflenet-matched",
        "search.outlines": 2,
        "search.finalists": 2,
        "train.steps": 100,
        "train.batch_size": 8,
        "train.tuning_rate": 0.02,
        "augment.zoom": True,
        "profile.seconds": 0.02,
        "profile.runtimes": "onnxruntime-cpu",
        "compute.checkpoint_seconds": 0,
    }


@pytest.fixture(scope="module")
def located(locating, tmp_path_factory):
    return pipeline.run(locating, tmp_path_factory.mktemp("runs") / "located")


def ours(results, precision="fp32"):
    return next(r for r in results.rows if (r["name"], r["precision"]) == ("searched", precision))


def test_every_model_fits_and_every_precision_finds_the_discs(located):
    names = {"searched", "fomo", "resnet-matched", "shufflenet-matched"}
    assert {row["name"] for row in located.rows} == names
    assert all(row["macs"] <= 3e6 and 0 <= row["f1"] <= 1 for row in located.rows)
    for precision in ("fp32", "fp16", "int8", "uint8"):
        assert ours(located, precision)["f1"] > 0.8
        assert ours(located, precision)["count_error"] < 0.6


def test_points_are_in_the_pixels_of_whatever_is_given(located, discs, tmp_path):
    classifier, wanted = pipeline.Classifier(located.folder), discs[1]["3.png"]
    large, exif = Image.open(discs[0] / "3.png").resize((384, 192)), Image.Exif()
    exif[0x0112] = 6
    large.transpose(Image.Transpose.ROTATE_90).save(path := tmp_path / "turned.png", exif=exif)
    program = [sys.executable, located.folder / "bundle/device.pyz", "predict", "--json", path]
    (printed,) = json.loads(subprocess.check_output(program))
    assert printed == {"path": str(path), **classifier.predict(path).to_json()}
    for given in (path, large, np.array(large)):
        found = classifier.predict(given)
        assert found.counts == {c: sum(x[0] == c for x in wanted) for c in classifier.classes}
        for label, x, y in wanted:
            near = (p for p in found.points if abs(p.x / 3 - x) < 8 and abs(p.y / 2 - y) < 8)
            assert [point.label for point in near] == [label]


def test_each_file_is_read_at_the_threshold_that_it_was_scored_at(located, discs, tmp_path):
    bundle, photo = shutil.copytree(located.folder / "bundle", tmp_path / "b"), discs[0] / "3.png"
    card, files = json.loads((bundle / "model.json").read_text()), Run.open(located.folder).files
    assert card["thresholds"]["model.int8.onnx"] == files("searched")["int8"]["threshold"]
    card["thresholds"]["model.int8.onnx"] = 1 - 1e-12
    (bundle / "model.json").write_text(json.dumps(card))
    for name, count in (("model.onnx", 3), ("model.int8.onnx", 0)):
        assert len(pipeline.Classifier(bundle, name).predict(photo).points) == count
        program = [sys.executable, bundle / "device.pyz", "predict", "--model", name, photo]
        assert subprocess.check_output(program, text=True).endswith(f"count\t{count}\n")


def test_the_report_repeats_a_warning_about_small_objects(locating, reported, tmp_path):
    brief = {"image_size": 16, "baselines": "none", "precision": "fp32", "train.steps": 2}
    assert "Many will be missed" in reported(pipeline.run(locating | brief, tmp_path).folder)


def test_the_bundles_example_runs(located, discs):
    bundle = located.folder / "bundle"
    (example,) = re.findall("```python\n(.*?)```", (bundle / "README.md").read_text(), re.DOTALL)
    program = [sys.executable, "-c", example, discs[0] / "3.png"]
    assert len(subprocess.check_output(program, cwd=bundle).splitlines()) == 1 + 3


def test_evaluate_gives_the_reports_figures_on_the_same_images(located, discs, command, tmp_path):
    rows = json.loads((located.folder / "manifest.json").read_text())["data"]["rows"]
    tested = {row[0] for row in rows if row[4] == "test"}
    header, *lines = (discs[0] / "boxes.csv").read_text().splitlines()
    own = (f"{discs[0]}/{line}" for line in lines if line.split(",")[0] in tested)
    (table := tmp_path / "test.csv").write_text("\n".join([header, *own]))
    status, out, err = command(
        "evaluate", located.folder, "--data", table, "--json", "--out", tmp_path
    )
    assert status == 0, err
    found, row = json.loads(out), ours(located)
    assert (found["f1"], found["count_error"]) == pytest.approx((row["f1"], row["count_error"]))
    assert (found["images"], found["warnings"]) == (len(tested), [])
    assert "<b>red" not in (tmp_path / "evaluation.html").read_text()
    _, out, _ = command("evaluate", located.folder, "--data", discs[0], "--out", tmp_path)
    assert "were training images" in out


def test_the_report_leads_with_f1_and_shows_each_class(located, reported):
    text, row = reported(located.folder), ours(located)
    assert f"F1 {row['f1']:.1%} on" in text
    assert f"the count is off by {row['count_error']:.2f}" in text
    assert "Precision %Recall %Count off by" in text


def test_a_killed_run_goes_on_to_the_same_bytes(located, locating, tmp_path, monkeypatch):
    step, given = Retraining.step, locating | {"baselines": "none", "precision": "fp32"}

    def dying(trainer, index):
        if index == 57:
            raise KeyboardInterrupt
        step(trainer, index)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(Retraining, "step", dying)
        pipeline.run(given, tmp_path)
    pipeline.run(given, tmp_path)
    for name in ("models/searched/weights.safetensors", "bundle/model.onnx"):
        assert (tmp_path / name).read_bytes() == (located.folder / name).read_bytes()


def test_from_adds_a_class_and_keeps_the_network(located, tmp_path, work, reported):
    write_discs(tmp_path / "more", list(COLOURS), 80)
    given = {"from": str(located.folder), "data": str(tmp_path / "more"), "precision": "fp32"}
    later = pipeline.run(given, tmp_path / "later")
    assert (work.steps["search"], len(work.steps["training"])) == ([], 50)
    assert pipeline.Classifier(later.folder).classes == tuple(sorted(COLOURS))
    assert ours(later)["f1"] > 0.7
    assert "that located knew" in reported(later.folder)


def test_the_file_for_a_board_runs_in_tflm_within_its_arena(locating, tmp_path, in_tflm):
    board = {"board": "esp32-s3", "max_ram": "48KiB", "baselines": "fomo", "precision": "fp32"}
    results = pipeline.run(locating | board | {"profile.runtimes": "litert"}, tmp_path)
    run, row = Run.open(tmp_path), ours(results, "int8")
    shape, measured = run.shape_of("searched"), run.files("searched")
    test = load_dataset(locating["data"], run.shape.size).test
    images = decoded_again(test, shape.size, "test").images[:]
    levels = in_tflm(path := tmp_path / row["file"], images, 48 * 1024)
    _, scale, zero = about_file(path.read_bytes())
    logits = (levels.transpose(0, 3, 1, 2).astype("f") - zero) * np.float32(scale)
    figures = task_of(shape).figures(logits, test.labels, measured["tflite"]["threshold"])
    assert figures["f1"] == pytest.approx(row["f1"])
    assert row["f1"] > max(0.7, measured["fp32"]["f1"] - 0.1)
    header = (tmp_path / "bundle/micro/classifier.h").read_text()
    assert ("classifier_locate(" in header, "classify(" in header) == (True, False)


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"pretrained": "none"}, "leave out --pretrained none: only a pretrained network"),
        ({"pretrained": None, "space": "edge"}, "leave out --space"),
        ({"preset": "paper"}, "leave out --preset paper"),
        ({"teacher": True}, "leave out --teacher: the teacher gives one class"),
        ({"unlabelled": "."}, "leave out --unlabelled"),
        ({"sure_accuracy": "90%"}, "leave out --sure-accuracy"),
        ({"baselines": "resnet18"}, "no baseline 'resnet18' that can locate"),
        ({"board": "grove-vision-ai-v2"}, "give --board ethos-u55-64"),
    ],
)
def test_what_cannot_locate_is_refused_before_a_run_is_made(locating, tmp_path, more, words):
    given = {key: value for key, value in (locating | more).items() if value is not None}
    with pytest.raises(pipeline.InputError, match=words):
        pipeline.run(given, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_run_keeps_its_task(located, images, discs, command, tmp_path):
    folder = shutil.copytree(located.folder, tmp_path / "copy")
    for words in (
        ("run", "--out", folder, "--task", "classify"),
        ("run", "--from", folder, "--data", images, "--out", tmp_path / "other"),
    ):
        status, _, messages = command(*words)
        assert (status, "is to locate, not to classify" in messages) == (2, True), messages
    assert "has no boxes or points" in command("evaluate", folder, "--data", images)[2]
    assert "add --task classify" in command("audit", discs[0], "--out", tmp_path / "audit")[2]
