"""Whole runs for firmware in plain C and for an Ethos-U, and what their bundles give a user."""

import csv
import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import yaml
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

import pipeline
from benchmarks.firmware.compiled import SANITISERS, STRICT, on_a_cortex
from exporters.bundle import about_litert
from exporters.firmware import template
from exporters.writers.litert_reading import about_file, unpacked
from pipeline.data.load import load_dataset
from pipeline.search import halving
from profiling.card import ModelCard
from profiling.images import ImageSize

pytestmark = pytest.mark.slow

BRIEF = {"max_params": None, "baselines": "none", "precision": "fp32", "search.steps": 3}
IN_C = {"runtime": "c", "board": "cortex-m7", "max_ram": "12KiB", "max_size": "48KiB"}
GROVE = {"board": "grove-vision-ai-v2", "max_latency": "0.5ms", "train.steps": 2}
CAMERA_H = """\
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
typedef enum {
    PIXFORMAT_RGB565, PIXFORMAT_YUV422, PIXFORMAT_GRAYSCALE, PIXFORMAT_JPEG, PIXFORMAT_RGB888
} pixformat_t;
typedef struct { uint8_t *buf; size_t len, width, height; pixformat_t format; } camera_fb_t;
bool fmt2rgb888(const uint8_t *source, size_t bytes, pixformat_t format, uint8_t *rgb);
"""
CAMERA_C = """
#include <string.h>
/* Here a "JPEG" holds the pixels that esp32-camera would decode from it, which have red first. */
bool fmt2rgb888(const uint8_t *source, size_t bytes, pixformat_t format, uint8_t *rgb) {
    return memcpy(rgb, source, bytes) && format == PIXFORMAT_JPEG;
}
static uint32_t now(void) { static uint32_t at; return at += 40200; }
int main(int count, char **words) {
    static uint8_t bytes[32 * 24 * 3];
    camera_fb_t fb = {bytes, fread(bytes, 1, sizeof bytes, stdin), 32, 24, PIXFORMAT_JPEG};
    fb.format = (pixformat_t)atoi(words[count - 1]);
    look_at_camera(&fb);
    start();
    look_at_camera(&fb);
    look_at(bytes, 0, 24, MODEL_GREY);
    return puts(classifier_timing(now)) < 0;
}
"""


@pytest.fixture(scope="module")
def in_c(tiny, tmp_path_factory):
    given = tiny | BRIEF | IN_C | {"image_size": "32x24"}
    return pipeline.run(given, tmp_path_factory.mktemp("c"))


def shipped_row(results):
    return next(row for row in results.rows if row["file"] == "models/searched/model.int8.tflite")


def test_the_linked_firmware_fits_both_budgets(in_c, program, tmp_path):
    program("arm-none-eabi-gcc")
    program("qemu-system-arm")
    real, row = on_a_cortex(in_c.folder / "bundle/micro", "cortex-m7", tmp_path), shipped_row(in_c)
    assert real.passes_self_test
    assert real.ram_bytes <= row["ram_bytes"] <= 12 * 1024
    assert real.flash_bytes <= row["file_bytes"] <= 48 * 1024
    assert max(row["ram_bytes"] / 12, row["file_bytes"] / 48) > 0.85 * 1024
    assert "bundle/micro/: " in (in_c.folder / "report/report.md").read_text()


@pytest.fixture(scope="module")
def example(in_c, program, tmp_path_factory):
    """The README's own C, with a stand-in for the camera's driver. It returns the printed lines."""
    folder = tmp_path_factory.mktemp("example")
    micro = shutil.copytree(in_c.folder / "bundle/micro", folder / "micro")
    # With no threshold, the example prints a probability for every frame.
    header = re.sub(r"(#define MODEL_UNSURE_BELOW) .*", r"\1 0", (micro / "model.h").read_text())
    (micro / "model.h").write_text(header)
    blocks = re.findall(r"```c\n(.*?)```", (in_c.folder / "bundle/README.md").read_text(), re.S)
    texts = {"main.c": "".join(blocks) + CAMERA_C, "esp_camera.h": CAMERA_H, "img_converters.h": ""}
    for name, text in texts.items():
        (folder / name).write_text(text)
    words = program("gcc"), *STRICT, *SANITISERS, "-I.", "-I", micro, "main.c", *micro.glob("*.c")
    subprocess.run(words, cwd=folder, check=True)

    def printed(frame, form):
        output = subprocess.check_output([folder / "a.out", str(form)], input=frame.tobytes())
        return output.decode().splitlines()

    return printed


