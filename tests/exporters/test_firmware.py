"""model.c, built by a real compiler and set beside Python."""

import ctypes
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

from exporters.firmware import firmware_files
from exporters.writers.litert_reading import about_file
from profiling.card import ModelCard
from profiling.classifier import pixels_for, probabilities_of
from profiling.images import ImageSize
from profiling.runtimes.probe_model import LITERT_BYTES

pytestmark = pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")

CLASSES = '"; /* ??/', "café1 \\n\n猫", "$model_data"
RGB888, RGB565, RGB565_HIGH_FIRST, GREY = range(4)


@pytest.fixture(scope="module", params=[1, 3])
def built(request, tmp_path_factory):
    card = ModelCard(CLASSES, ImageSize(18, 24), request.param, unsure_below=0.5)
    folder = tmp_path_factory.mktemp("micro")
    for name, text in firmware_files(LITERT_BYTES, card, 4096).items():
        (folder / name).write_text(text)
    flags = "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-shared", "-fPIC"
    subprocess.run(["gcc", *flags, "model.c", "-o", "model.so"], cwd=folder, check=True)
    return card, ctypes.CDLL(str(folder / "model.so"))


def test_it_holds_the_aligned_model_and_the_names_as_text(built):
    data = (ctypes.c_char * len(LITERT_BYTES)).in_dll(built[1], "model_data")
    assert (data.raw, ctypes.addressof(data) % 16) == (LITERT_BYTES, 0)
    names = (ctypes.c_char_p * 3).in_dll(built[1], "model_class_names")
    assert tuple(name.decode() for name in names) == CLASSES


def as_a_camera_sends(pixels, form):
    """The frame's bytes, and the picture that they stand for."""
    if form == GREY:
        return pixels[..., 0].tobytes(), pixels[..., 0]
    if form == RGB888:
        return pixels.tobytes(), pixels
    packed = ((pixels >> np.array([3, 2, 3])) << np.array([11, 5, 0])).sum(axis=2)
    seen = Image.frombytes(
        "RGB", packed.shape[::-1], packed.astype("<u2").tobytes(), "raw", "BGR;16"
    )
    return packed.astype("<u2" if form == RGB565 else ">u2").tobytes(), seen


@pytest.mark.parametrize("form", [RGB888, RGB565, RGB565_HIGH_FIRST, GREY])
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


@pytest.mark.parametrize("frame", [(0, 5, RGB888), (5, 8193, RGB888), (5, 5, 4)])
def test_an_impossible_frame_is_refused_unread(built, frame):
    assert built[1].model_prepare(None, *frame, None) == -1


def test_the_answer_is_the_softmax_of_the_logits(built):
    levels, probability = np.array([-128, 127, 90], np.int8), ctypes.c_float()
    assert built[1].model_answer(levels.ctypes, ctypes.byref(probability)) == 1
    expected = probabilities_of(levels[None] * about_file(LITERT_BYTES)[1]).max()
    assert probability.value == pytest.approx(expected, rel=1e-4)
