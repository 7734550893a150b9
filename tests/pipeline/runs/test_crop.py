"""A gate that is a small part of a fixed camera's frame, from training to the firmware."""

import ctypes
import json
import re
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from PIL import Image

import pipeline
from pipeline.config.options import checked
from pipeline.runs.opening import folder_for
from pipeline.store.folder import Run
from profiling.runtimes.litert_runner import LiteRtRunner
from profiling.runtimes.runner import model_input

pytestmark = pytest.mark.slow

STATES = "open", "shut"
PIXELS, PERCENTAGES, FRACTIONS = "112,18,24,18", "70%,20%,15%,20%", [0.7, 0.2, 0.15, 0.2]
NEW = range(100, 112)


def scene(number, size=(160, 90)):
    """Odd frames have the gate shut. Three other gates, outside the crop, are shut at random."""
    generator = np.random.default_rng(number)
    pixels = generator.normal(generator.uniform(130, 190), 3, (90, 160, 3))
    gates = {(116, 22): number % 2} | {(x, 55): generator.integers(2) for x in (10, 60, 116)}
    for (x, y), is_shut in gates.items():
        pixels[y : y + 10, x : x + (16 if is_shut else 2)] *= 0.2
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).resize(size)


def write(folder, numbers, size=(160, 90)):
    for number in numbers:
        (folder / STATES[number % 2]).mkdir(parents=True, exist_ok=True)
        scene(number, size).save(folder / STATES[number % 2] / f"{number}.png")
    return folder


@pytest.fixture(scope="module")
def options(tiny, tmp_path_factory):
    data = write(tmp_path_factory.mktemp("yard"), range(60))
    quick = {"method": "random", "baselines": "none", "precision": "fp32", "train.steps": 120}
    plain = {
        "augment.crop": 0,
        "augment.cutout": 0,
        "augment.exposure": True,
        "compute.checkpoint_seconds": 60,
    }
    return tiny | quick | plain | {"data": str(data), "runtime": "litert-micro"}


@pytest.fixture(scope="module")
def gate(options, tmp_path_factory):
    return pipeline.run(options | {"crop": PIXELS}, tmp_path_factory.mktemp("gate")).folder


@pytest.mark.parametrize("size", [(160, 90), (427, 240), (80, 45)])
def test_python_classifies_whole_frames(gate, size):
    classifier = pipeline.Classifier(gate)
    answers = [classifier.predict(np.array(scene(number, size))).label for number in NEW]
    assert answers == [STATES[number % 2] for number in NEW]


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
@pytest.mark.parametrize("size", [(160, 90), (427, 240), (80, 45)])
def test_c_classifies_whole_frames(gate, size, tmp_path):
    built = tmp_path / "model.so"
    subprocess.run(
        ["gcc", "-shared", "-fPIC", gate / "bundle/micro/model.c", "-o", built], check=True
    )
    library, prepared = ctypes.CDLL(str(built)), np.zeros((18, 18, 3), np.int8)
    runner = LiteRtRunner((gate / "bundle/model.int8.tflite").read_bytes(), reference=True)
    for number in NEW:
        assert library.model_prepare(scene(number, size).tobytes(), *size, 0, prepared.ctypes) == 0
        pixels = (prepared.astype(int) + 128).astype(np.uint8)
        assert runner.run(model_input(pixels[None])).argmax() == number % 2


def test_the_device_program_and_the_readmes_example_take_whole_frames(gate, tmp_path):
    def python(*words):
        return subprocess.check_output([sys.executable, *words], cwd=gate / "bundle", text=True)

    files = sorted(write(tmp_path, NEW, (320, 180)).glob("*/*.png"))
    answers = json.loads(python("device.pyz", "predict", "--json", *files))
    assert [answer["class"] for answer in answers] == [file.parent.name for file in files]
    example = re.search(r"```python\n(.*?)```", (gate / "bundle/README.md").read_text(), re.S)[1]
    assert [python("-c", example, files[i]) for i in (0, -1)] == ["open\n", "shut\n"]


def test_a_frame_of_another_shape_is_answered_with_a_warning(gate, tmp_path):
    scene(0, (120, 90)).save(path := tmp_path / "narrow.png")
    with pytest.warns(UserWarning, match="120x90 has another shape"):
        pipeline.Classifier(gate).predict(path)
    scene(0, (427, 240)).save(other := tmp_path / "wide.png")
    program = [sys.executable, gate / "bundle/device.pyz", "predict", path, path, other]
    said = subprocess.run(program, capture_output=True, text=True, check=True).stderr
    assert said.count("another shape") == 1


