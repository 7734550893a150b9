"""HEIC photos are read through an optional package, and are never dropped in silence without it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from profiling.images import UnreadableImageError, read_image

PHOTO = Path(__file__).parents[1] / "pipeline/data/sources/turned.heic"
READ_A_FOLDER = """
import json, sys
from pathlib import Path
sys.modules.update(dict.fromkeys(sys.argv[2:]))
from profiling.device import _find_images
from profiling.images import read_image

def outcome(path):
    try:
        return read_image(path, 8, 3).shape
    except Exception as error:
        return type(error).__name__, "pip install pillow-heif" in str(error)

print(json.dumps({path.name: outcome(path) for path in _find_images([Path(sys.argv[1])])}))
"""


@pytest.mark.parametrize("is_installed", [True, False])
def test_a_photo_is_read_or_else_refused_with_the_packages_name(tmp_path, is_installed):
    """A reader of data sets skips an UnreadableImageError, but stops at a plain InputError."""
    if is_installed:
        pytest.importorskip("pillow_heif")
    names = "IMG.HEIC", "misnamed.jpg"
    for name in names:
        shutil.copy(PHOTO, tmp_path / name)
    absent = ["pi_heif"] if is_installed else ["pi_heif", "pillow_heif"]
    words = sys.executable, "-c", READ_A_FOLDER, tmp_path, *absent
    found = json.loads(subprocess.check_output(words, cwd=Path(__file__).parents[2]))
    assert found == dict.fromkeys(names, [8, 8, 3] if is_installed else ["InputError", True])


def test_a_damaged_photo_is_unreadable_like_any_other(tmp_path):
    pytest.importorskip("pillow_heif")
    (path := tmp_path / "cut.heic").write_bytes(PHOTO.read_bytes()[:40])
    with pytest.raises(UnreadableImageError):
        read_image(path, 8, 3)
