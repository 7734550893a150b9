"""model.c, built by a real compiler and set beside Python."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from exporters.firmware import firmware_files, template
from exporters.firmware.tflm import BoardArena
from exporters.firmware.tflm import in_tflm as for_tflm
from exporters.operations import Network, Operation
from exporters.quantisation.quantised import Quantised, QuantParams
from exporters.writers.litert import encode_litert
from exporters.writers.litert_reading import about_file
from profiling.card import ModelCard
from profiling.classifier import pixels_for
from profiling.crop import Crop
from profiling.decoding import answers, probabilities_of
from profiling.images import ImageSize

pytestmark = pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")

CLASSES = '"; /* ??/', "café1 \\n\n猫", "$model_data"
RGB888, RGB565, RGB565_HIGH_FIRST, GREY, BGR888, YUV422 = range(6)
ARENAS = BoardArena("SOME_CHIP", "chip", 5000), BoardArena("", "microcontroller", 4096)


def model_for(card):
    weight, bias = (
        np.float32([[1, 0, 0], [-1, 1, 0], [0.5, 0, 1]])[:, : card.channels],
        np.zeros(3, "f"),
    )
    operations = (
        Operation("mean", ("image",), "mean"),
        Operation("linear", ("mean",), "out", weight, bias),
    )
    sizes = {"image": (card.channels, 18, 24), "mean": (card.channels, 1, 1), "out": (3, 1, 1)}
    network = Network(operations, sizes, 0)
    levels = dict.fromkeys(("image", "mean"), QuantParams(1 / 255, 0))
    levels["out"], scales = QuantParams(0.01, 128), {"out": np.float32([1 / 127])}
    return encode_litert(Quantised(network, levels, scales))


@pytest.fixture(scope="module", params=[1, 3])
def built(request, tmp_path_factory):
    card = ModelCard(CLASSES, ImageSize(18, 24), request.param, unsure_below=0.5)
    return card, compiled(card, tmp_path_factory.mktemp("micro"))


def files_of(card, content):
    return firmware_files(content, card, for_tflm(content, ARENAS, 1024))


def compiled(card, folder, content=None):
    for name, text in files_of(card, content or model_for(card)).items():
        (folder / name).write_text(text)
    flags = "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-shared", "-fPIC"
    subprocess.run(["gcc", *flags, "model.c", "-o", "model.so"], cwd=folder, check=True)
    return ctypes.CDLL(str(folder / "model.so"))


def test_it_holds_the_aligned_model_and_the_names_as_text(built):
    data = (ctypes.c_char * len(content := model_for(built[0]))).in_dll(built[1], "model_data")
    assert (data.raw, ctypes.addressof(data) % 16) == (content, 0)
    names = (ctypes.c_char_p * 3).in_dll(built[1], "model_class_names")
    assert tuple(name.decode() for name in names) == CLASSES


def as_a_camera_sends(pixels, form):
    """The frame's bytes, and the picture that they stand for."""
    if form == GREY:
        return pixels[..., 0].tobytes(), pixels[..., 0]
    if form == RGB888:
        return pixels.tobytes(), pixels
    if form == BGR888:
        return pixels[..., ::-1].tobytes(), pixels
    packed = ((pixels >> np.array([3, 2, 3])) << np.array([11, 5, 0])).sum(axis=2)
    seen = Image.frombytes(
        "RGB", packed.shape[::-1], packed.astype("<u2").tobytes(), "raw", "BGR;16"
    )
    return packed.astype("<u2" if form == RGB565 else ">u2").tobytes(), seen


@pytest.mark.parametrize("form", [RGB888, RGB565, RGB565_HIGH_FIRST, GREY, BGR888])
@pytest.mark.parametrize("size", [(240, 320), (37, 23), (18, 24), (5, 7), (1, 1)])
def test_a_frame_becomes_the_input_that_training_saw(built, form, size):
    (card, library), generator = built, np.random.default_rng(0)
    blotches = Image.fromarray(generator.integers(0, 200, (9, 12, 3), np.uint8)).resize(size[::-1])
    frame, picture = as_a_camera_sends(
        blotches + generator.integers(0, 56, (*size, 3), np.uint8), form
    )
    found = np.zeros((18, 24, card.channels), np.int8)
    assert library.model_prepare(frame, size[1], size[0], form, found.ctypes) == 0
    difference = np.abs(found.astype(int) + 128 - pixels_for(card, picture))
    # Pillow rounds after each of its two passes, and rounds five bits down.
    assert difference.max() <= (2 if form in (RGB565, RGB565_HIGH_FIRST) else 1)


