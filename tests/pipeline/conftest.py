import sys

import numpy as np
import pytest
import torch

from pipeline import cli
from pipeline.data.dataset import Dataset, Split
from pipeline.settings import ComputeSettings
from pipeline.training.compute import Compute


@pytest.fixture(scope="session")
def noise():
    """Three classes of 8x8 noise, told apart by brightness."""
    generator = np.random.default_rng(0)

    def split(count):
        labels = np.arange(count) % 3
        images = generator.integers(0, 130, (count, 8, 8, 3)) + 60 * labels[:, None, None, None]
        return Split(images.astype(np.uint8), labels)

    return Dataset(("a", "b", "c"), split(60), split(30), split(30), (0.5,) * 3, (0.25,) * 3, "")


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
