"""The cache of a teacher's features must never give a vector other than the teacher's own."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from pipeline.data.dataset import Split
from pipeline.data.identity import digest
from pipeline.networks.model import Model
from pipeline.teacher import features
from pipeline.training.compute import Compute
from profiling.crop import Crop
from profiling.images import ImageSize

IMAGES = np.random.default_rng(0).integers(0, 256, (10, 8, 8, 3), np.uint8)


@pytest.fixture
def cache(tmp_path, monkeypatch, cpu):
    """A filled cache. `read` returns the features, and how many of them had to be computed."""
    monkeypatch.setenv("PIPELINE_CACHE", str(tmp_path / "cache"))
    files = [tmp_path / f"{index}.png" for index in range(len(IMAGES))]
    for path, pixels in zip(files, IMAGES, strict=True):
        Image.fromarray(pixels).save(path)
    split = Split(IMAGES, np.zeros(len(IMAGES), int), files=np.array([bytes(f) for f in files]))
    torch.manual_seed(0)
    model = Model(nn.Sequential(nn.Flatten(), nn.Linear(192, 256)), (0.5,) * 3, (0.25,) * 3).eval()
    run_teacher, computed = features.run_teacher, []
    monkeypatch.setattr(
        features, "run_teacher", lambda *a: computed.extend(a[1]) or run_teacher(*a)
    )

    def read(compute=cpu):
        computed.clear()
        (found,) = features.features_of(model, ImageSize(8, 8), [split], compute)
        return found, len(computed)

    true, _ = read()
    (path,) = (tmp_path / "cache").rglob("*.sqlite")
    return SimpleNamespace(read=read, true=true, path=path)


def assert_mended(cache, capsys, damaged_bytes, computed_again):
    assert damaged_bytes != cache.path.read_bytes()
    cache.path.write_bytes(damaged_bytes)
    for expected, is_named in ((computed_again, True), (0, False)):
        capsys.readouterr()
        found, computed = cache.read()
        np.testing.assert_allclose(found, cache.true, atol=1e-5)
        assert (computed, str(cache.path) in capsys.readouterr().err) == (expected, is_named)


def test_only_a_damaged_vector_is_computed_again(cache, capsys):
    content = cache.path.read_bytes().replace(cache.true[3].tobytes()[:512], bytes(512))
    assert_mended(cache, capsys, content, 1)


def test_a_file_that_points_at_another_photos_pixels_is_read_again(cache, capsys):
    """The stamp of a file starts with its path, and the hash of its pixels follows the stamp."""
    content = cache.path.read_bytes()
    at = content.index(digest(IMAGES[3]), content.index(b"/3.png "))
    wrong = digest(IMAGES[4])
    assert_mended(cache, capsys, content[:at] + wrong + content[at + len(wrong) :], 0)


@pytest.mark.parametrize(
    ("sound", "damaged"),
    [(b"SQLite format", bytes(13)), (b"KEY, v", b"KEY, w"), (b"PRIMARY KEY", b"PRIMARY \xffEY")],
)
def test_a_damaged_database_is_made_again(cache, capsys, sound, damaged):
    assert_mended(cache, capsys, cache.path.read_bytes().replace(sound, damaged), len(IMAGES))


def test_each_precision_has_its_own_features(cache, cpu):
    class InBfloat16(Compute):
        def autocast(self):
            return torch.autocast("cpu", torch.bfloat16)

    coarse, computed = cache.read(InBfloat16(cpu.device, cpu.settings))
    assert (computed, np.array_equal(coarse, cache.true)) == (len(IMAGES), False)
    assert np.array_equal(cache.read()[0], cache.true)


def test_the_teacher_sees_only_the_crop_of_a_file_that_it_has_seen_whole(tmp_path, cpu):
    Image.fromarray(frame := np.hstack(IMAGES[:2])).save(path := tmp_path / "frame.png")
    model = Model(nn.Flatten(), (0.0,) * 3, (1.0,) * 3).eval()
    for crop, start in ((None, None), (Crop(0, 0, 0.5, 1), 0), (Crop(0.5, 0, 0.5, 1), 8)):
        split = Split(IMAGES[:1], np.zeros(1, int), files=np.array([bytes(path)]), crop=crop)
        (found,) = features.features_of(model, ImageSize(8, 8), [split], cpu)
        if crop:
            expected = frame[:, start : start + 8].transpose(2, 0, 1).ravel() / 255
            assert found[0] == pytest.approx(expected, abs=1e-6)
