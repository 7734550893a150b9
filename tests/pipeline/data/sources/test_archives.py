import io
import shutil
import tarfile
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import openpyxl
import pytest

from pipeline.data.load import load_dataset
from pipeline.data.sources import archives
from pipeline.data.sources.tables.formats import sheets_of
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
        assert (
            load_dataset(archive).manifest.fingerprint
            == load_dataset(str(root)).manifest.fingerprint
        )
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
    with pytest.raises(InputError, match="cat is a link"):
        archives.unpacked(tmp_path / "set.tar")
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
    assert (len(dataset.train), dataset.manifest.skipped) == (17, [])
    assert [set(row.argmax(axis=1)) for row in pixels[[0, -1]]] == [{0}, {2}]


def damaged(data, generator):
    """Cut short, ending in zeros, or with a bit flipped: at places spread over all of it."""
    for place in generator.integers(len(data), size=60).tolist():
        flipped = bytearray(data)
        flipped[place] ^= 1 << generator.integers(8)
        yield "cut", data[:place]
        yield "zeros", data[:place].ljust(len(data), b"\0")
        yield "flipped", bytes(flipped)


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_a_damaged_archive_is_whole_or_refused(tmp_path, kind):
    generator, refused = np.random.default_rng(0), 0
    for index in range(12):
        (tmp_path / f"set/{index % 3}").mkdir(parents=True, exist_ok=True)
        size = 2000 if kind == "tar" else 30
        (tmp_path / f"set/{index % 3}/{index}.png").write_bytes(generator.bytes(size))
    whole = contents(tmp_path / "set")
    data = Path(shutil.make_archive(tmp_path / "whole", kind, tmp_path / "set")).read_bytes()
    for index, (how, content) in enumerate(damaged(data, generator)):
        (path := tmp_path / f"{index}.download").write_bytes(content)
        try:
            found = contents(archives.unpacked(path))
        except InputError:
            refused += 1
            continue
        # A plain tar has no checksum of its files, and may be padded with this many zeros.
        if kind == "tar" and how == "flipped":
            assert found.keys() == whole.keys()
        elif kind != "tar" or len(content) - len(content.rstrip(b"\0")) > 11_264 + 512:
            assert found == whole, how
    assert refused > 60


def test_a_zip_whose_index_has_swallowed_entries_is_refused(write_set, tmp_path):
    path = Path(shutil.make_archive(tmp_path / "download", "zip", write_set("set")))
    data = bytearray(path.read_bytes())
    data[data.index(b"PK\1\2", len(data) - 600) + 33] = 0x10  # The length of its comment.
    path.write_bytes(data)
    with pytest.raises(InputError, match="index is damaged"):
        load_dataset(str(path))


def test_an_archive_is_known_by_its_content(write_set, tmp_path):
    root = write_set("set")
    for kind, name in (("zip", "project.tm"), ("gztar", "download"), ("tar", "wrongly.zip")):
        path = Path(shutil.make_archive(tmp_path / "packed", kind, root)).rename(tmp_path / name)
        assert (
            load_dataset(str(path)).manifest.fingerprint
            == load_dataset(str(root)).manifest.fingerprint
        )


def test_a_damaged_workbook_is_whole_or_refused(tmp_path):
    book, rows = openpyxl.Workbook(), [[f"{n}.png", "ab"[n % 2]] for n in range(50)]
    for row in rows:
        book.active.append(row)
    book.save(path := tmp_path / "labels.xlsx")
    for _, content in damaged(path.read_bytes(), np.random.default_rng(0)):
        path.write_bytes(content)
        with suppress(InputError):
            assert [cells for _, cells in sheets_of(path, len)[0].rows] == rows
