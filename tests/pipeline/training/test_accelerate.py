"""What a CUDA graph needs of a step, as far as a CPU can show it, and the real thing on a GPU."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from pipeline.config.options import checked
from pipeline.config.schema import ComputeSettings
from pipeline.data.augment.camera import CHANGES
from pipeline.data.dataset import NO_LABEL, Split, Targets
from pipeline.networks.cells.genotype import CELL_SPACES, typical
from pipeline.networks.cells.skeleton import Plan
from pipeline.networks.cells.stack import Stack
from pipeline.networks.model import Model
from pipeline.planning.setup import Setup
from pipeline.runs.resolving import first_spec
from pipeline.search.cells import selftest
from pipeline.search.supernet import Size
from pipeline.stages.training import search_trainer
from pipeline.training.accelerate import SelfChecked, accelerate
from pipeline.training.compute import Compute
from pipeline.training.retrain import Retraining

GIVEN = {
    "preset": "smoke",
    "max_params": "100k",
    "search.steps": 8,
    "search.alpha_warmup": 0,
    "train.drop_path": 0.2,
    "train.auxiliary_weight": 0.4,
    "train.weight_averaging": 0.3,
    "train.gradient_clip": 5,
    "train.label_smoothing": 0.1,
    "train.class_weights": True,
    "augment.crop": 4,
    "augment.cutout": 8,
    **{f"augment.{name}": True for name in (*CHANGES, "outliers")},
}
CASES = [
    {},
    {"method": "mc-pc-darts", "search.optimiser": "sgd"},
    {"space": "edge"},
    {"space": "edge", "unlabelled": "photos", "unknown": "others"},
    {"pretrained": "mobilenetv2_035", "train.frozen_stride": 2},
]


@pytest.fixture
def trainers(noise, timm_folder):
    def make(device, changes):
        is_pretrained = "pretrained" in changes
        if is_pretrained:
            changes = changes | {"pretrained": str(timm_folder(changes["pretrained"]))}
        setup = Setup.of(settings := first_spec(checked(GIVEN | changes)))
        compute = Compute(torch.device(device), settings.compute)
        compute.prepare()
        search = search_trainer(setup, noise, compute)
        if not is_pretrained:
            network = Stack(typical(CELL_SPACES[settings.space]), Plan(3, 8))
        else:
            network = setup.expected(setup.design(noise.shape))
        model = Model.of(network, noise)
        setup.space.inherit_weights(network, model.body, noise)
        recipes = settings.train, settings.augment, compute, 0
        dataset = with_more_photos(noise) if settings.unlabelled else noise
        return search, Retraining(model, dataset, *recipes, is_pretrained)

    return make


def with_more_photos(dataset):
    photos = Split(dataset.test.images, np.full(len(dataset.test), NO_LABEL))
    rows = np.random.default_rng(0).standard_normal((len(dataset.train), 8), np.float32)
    targets = Targets(rows, rows[: len(photos)])
    return replace(dataset, unlabelled=photos, unknown=photos, targets=targets)


def set_size(search, index):
    """Over budget on every other step, so that both branches are taken."""
    search.supernet.size = lambda _: Size(1000 + index, 0.5 + index % 2)


class Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        self.calls.append(
            (str(function), tree_map_only(torch.Tensor, torch.Tensor.size, arguments))
        )
        return function(*arguments, **(keywords or {}))


@pytest.mark.slow
@pytest.mark.parametrize("changes", CASES)
def test_a_step_makes_the_same_calls_every_time_and_never_reads_a_value(trainers, changes):
    search, retraining = trainers("cpu", changes)
    seen = {}

    def record(trainer, name):
        update = getattr(trainer, name)

        def recorded(*inputs):
            with Recording() as recording:
                loss = update(*inputs)
            seen.setdefault(name, []).append(recording.calls)
            return loss

        setattr(trainer, name, recorded)

    for name in ("update_alpha", "update_beta", "update_weights"):
        record(search, name)
    record(retraining, "update")
    for index in range(4):
        set_size(search, index)
        search.step(index), retraining.step(index)
    assert len(seen) == 4
    for first, *later in seen.values():
        assert later
        assert all(calls == first for calls in later)
        waiting = "_local_scalar_dense", "nonzero", "lift_fresh", "equal", "unique", "masked_select"
        assert not [name for name, _ in first if any(word in name for word in waiting)]


@pytest.mark.parametrize(
    "fault", [None, "fails to build", "updates nothing", "wrong loss", "old input"]
)
def test_an_accelerated_step_is_used_only_if_it_does_what_the_eager_one_does(cpu, capsys, fault):
    weight = torch.zeros(3)

    def step(batch):
        return weight.add_(batch + torch.rand(3)).sum()

    def build(eager, inputs):
        eager(*inputs)
        if fault == "fails to build":
            raise RuntimeError("no capture")
        faults = {
            "updates nothing": lambda b: (b + torch.rand(3)).sum(),
            "wrong loss": lambda b: step(b) + 1,
        }
        faults["old input"] = lambda _: eager(*inputs)
        return faults.get(fault, lambda batch: eager(batch))

    torch.manual_seed(5)
    expected = 1 + torch.rand(3)
    torch.manual_seed(5)
    checked_step = SelfChecked(step, [weight], cpu, build)
    checked_step(torch.ones(3))
    assert torch.equal(weight, expected)
    assert (
        (checked_step.chosen is step)
        == bool(fault)
        == ("goes on eagerly" in capsys.readouterr().err)
    )


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_a_devices_gradients_are_those_of_the_plain_pass_on_the_cpu(device):
    assert selftest.gradient_error(torch.device(device)) < 1e-9


@pytest.mark.cuda
def test_training_goes_on_after_a_capture_that_really_fails(capsys):
    total = torch.zeros((), device="cuda")

    def waiting_step(batch):
        return total.add_(torch.rand((), device="cuda") + batch.sum().item()).clone()

    (step,) = accelerate([waiting_step], [total], Compute(torch.device("cuda"), ComputeSettings()))
    for _ in range(2):
        step(torch.ones(3, device="cuda"))
    assert "goes on eagerly" in capsys.readouterr().err
    assert 6 <= total.item() <= 8


def train(trainers, changes):
    search, retraining = trainers("cuda", changes)
    for index in range(8):
        set_size(search, index)
        search.step(index), retraining.step(index)
    return search, retraining


@pytest.mark.cuda
@pytest.mark.parametrize("changes", CASES)
@pytest.mark.parametrize("mixed", [False, True])
def test_cuda_graphs_are_captured_and_give_the_eager_losses(trainers, changes, mixed, capsys):
    changes = changes | {"compute.mixed_precision": mixed}
    graphed, eager = (
        train(trainers, changes),
        train(trainers, changes | {"compute.cuda_graphs": False}),
    )
    assert "eagerly" not in capsys.readouterr().err
    for one, other in zip(graphed, eager, strict=True):
        torch.testing.assert_close(one.losses, other.losses, atol=0.1 if mixed else 0.02, rtol=0)


@pytest.mark.cuda
def test_the_deterministic_setting_repeats_on_cuda(trainers):
    changes = {"compute.deterministic": True, "train.auxiliary_weight": 0}
    for one, other in zip(train(trainers, changes), train(trainers, changes), strict=True):
        torch.testing.assert_close(one.state, other.state, atol=0, rtol=0)