def test_the_example_reads_each_of_the_cameras_formats_as_python_reads_the_picture(in_c, example):
    classifier, colour = pipeline.Classifier(in_c.folder), np.uint8([[[255, 0, 0]]])
    red = np.tile(colour, (24, 32, 1))
    frames = [
        np.tile(np.uint8([0xF8, 0]), (24, 32)),
        np.tile(np.uint8([81, 90, 81, 240]), (24, 16)),
        np.full((24, 32), 76, np.uint8),
        red,
        red[..., ::-1],
    ]

    def line_for(picture):
        answer = classifier.predict(picture)
        return f"{answer.label} {int(100 * answer.probability + 0.5)}%"

    assert line_for(red) != line_for(red[..., ::-1].copy())
    for form, frame in enumerate(frames):
        unstarted, answer, impossible, _ = example(frame, form)
        picture = [red, red - np.uint8([1, 0, 0]), np.full_like(red, 76), red, red][form]
        assert answer == line_for(picture)
        assert unstarted == impossible == "The model could not run."


def test_the_bundles_readme_gives_the_steps_for_its_board_first(in_c):
    headings = re.findall(r"^## (.*)", (in_c.folder / "bundle/README.md").read_text(), re.M)
    assert headings[:2] == ["On a microcontroller", "Running it with Python"]


def test_the_report_takes_the_time_that_the_firmware_prints(in_c, example, reported, tmp_path):
    (log := tmp_path / "serial.log").write_text(example(np.zeros(2304, np.uint8), 3)[-1])
    timed = "40 ms an image on the cortex-m7, without resizing the frame"
    assert timed in reported(in_c.folder, "--measurements", log)
    log.write_text(log.read_text().replace("cortex-m7", "cortex-m4"))
    assert "an image on the cortex-m4" not in reported(in_c.folder, "--measurements", log)


