import io
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest

from pipeline.data.load import load_dataset
from pipeline.data.sources import archives
from profiling.errors import InputError
from profiling.images import read_image


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PIPELINE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "xztar"])
def test_an_archive_gives_what_its_folder_gives_and_follows_a_change(write_set, tmp_path, kind):
    root = write_set("set", classes=("écrou", "vis"))
    for _ in range(2):
        archive = shutil.make_archive(tmp_path / "download", kind, tmp_path, "set")
        assert load_dataset(archive).fingerprint == load_dataset(str(root)).fingerprint
        next(root.glob("train/vis/*")).unlink()


@pytest.mark.parametrize("name", ["../out.png", "a/../../out.png", "..\\out.png", "C:/out.png"])
def test_a_name_that_leads_out_is_refused(tmp_path, name):
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as packed:
        packed.writestr(name, "")
    with pytest.raises(InputError, match="leads out of its folder"):
        load_dataset(str(tmp_path / "set.zip"))
    assert not list(tmp_path.rglob("*.png"))


def test_a_link_leads_no_later_file_elsewhere(tmp_path):
    (tmp_path / "mine").mkdir()
    with tarfile.open(tmp_path / "set.tar", "w") as packed:
        link = tarfile.TarInfo("cat")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "mine")
        packed.addfile(link)
        packed.addfile(tarfile.TarInfo("cat/1.png"), io.BytesIO())
    assert (archives.unpacked(tmp_path / "set.tar") / "cat/1.png").is_file()
    assert not list((tmp_path / "mine").iterdir())


@pytest.mark.parametrize("kind", ["zip", "gztar"])
@pytest.mark.parametrize(("limit", "value"), [("MAX_FILES", 23), ("MAX_BYTES", 1000)])
def test_past_a_limit_nothing_is_unpacked(write_set, tmp_path, monkeypatch, kind, limit, value):
    archive = shutil.make_archive(tmp_path / "download", kind, write_set("set"))
    monkeypatch.setattr(archives, limit, value)
    monkeypatch.delattr(shutil, "copyfileobj")
    with pytest.raises(InputError, match="over the limit"):
        load_dataset(archive)


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_half_a_download_is_refused_and_leaves_nothing(write_set, tmp_path, cache, kind):
    archive = Path(shutil.make_archive(tmp_path / "download", kind, write_set("set")))
    archive.write_bytes(archive.read_bytes()[:3000])
    with pytest.raises(InputError, match="Download it again"):
        load_dataset(str(archive))
    assert not list(cache.rglob("*.png"))


def test_a_phones_heic_is_read_upright(write_set):
    """The file holds 48 x 32 pixels, red beside blue, and says to turn them."""
    root = write_set("set")
    photo = Path(shutil.copy(Path(__file__).with_name("turned.heic"), root / "train/cat/IMG.HEIC"))
    dataset, pixels = load_dataset(str(root)), read_image(photo, 8, 3)
    assert (len(dataset.train), dataset.skipped) == (17, ())
    assert [set(row.argmax(axis=1)) for row in pixels[[0, -1]]] == [{0}, {2}]