def test_the_crop_is_stored_as_fractions_and_reported(gate):
    def stored(name):
        return json.loads((gate / name).read_bytes())

    metadata = {x.key: x.value for x in onnx.load(gate / "bundle/model.onnx").metadata_props}
    assert stored("bundle/model.json")["crop"] == json.loads(metadata["crop"]) == FRACTIONS
    assert stored("run.json")["settings"]["crop"] == FRACTIONS
    assert stored("manifest.json")["data"]["crop"] == FRACTIONS
    assert PERCENTAGES in (gate / "report/report.html").read_text()
    assert set(stored("checks.json")["trials"].values()) == {1.0}


def test_evaluate_inherits_the_crop_or_takes_another(gate, command, tmp_path):
    def evaluated(source, *words):
        words = "--data", source, "--out", tmp_path / "out", "--json", *words
        found = json.loads(command("evaluate", gate, *words)[1])
        return found["accuracy"], any("--crop" in warning for warning in found["warnings"])

    larger = write(tmp_path / "larger", NEW, (320, 180))
    assert evaluated(larger) == evaluated(larger, "--crop", "224,36,48,36") == (1, False)
    for file in larger.glob("*/*.png"):
        Image.open(file).crop((224, 36, 272, 72)).save(file)
    assert evaluated(larger, "--crop", "none") == (1, True)


def test_data_and_audit_read_the_region_that_the_run_does(
    gate, options, pretrained, command, tmp_path
):
    summary = json.loads(command("data", options["data"], "--crop", PIXELS, "--json")[1])
    assert summary["crop"] == FRACTIONS
    assert summary["fingerprint"] == Run.open(gate).record.data.fingerprint
    words = "--crop", PIXELS, "--teacher", pretrained["teacher"], "--out", tmp_path, "--json"
    _, out, next_step = command("audit", options["data"], *words)
    assert json.loads(out)["teacher_accuracy"] > 0.95
    assert f"--crop {PERCENTAGES}" in next_step


def test_a_stored_run_keeps_its_crop_and_refuses_another(gate, work, tmp_path):
    copy = shutil.copytree(gate, tmp_path / "copy")
    for same in ({}, {"crop": PERCENTAGES}, {"crop": PIXELS}):
        pipeline.run(same, copy)
    for other in ("110,18,24,18", "none"):
        with pytest.raises(pipeline.InputError, match=r"was made with --crop .* another --out"):
            pipeline.run({"crop": other}, copy)
    assert set(work.jobs) == {"report"}


def test_each_crop_has_its_own_default_folder(options):
    crops = "none", PIXELS, PERCENTAGES, "0,0,50%,50%"
    whole, *same, other = (folder_for(checked(options | {"crop": crop})) for crop in crops)
    assert whole != same[0] == same[1] != other


def test_from_keeps_the_region_for_photos_of_another_size(gate, options, tmp_path):
    data = write(shutil.copytree(options["data"], tmp_path / "more"), NEW, (320, 180))
    given = {"from": str(gate), "data": str(data), "train.steps": 2}
    with pytest.raises(pipeline.InputError, match="Leave out --crop"):
        pipeline.run(given | {"crop": "0,0,50%,50%"}, tmp_path / "later")
    later = pipeline.run(given, tmp_path / "later").folder
    before, after = (json.loads((x / "manifest.json").read_bytes())["data"] for x in (gate, later))
    assert after["crop"] == FRACTIONS
    assert {(row[1], row[4]) for row in before["rows"]} < {
        (row[1], row[4]) for row in after["rows"]
    }


def test_a_run_that_joins_a_sweep_has_its_crop(gate, options, command, tmp_path):
    shutil.copytree(gate, tmp_path / "random-30k-seed0")
    flags = [f"--set={key}={value}" for key, value in (options | {"train.steps": 2}).items()]
    words = "sweep", *flags, "--seed=1", "--out", tmp_path
    assert command(*words, "--crop", "0,0,50%,50%")[0] == 2
    assert command(*words)[0] == 0
    joined = Run.open(tmp_path / "random-30k-seed1").record
    assert list(joined.settings.crop) == FRACTIONS
    assert joined.data.fingerprint == Run.open(gate).record.data.fingerprint


def test_a_backbone_gets_the_regions_shape_and_the_other_photos_are_cropped(
    pretrained, options, tmp_path
):
    more = {
        "unlabelled": str(write(tmp_path / "dump", range(200, 230), (320, 180))),
        "unknown": str(write(tmp_path / "others", range(300, 306))),
    }
    quick = {"method": "random", "baselines": "none", "train.steps": 2}
    given = pretrained | quick | more | {"data": options["data"], "crop": "112,10,24,48"}
    folder = pipeline.run(given, tmp_path / "run").folder
    record, manifests = Run.open(folder).record, json.loads((folder / "manifest.json").read_bytes())
    assert record.data.size == (48, 24)
    assert [tuple(each["crop"]) for each in manifests.values()] == [record.settings.crop] * 3
