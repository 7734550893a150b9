from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from exporters.writers.fp16 import write_fp16
from exporters.writers.fp32 import export_model
from pipeline.data.dataset import Dataset, Split
from pipeline.networks.model import Model
from pipeline.targets.onnx_cpu import INT8
from pipeline.targets.target import Export
from profiling.card import MODEL_FILES, ModelCard
from profiling.images import ImageSize


def normalised(body, channels=3):
    return Model(body, (0.4,) * channels, (0.5,) * channels)


@pytest.fixture(scope="session")
def write_int8():
    """Without labels, as for a network that is only sized."""

    def write(source, path, images, labels=None, **options):
        split = Split(images, np.zeros(len(images), int) if labels is None else labels)
        data = Dataset((), split, split, split, (), ())
        return INT8.write(Export(source, data, labels is not None, True), path, **options)

    return write


@pytest.fixture(scope="session")
def trained(tmp_path_factory, write_int8):
    """A small network that has learnt which colour an image leans to, in every precision."""
    labels = np.repeat(np.arange(3), 100)
    noise = np.random.default_rng(0).integers(0, 200, (300, 9, 9, 3))
    images = (noise + 30 * np.eye(3)[labels, None, None]).astype(np.uint8)
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU()),
        *(nn.Conv2d(8, 8, 3, stride=2, groups=8), nn.Conv2d(8, 128, 1), nn.ReLU()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 3)),
    )
    model = normalised(model)
    inputs = torch.tensor(images).permute(0, 3, 1, 2) / 255
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(40):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs), torch.tensor(labels)).backward()
        optimizer.step()
    with torch.no_grad():
        logits = model.eval()(inputs).numpy()

    card = ModelCard(("rød", "green, pale", "blue"), ImageSize(9, 9), 3)
    folder = tmp_path_factory.mktemp("trained")
    files = {
        precision: folder / name for precision, name in MODEL_FILES.items() if precision != "uint8"
    }
    export_model(model, card, files["fp32"], images)
    write_fp16(files["fp32"], files["fp16"])
    int8 = write_int8(files["fp32"], files["int8"], images, labels)
    return SimpleNamespace(
        model=model, card=card, files=files, images=images, labels=labels, logits=logits, int8=int8
    )


@pytest.fixture
def export(tmp_path):
    """Export a network on random images; gives the file and the images."""

    def run(model, classes, size=8, channels=3, name="model.onnx", normalise=False):
        images = np.random.default_rng(0).integers(0, 256, (5, size, size, channels), np.uint8)
        card = ModelCard(tuple(map(str, range(classes))), ImageSize(size, size), channels)
        model = normalised(model, channels) if normalise else model
        export_model(model.eval(), card, tmp_path / name, images[:1])
        return tmp_path / name, images

    torch.manual_seed(0)
    return run
