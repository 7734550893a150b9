import gzip
import hashlib
import pickle
import socket
import struct
import tarfile

import numpy as np
import pytest
from torchvision import datasets

from pipeline.data.dataset import Shape
from pipeline.data.load import NAMED_SOURCES, load_dataset, peek_shape
from pipeline.data.sources import named
from profiling.errors import RunError
from profiling.images import ImageSize


@pytest.fixture(autouse=True)
def closed_port(tmp_path, monkeypatch):
    """Point every download at a loopback port that is ours and does not listen."""
    monkeypatch.setenv("PIPELINE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "*")
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{port.getsockname()[1]}/"
        monkeypatch.setattr(datasets.FashionMNIST, "mirrors", [address])
        for kind in (datasets.CIFAR10, datasets.CIFAR100):
            monkeypatch.setattr(kind, "url", address + kind.filename)
        yield port


def md5(file):
    return hashlib.md5(file.read_bytes()).hexdigest()


def folder_named_by_the_failure(source, tmp_path, class_name):
    folder = tmp_path / "cache" / "downloads" / class_name
    with pytest.raises(RunError, match="is missing, and its download failed") as failure:
        load_dataset(source)
    assert f"in {folder} and" in str(failure.value)
    assert "--data demo" in str(failure.value)
    return folder


def assert_holds(split, images, labels):
    assert sorted(zip(split.labels, map(bytes, split.images), strict=True)) == sorted(
        zip(labels, map(bytes, images), strict=True)
    )


def test_demo():
    dataset = load_dataset("demo")
    assert dataset.shape == peek_shape("demo") == Shape(10, 28, 28, 1)
    for split, per_class in ((dataset.train, 540), (dataset.val, 60), (dataset.test, 100)):
        assert np.bincount(split.labels).tolist() == [per_class] * 10
    assert list(dataset.classes) == datasets.FashionMNIST.classes
    # The whole of Fashion-MNIST has a mean of 0.286 and a deviation of 0.353.
    assert (*dataset.mean, *dataset.std) == pytest.approx((0.286, 0.353), abs=0.003)
    assert dataset.manifest.warnings == ()
    # Run folders record the fingerprint, so a change here stops them from resuming.
    assert dataset.manifest.fingerprint.startswith("ca280e3a9afa6075")


def test_peeking_at_a_named_set_reads_nothing(tmp_path):
    assert {peek_shape(name, ImageSize(48, 64)).size for name in NAMED_SOURCES} == {(48, 64)}
    assert not (tmp_path / "cache").exists()


def test_a_server_that_never_answers_times_out(closed_port, monkeypatch):
    closed_port.listen()
    monkeypatch.setattr(named, "DOWNLOAD_TIMEOUT_SECONDS", 0.05)
    with pytest.raises(RunError, match="timed out"):
        load_dataset("cifar10")
    assert socket.getdefaulttimeout() is None


def test_fashion_mnist_from_files_put_where_the_message_says(tmp_path, monkeypatch):
    folder = folder_named_by_the_failure("fashion-mnist", tmp_path, "FashionMNIST")
    images = np.random.default_rng(0).integers(0, 256, (40, 28, 28), dtype=np.uint8)
    labels = np.arange(40, dtype=np.uint8) % 10
    for prefix, rows in (("train", slice(30)), ("t10k", slice(30, 40))):
        for name, array in (("images-idx3", images[rows]), ("labels-idx1", labels[rows])):
            header = struct.pack(f">{array.ndim + 1}i", 0x800 + array.ndim, *array.shape)
            (folder / f"{prefix}-{name}-ubyte.gz").write_bytes(gzip.compress(header + bytes(array)))
    with pytest.raises(RunError, match="is damaged"):
        load_dataset("fashion-mnist")

    resources = [(file.name, md5(file)) for file in folder.iterdir()]
    monkeypatch.setattr(datasets.FashionMNIST, "resources", resources)
    dataset = load_dataset("fashion-mnist")
    assert dataset.shape == peek_shape("fashion-mnist")
    assert_holds(dataset.test, images[30:], labels[30:])
    assert load_dataset("fashion-mnist", ImageSize(16, 24)).shape == peek_shape(
        "fashion-mnist", ImageSize(16, 24)
    )


@pytest.mark.parametrize("classes", [10, 100])
def test_cifar_from_a_file_put_where_the_message_says(tmp_path, monkeypatch, classes):
    kind, source = getattr(datasets, f"CIFAR{classes}"), f"cifar{classes}"
    folder = folder_named_by_the_failure(source, tmp_path, kind.__name__)
    planes = np.random.default_rng(0).integers(0, 256, (3, classes, 3, 32, 32), dtype=np.uint8)
    labels = list(range(classes))
    contents = {
        "train": {"data": planes[:2].reshape(-1, 3072), "labels": labels * 2},
        "test": {"data": planes[2].reshape(-1, 3072), "labels": labels},
        "meta": {"names": [f"class {label}" for label in labels]},
    }
    with tarfile.open(folder / kind.filename, "w:gz", compresslevel=1) as archive:
        for name, content in contents.items():
            (tmp_path / name).write_bytes(pickle.dumps(content))  # CIFAR's published format.
            archive.add(tmp_path / name, f"{kind.base_folder}/{name}")
    checksums = {
        "tgz_md5": md5(folder / kind.filename),
        "train_list": [("train", md5(tmp_path / "train"))],
        "test_list": [("test", md5(tmp_path / "test"))],
        "meta": {"filename": "meta", "key": "names", "md5": md5(tmp_path / "meta")},
    }
    for name, value in checksums.items():
        monkeypatch.setattr(kind, name, value)
    dataset = load_dataset(source)
    assert dataset.shape == peek_shape(source)
    assert_holds(dataset.test, planes[2].transpose(0, 2, 3, 1), labels)
