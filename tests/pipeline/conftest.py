import sys
from functools import cache

import numpy as np
import pytest
import torch

from pipeline import cli
from pipeline.config.options import checked
from pipeline.config.schema import ComputeSettings
from pipeline.data.dataset import Dataset, Shape, Split
from pipeline.networks.cells.genotype import CELL_SPACES
from pipeline.planning.setup import Setup
from pipeline.runs.resolving import first_spec
from pipeline.search.algorithm import Search
from pipeline.search.cells.supernet import CellSupernet
from pipeline.training.compute import Compute

CIFAR = Shape(10, 32, 32, 3)


@pytest.fixture(scope="session")
def noise():
    """Three classes of 8x8 noise, told apart by brightness."""
    generator = np.random.default_rng(0)

    def split(count):
        labels = np.arange(count) % 3
        images = generator.integers(0, 130, (count, 8, 8, 3)) + 60 * labels[:, None, None, None]
        return Split(images.astype(np.uint8), labels)

    return Dataset(("a", "b", "c"), split(60), split(30), split(30), (0.5,) * 3, (0.25,) * 3)


@pytest.fixture
def cpu():
    return Compute(torch.device("cpu"), ComputeSettings())


@pytest.fixture
def command(monkeypatch, capsys):
    """Run `pipeline` in this process. Gives the exit status, stdout and stderr."""

    def run(*words):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["pipeline", *map(str, words)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code or 0, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def spec_for():
    """What these settings ask a network to fit, for CIFAR-10 unless another shape is given."""

    def make(shape=CIFAR, **given):
        settings = first_spec(checked({"preset": "standard", "max_params": "1G"} | given))
        return Setup.of(settings).design(shape)

    return make


@pytest.fixture(scope="session")
def cell_search():
    """A search whose genotypes are priced by `size_of`."""

    def make(settings, dataset, plan, size_of, compute):
        compute.seed(settings.seed)
        space, device = CELL_SPACES[settings.space], compute.device
        supernet = CellSupernet(space, plan, size_of, settings, dataset, device)
        recipes = settings.search, settings.augment, settings.train.class_weights
        return Search(supernet, dataset, *recipes, compute, settings.seed)

    return make


@pytest.fixture(scope="session")
def timm_folder(tmp_path_factory):
    """Write a timm network as timm saves one, with random weights and statistics to match."""

    @cache
    def write(architecture, **arguments):
        import timm

        torch.manual_seed(0)
        model = timm.create_model(architecture, num_classes=2, **arguments)
        for norm in model.modules():
            if isinstance(norm, torch.nn.BatchNorm2d):
                norm.momentum = 1.0
                norm.weight.data.uniform_(0.3, 1)
                norm.bias.data.uniform_(0, 0.5)
        with torch.no_grad():
            model.train()(torch.randn(8, *model.pretrained_cfg["input_size"])[..., :160, :160])
        folder = tmp_path_factory.mktemp("timm") / architecture
        timm.models.save_for_hf(model, folder, model_args=arguments, safe_serialization=True)
        return folder

    return write