@pytest.mark.parametrize("frame", [(0, 5, RGB888), (5, 8193, RGB888), (5, 5, 6), (5, 5, YUV422)])
def test_an_impossible_frame_is_refused_unread(built, frame):
    assert built[1].model_prepare(b"x", *frame, None) == -1


def test_the_answer_is_the_softmax_of_the_logits(built):
    levels, probability = np.array([-128, 127, 90], np.int8), ctypes.c_float()
    assert built[1].model_answer(levels.ctypes, ctypes.byref(probability)) == 1
    expected = probabilities_of(levels[None] * about_file(model_for(built[0]))[1]).max()
    assert probability.value == pytest.approx(expected, rel=1e-4)


def prepared(built, frame, width, height, row_bytes, form):
    found = np.zeros((18, 24, built[0].channels), np.int8)
    status = built[1].model_prepare_rows(frame, width, height, row_bytes, form, found.ctypes)
    return status or found.astype(int) + 128


@pytest.mark.parametrize(
    ("colour", "yuv"), [((255, 0, 0), (81, 90, 240)), ((0, 0, 191), (35, 212, 114))]
)
def test_yuv422_is_read_as_bt_601s_colour_bars_are(built, colour, yuv):
    frame = np.tile(np.uint8([yuv[0], yuv[1], yuv[0], yuv[2]]), (6, 4))
    expected = pixels_for(built[0], np.full((6, 8, 3), colour, np.uint8))
    assert np.abs(prepared(built, frame.tobytes(), 8, 6, 0, YUV422) - expected).max() <= 2
    assert np.abs(pixels_for(built[0], frame, format="yuv422").astype(int) - expected).max() <= 2


def test_c_and_python_read_any_yuv422_frame_alike(built):
    frame = np.random.default_rng(0).integers(60, 190, (30, 40, 2), np.uint8)
    expected = pixels_for(built[0], frame, format="yuv422")
    assert np.abs(prepared(built, frame.tobytes(), 40, 30, 0, YUV422) - expected).max() <= 2


@pytest.mark.parametrize(("form", "pixel_bytes"), list(enumerate((3, 2, 2, 1, 3, 2))))
def test_padding_after_each_row_changes_nothing(built, form, pixel_bytes):
    padded = np.random.default_rng(0).integers(0, 256, (30, 40 * pixel_bytes + 7), np.uint8)
    tight = prepared(built, padded[:, :-7].tobytes(), 40, 30, 0, form)
    assert np.array_equal(prepared(built, padded.tobytes(), 40, 30, padded.shape[1], form), tight)
    assert prepared(built, b"x", 40, 30, 40 * pixel_bytes - 1, form) == -1


def test_the_self_test_passes_in_tflm_and_fails_on_another_output(built, in_tflm, tmp_path):
    (card, library), path = built, tmp_path / "model.tflite"
    path.write_bytes(model_for(card))
    library.model_test_input((image := np.zeros((18, 24, card.channels), np.int8)).ctypes)
    (output,) = in_tflm(path, [image.astype(int) + 128], 8192)
    assert (library.model_is_intact(), library.model_test_matches(output.ctypes)) == (1, 1)
    assert library.model_test_matches((output + np.int8([0, 5, 0])).ctypes) == 0


@pytest.mark.parametrize(("flag", "arena"), [("-DSOME_CHIP", 5000), ("-DANOTHER", 4096)])
def test_a_changed_byte_is_noticed_and_each_board_has_its_arena(tmp_path, flag, arena):
    card = ModelCard(CLASSES, ImageSize(18, 24), 3)
    files = files_of(card, model_for(card))
    files["model.c"] = files["model.c"].replace(",84,70,76,51,", ",84,70,76,50,")
    files["main.c"] = f"""#include "classifier.h"
int main(void) {{ return model_is_intact() || MODEL_ARENA_BYTES != {arena}; }}"""
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    subprocess.run(["gcc", "-O2", flag, "main.c", "model.c"], cwd=tmp_path, check=True)
    assert subprocess.run(tmp_path / "a.out").returncode == 0


