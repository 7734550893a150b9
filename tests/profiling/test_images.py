import numpy as np
import pytest
from PIL import Image

from profiling import images
from profiling.errors import InputError
from profiling.images import read_image

COLOUR = np.random.default_rng(0).integers(0, 256, (8, 8, 3), dtype=np.uint8)
GREY = COLOUR[..., 0]


def reread(folder, image, name="image.png", size=8, channels=3, **options):
    image.save(folder / name, **options)
    return read_image(folder / name, size, channels)


@pytest.mark.parametrize(
    ("mode", "name"),
    [("RGB", "a.png"), ("RGB", "a.bmp"), ("RGBA", "a.png"), ("CMYK", "a.tiff"), ("RGB", "a.ppm")],
)
def test_lossless_colour_comes_back_exactly(tmp_path, mode, name):
    assert np.array_equal(reread(tmp_path, Image.fromarray(COLOUR).convert(mode), name), COLOUR)


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGB", "RGBA"])
@pytest.mark.parametrize("size", [5, 8, 13])
def test_grey_is_the_same_in_every_mode(tmp_path, mode, size):
    expected = np.asarray(Image.fromarray(GREY).resize((size, size), Image.BILINEAR))
    for channels in (1, 3):
        pixels = reread(tmp_path, Image.fromarray(GREY).convert(mode), size=size, channels=channels)
        assert np.array_equal(pixels, np.dstack([expected] * channels))


@pytest.mark.parametrize(
    ("values", "name"),
    [
        (GREY.astype(np.uint16) * 257, "a.png"),
        (GREY.astype(np.uint16) * 257, "a.tiff"),
        ((GREY.astype(np.uint16) * 257).astype(">u2"), "a.tiff"),
        (GREY.astype(np.int32) * 257, "a.tiff"),
        (GREY.astype(np.float32) / 255, "a.tiff"),
    ],
)
def test_deep_grey_is_scaled(tmp_path, values, name):
    assert np.array_equal(reread(tmp_path, Image.fromarray(values), name, channels=1)[..., 0], GREY)


def test_values_outside_the_usual_range_widen_it(tmp_path):
    image = Image.fromarray(np.array([[-100, 0], [51, 155]], np.float32))
    assert reread(tmp_path, image, "a.tiff", 2, 1).ravel().tolist() == [0, 100, 151, 255]


def test_one_bit_is_black_and_white(tmp_path):
    pixels = reread(tmp_path, Image.fromarray(GREY > 127), channels=1)
    assert np.array_equal(pixels[..., 0], (GREY > 127) * 255)


def test_transparency_is_put_on_white(tmp_path):
    assert (reread(tmp_path, Image.new("RGBA", (8, 8), (0, 0, 0, 51))) == 204).all()
    assert (reread(tmp_path, Image.new("P", (8, 8), 0), transparency=0) == 255).all()
    assert (reread(tmp_path, Image.new("L", (8, 8), 7), transparency=7) == 255).all()


@pytest.mark.parametrize("name", ["a.png", "a.tiff"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [
        (2, COLOUR[:, ::-1]),
        (3, COLOUR[::-1, ::-1]),
        (6, np.rot90(COLOUR)),
        (8, np.rot90(COLOUR, 3)),
    ],
)
def test_exif_orientation_is_applied_once(tmp_path, orientation, stored, name):
    exif = Image.Exif()
    exif[0x0112] = orientation
    assert np.array_equal(reread(tmp_path, Image.fromarray(stored), name, exif=exif), COLOUR)


def test_a_wide_image_is_squeezed_and_not_cropped(tmp_path):
    wide = np.zeros((9, 80), np.uint8)
    wide[:, :20] = 255
    row = reread(tmp_path, Image.fromarray(wide), channels=1)[4, :, 0]
    assert row[0] == 255
    assert not row[3:].any()


def test_an_unreadable_file_is_named_with_the_reason(tmp_path):
    Image.fromarray(COLOUR).save(tmp_path / "whole.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "whole.png").read_bytes()[:150])
    (tmp_path / "text.png").write_text("<html>Not found</html>")
    Image.fromarray(COLOUR).save(tmp_path / "program.png", format="EPS")
    Image.fromarray(np.full((2, 2), np.nan, np.float32)).save(tmp_path / "nan.tiff")
    reasons = {
        "cut.png": "truncated",
        "text.png": "image format",
        "absent.png": "No such file",
        "program.png": "PostScript",
        "nan.tiff": "not finite",
    }
    for name, reason in reasons.items():
        with pytest.raises(InputError, match=f"{name}: .*{reason}"):
            read_image(tmp_path / name, 8, 3)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [13_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    (tmp_path / "huge.pgm").write_text(f"P5 {side} {side} 255\n")
    with pytest.raises(InputError, match=f"limit of {images.MAX_PIXELS:,} pixels"):
        read_image(tmp_path / "huge.pgm", 8, 1)