def test_the_file_of_probabilities_takes_pixels_and_agrees(in_c, tiny):
    interpreter = Interpreter(str(in_c.folder / "bundle/model.probabilities.tflite"))
    interpreter.allocate_tensors()
    (source,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
    names = (in_c.folder / "bundle/labels.txt").read_text().splitlines()
    classifier = pipeline.Classifier(in_c.folder)
    assert (tuple(names), result["dtype"]) == (classifier.classes, np.uint8)
    for pixels in load_dataset(tiny["data"], ImageSize(24, 32)).test.images[::3]:
        interpreter.set_tensor(source["index"], pixels[None])
        interpreter.invoke()
        shares, answer = (
            interpreter.get_tensor(result["index"])[0] / 256,
            classifier.predict(pixels),
        )
        assert shares[names.index(answer.label)] == pytest.approx(answer.probability, abs=0.04)


def test_the_readme_opens_with_the_model_card_and_names_stay_text(in_c):
    opening = (in_c.folder / "bundle/README.md").read_text().partition("\n## ")[0]
    checks = json.loads((in_c.folder / "checks.json").read_bytes())
    low, high = map(float, re.search(r"interval is ([\d.]+)% to ([\d.]+)%", opening).groups())
    assert low < 100 * shipped_row(in_c)["accuracy"] <= high
    for words in ("32 pixels wide and 24 high", f"{checks['unsure_below']:.3f}", "No pretrained"):
        assert words in opening
    assert ("Recall %" in opening, "<script>" in opening) == (True, False)


@pytest.mark.parametrize("runtime", ["c", "tflm"])
def test_the_component_pins_esp_nn_and_names_its_least_esp_idf(runtime):
    needed = yaml.safe_load(template(runtime, "idf_component.yml"))["dependencies"]
    assert (needed["idf"], needed["espressif/esp-nn"]) == (">=5.1", "==1.2.3")


def test_the_groves_file_follows_its_firmwares_rules_and_fills_the_budget(tiny, tmp_path):
    results = pipeline.run(tiny | BRIEF | GROVE, tmp_path)
    graph = unpacked(content := (tmp_path / "bundle/model.vela.tflite").read_bytes()).subgraphs[0]
    (source,), (result,) = (
        [graph.tensors[i] for i in ends] for ends in (graph.inputs, graph.outputs)
    )
    assert (len(graph.operators), about_file(content)) == (1, (["CUSTOM"], 1 / 256, -128))
    assert (source.shape.tolist(), result.shape.tolist()) == ([1, 32, 32, 3], [1, 3])
    assert shipped_row(results)["file_bytes"] == len(content)
    files = json.loads((tmp_path / "models/searched/metrics.json").read_bytes())["files"]
    assert 0.4 <= (ms := files["tflite"]["estimated_ms"]) <= 0.5
    report = (tmp_path / "report/report.md").read_text()
    assert (f"Vela estimates {ms:.3g} ms" in report, "It fits the budget" in report) == (True, True)
    assert not (tmp_path / "bundle/micro/model.c").exists()


def test_an_ethos_us_budgets_hold_on_velas_own_figures(tiny, tmp_path):
    limits = {"board": "ethos-u55-128", "max_ram": "14KiB", "max_size": "40KiB", "train.steps": 2}
    results = pipeline.run(tiny | BRIEF | limits | {"image_size": "32x24"}, run := tmp_path / "run")
    words = [
        *(sys.executable, "-m", "ethosu.vela", run / "bundle/model.int8.tflite", "--output-dir=."),
        *("--accelerator-config=ethos-u55-128", "--config=Arm/vela.ini", "--optimise=Size"),
        *("--system-config=Ethos_U55_High_End_Embedded", "--memory-mode=Shared_Sram"),
    ]
    subprocess.run(words, cwd=tmp_path, check=True, capture_output=True)
    (own,) = csv.DictReader(next(tmp_path.glob("*.csv")).read_text().splitlines())
    row = shipped_row(results)
    assert 1024 * float(own["sram_memory_used"]) < row["ram_bytes"] <= 14 * 1024
    assert row["file_bytes"] == (run / "bundle/model.vela.tflite").stat().st_size <= 40 * 1024
    assert "resolver.AddEthosU();" in (run / "bundle/micro/example.cc").read_text()
    assert f"MODEL_BYTES {row['file_bytes']}\n" in (run / "bundle/micro/model.h").read_text()


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"image_size": "64x48"}, "--image-size 64"),
        ({"crop": "0,0,50%,50%"}, "leave out --crop"),
        ({"max_ram": "2MB"}, "1,126,400 bytes"),
        ({"runtime": "c"}, "leave the NPU"),
    ],
)
def test_what_the_groves_firmware_cannot_run_is_refused_at_once(tiny, tmp_path, more, words):
    with pytest.raises(pipeline.InputError, match=words):
        pipeline.run(tiny | BRIEF | GROVE | more, tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_run_that_moves_to_the_grove_searches_again_for_a_square_input(
    tiny, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        halving, "winner", lambda work, *_: len(work) - 1
    )  # The smallest input wins.
    given = tiny | BRIEF | {"board": "cortex-m7", "max_macs": "300k", "train.steps": 4}
    given |= {"image_size": 32, "search.input_sizes": True, "search.outlines": 4}
    for number, pixels in enumerate(
        np.random.default_rng(0).integers(0, 256, (40, 40, 40, 3), "u1")
    ):
        (folder := tmp_path / "photos" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{number}.png")
    first, given = tmp_path / "first", given | {"data": tmp_path / "photos"}
    assert shipped_row(pipeline.run(given, first))["input_size"] != "32x32"
    grove = {"board": "grove-vision-ai-v2"}
    for changes, folder in ((grove | {"from": first}, tmp_path / "second"), (grove, first)):
        assert shipped_row(pipeline.run(changes, folder))["input_size"] == "32x32"
    assert not (first / "bundle/micro").exists()


@pytest.mark.parametrize("threshold", [0.999, 0.736, 0.5])
def test_a_recipes_threshold_is_one_that_the_file_can_reach(threshold):
    card = ModelCard(("a", "b"), ImageSize(8, 8), 3, unsure_below=threshold)
    printed = float(re.search(r"probability >= ([\d.]+)", about_litert(card))[1])
    assert threshold - 2 / 256 < printed <= min(threshold, 255 / 256)