@pytest.mark.parametrize(
    "crop",
    [
        Crop(0.25, 0.125, 0.5, 0.375),  # Its edges fall on half pixels.
        Crop(0.333333, 0.666667, 0.666667, 0.333334),
        Crop(0.999, 0, 0.001, 0.001),  # It is smaller than a pixel.
    ],
)
def test_c_and_python_cut_the_same_pixels_from_a_frame_of_any_size(crop, tmp_path):
    card, generator = ModelCard(CLASSES, ImageSize(18, 24), 3, crop=crop), np.random.default_rng(0)
    built = card, compiled(card, tmp_path)
    for height, width in [(1, 2), (12, 10), (3, 8192), *2 * generator.integers(1, 60, (30, 2))]:
        # In noise, a region that was one pixel off would give quite another input.
        padded = generator.integers(60, 190, (height, width + 1, 3), np.uint8)
        sides, colour, yuv = (int(width), int(height)), padded[:, :-1], padded[:, :-1, :2]
        found = prepared(built, padded.tobytes(), *sides, padded[0].size, RGB888)
        assert np.abs(found - pixels_for(card, colour)).max() <= 1
        found = prepared(built, yuv.tobytes(), *sides, 0, YUV422)
        assert np.abs(found - pixels_for(card, yuv, format="yuv422")).max() <= 3


class Point(ctypes.Structure):
    _fields_ = ("label", ctypes.c_int), *((name, ctypes.c_float) for name in ("chance", "x", "y"))


@pytest.fixture(scope="module")
def locator(tmp_path_factory):
    """A map of 5 x 6 cells at stride 4, whose last row overhangs the input."""
    crop = Crop(0.25, 0.125, 0.5, 0.375)
    card = ModelCard(CLASSES, ImageSize(18, 24), 3, unsure_below=0.4, crop=crop, task="locate")
    weight = np.eye(3, dtype="f").reshape(3, 3, 1, 1)
    operations = (Operation("conv", ("image",), "out", weight, np.zeros(3, "f"), stride=4),)
    network = Network(operations, {"image": (3, 18, 24), "out": (3, 5, 6)}, 0)
    levels = {"image": QuantParams(1 / 255, 0), "out": QuantParams(0.05, 170)}
    content = encode_litert(Quantised(network, levels, {"out": np.full(3, 1 / 127, "f")}))
    return card, compiled(card, tmp_path_factory.mktemp("locator"), content), content


@pytest.mark.parametrize("seed", range(30))
def test_c_and_python_find_the_same_points_in_the_same_order(locator, seed):
    (card, library, _), generator = locator, np.random.default_rng(seed)
    # Few levels make many ties. 34 is the lowest level that reaches the threshold.
    choices = [-128, 33, 34, 50, 127] if seed % 2 else np.arange(-128, 128)
    levels, frame = generator.choice(choices, (5, 6, 3)).astype(np.int8), ImageSize(97, 203)
    logits = (levels.transpose(2, 0, 1).astype("f") - 42) * np.float32(0.05)
    (expected,) = answers(card, Path("model"), logits[None], [frame])
    assert len(expected.points) > 3
    for capacity in (0, 3, 90):
        points = (Point * (capacity + 1))()
        count = library.model_points(levels.ctypes, frame.width, frame.height, points, capacity)
        assert (count, points[capacity].chance) == (len(expected.points), 0)
        for found, wanted in zip(points[:capacity], expected.points, strict=False):
            assert CLASSES[found.label] == wanted.label
            figures = wanted.probability, wanted.x, wanted.y
            assert (found.chance, found.x, found.y) == pytest.approx(figures, abs=1e-3)


def test_the_self_test_of_a_map_passes_in_tflm(locator, in_tflm, tmp_path):
    (_, library, content), path = locator, tmp_path / "model.tflite"
    path.write_bytes(content)
    library.model_test_input((image := np.zeros((18, 24, 3), np.int8)).ctypes)
    (output,) = in_tflm(path, [image.astype(int) + 128], 8192)
    assert library.model_test_matches(output.ctypes) == 1
    assert library.model_test_matches(np.ascontiguousarray(output[::-1]).ctypes) == 0


def test_a_huge_frame_does_not_overflow_the_sums(built):
    white = np.full((40, 8192, 3), 255, np.uint8)
    assert (prepared(built, white.tobytes(), 8192, 40, 0, RGB888) == 255).all()


@pytest.mark.parametrize("task", ["classify", "locate"])
def test_a_tasks_calls_need_only_model_h_as_example_cc_does(task, locator, tmp_path):
    card = ModelCard(CLASSES, ImageSize(18, 24), 3)
    files = files_of(*(locator[::2] if task == "locate" else (card, model_for(card))))
    (tmp_path / "model.h").write_text(files["model.h"])
    declared = "const int8_t *run_frame(const uint8_t *, int, int, int, model_format);"
    source = f'#include <stddef.h>\n#include "model.h"\n{declared}\n{template(task, "calls.c")}\n'
    (tmp_path / "calls.c").write_text(source)
    assert (
        subprocess.run(["gcc", "-Wall", "-Werror", "-c", "calls.c"], cwd=tmp_path).returncode == 0
    )
