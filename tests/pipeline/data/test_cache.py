import errno
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from pipeline.data import labelled
from pipeline.data.cache import decoding
from pipeline.data.cache.entries import cache_folder
from pipeline.data.load import load_dataset
from profiling.errors import RunError

LOAD = """
import sys
from pipeline.data.load import load_dataset
print(load_dataset(sys.argv[1]).manifest.fingerprint, "torch" in sys.modules)
"""
NOTE_EACH_DECODING = """
from pipeline.data.cache import decoding
write = decoding.write_images
decoding.write_images = lambda *arguments: print("decoded") or write(*arguments)
"""
DIE_BEFORE_THE_INDEX = """
import os
from pipeline.data.cache import store
store.write_json = lambda *_: os._exit(9)
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PIPELINE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def source(write_set):
    return str(write_set("set"))


def start(code, source):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", code, source], text=True, **pipes)


def test_where_the_cache_is(cache, tmp_path, monkeypatch):
    assert cache_folder() == cache
    monkeypatch.delenv("PIPELINE_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache_folder() == tmp_path / "mc-darts-pipeline"
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert cache_folder() == tmp_path / ".cache" / "mc-darts-pipeline"


def test_a_second_run_opens_no_image(source, monkeypatch):
    first = load_dataset(source)
    monkeypatch.delattr(Image, "open")
    second = load_dataset(source)
    assert second.manifest.fingerprint == first.manifest.fingerprint
    assert isinstance(second.train.images.source, np.memmap)


def test_an_edit_that_keeps_size_and_date_replaces_the_entry(write_set, cache):
    root = write_set("set", lambda image, stem: image.save(f"{stem}.bmp"))
    first = load_dataset(str(root))
    pixels = np.array(first.train.images)
    file = root / "train/cat/000.bmp"
    before = file.stat()
    Image.new("RGB", (8, 8), "red").save(file)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert load_dataset(str(root)).manifest.fingerprint != first.manifest.fingerprint
    assert len(list(cache.rglob("index.json"))) == len(list(cache.rglob("manifest.json"))) == 1
    assert np.array_equal(first.train.images, pixels)


@pytest.mark.parametrize("name", ["index.json", "images", "hashes", "manifest.json"])
@pytest.mark.parametrize("kept_bytes", [0, 140])
def test_a_damaged_entry_is_made_again(source, cache, name, kept_bytes):
    pixels = np.array(load_dataset(source).train.images)
    (file,) = cache.rglob(name)
    whole = file.read_bytes()
    os.truncate(file, kept_bytes)
    assert np.array_equal(load_dataset(source).train.images, pixels)
    assert file.read_bytes() == whole


def test_after_a_kill_two_processes_decode_once_between_them(source, cache):
    killed = start(DIE_BEFORE_THE_INDEX + LOAD, source)
    killed.communicate()
    assert killed.returncode == 9
    assert list(cache.rglob("partial"))

    processes = [start(NOTE_EACH_DECODING + LOAD, source) for _ in range(2)]
    outputs = {process.communicate()[0] for process in processes}
    loaded = f"{load_dataset(source).manifest.fingerprint} False\n"
    assert outputs == {loaded, f"decoded\n{loaded}"}
    assert not list(cache.rglob("partial"))


def test_many_small_tasks_and_blocks_store_the_same(write_set, monkeypatch):
    usual = load_dataset(str(write_set("usual")))
    monkeypatch.setattr(decoding, "PIXELS_PER_TASK", 1)
    monkeypatch.setattr(labelled, "BLOCK_BYTES", 1000)
    other = load_dataset(str(write_set("other")))
    assert (other.manifest.fingerprint, other.mean) == (usual.manifest.fingerprint, usual.mean)
    assert np.array_equal(other.train.images, usual.train.images)


def test_too_little_room_is_refused_before_decoding(source, monkeypatch):
    usage = shutil.disk_usage(source)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    monkeypatch.delattr(decoding, "read_image")
    with pytest.raises(RunError, match=r"Decoding needs .* PIPELINE_CACHE"):
        load_dataset(source)


def test_a_disk_that_fills_leaves_nothing_behind(source, cache, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(RunError, match=r"No space left.*PIPELINE_CACHE"):
        load_dataset(source)
    assert not [file for file in cache.rglob("*") if file.is_file() and file.suffix != ".lock"]
