"""A run with a teacher must be able to train through CUDA graphs."""

import gc
from dataclasses import replace

import numpy as np
import pytest
import torch

from pipeline.config.options import checked
from pipeline.data.dataset import Targets
from pipeline.networks.cells.edge import EDGE
from pipeline.networks.cells.genotype import typical
from pipeline.networks.cells.skeleton import Plan
from pipeline.networks.cells.stack import Stack
from pipeline.networks.model import Model
from pipeline.runs.resolving import first_spec
from pipeline.training.compute import Compute
from pipeline.training.retrain import Retraining


def taught(dataset, device, cuda_graphs=True):
    given = {"preset": "smoke", "max_params": "100k", "compute.cuda_graphs": cuda_graphs}
    given |= {"train.steps": 4, "train.validations": 2, "compute.mixed_precision": False}
    settings = first_spec(checked(given | {"augment.outliers": True}))
    rows = np.random.default_rng(0).standard_normal((len(dataset.train), 8), np.float32)
    dataset = replace(dataset, targets=Targets(rows, rows[:0]))
    compute = Compute(torch.device(device), settings.compute)
    compute.seed(0)
    model = Model.of(Stack(typical(EDGE), Plan(3, 8)), dataset)
    return Retraining(model, dataset, settings.train, settings.augment, compute, 0)


def tensors_with_a_graph():
    gc.collect()
    return {id(x) for x in gc.get_objects() if type(x) is torch.Tensor and x.grad_fn is not None}


def test_no_autograd_graph_outlives_a_step_with_a_teacher(noise):
    """Validation follows the second and the fourth of these steps."""
    trainer, before = taught(noise, "cpu"), tensors_with_a_graph()
    for index in range(4):
        trainer.step(index)
        assert tensors_with_a_graph() <= before


@pytest.mark.cuda
def test_a_step_with_a_teacher_is_replayed_from_a_graph(noise):
    graphed, eager = taught(noise, "cuda"), taught(noise, "cuda", cuda_graphs=False)
    for index in range(4):
        graphed.step(index), eager.step(index)
    assert graphed.update.chosen is not graphed.update.step
    torch.testing.assert_close(graphed.losses, eager.losses, atol=0.02, rtol=0)
