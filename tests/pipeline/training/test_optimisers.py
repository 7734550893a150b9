import copy

import pytest
import torch

from pipeline.config.schema import TrainSettings
from pipeline.training.optimisers import (
    Adam,
    Muon,
    Sgd,
    gradient_step,
    orthogonalise,
    rate_factor_at,
)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda p: Sgd(p, 0.2, 0.01), lambda p: torch.optim.SGD(p, 0.1, 0.9, weight_decay=0.01)),
        (
            lambda p: Adam(p, 0.2, (0.5, 0.99), 0.01),
            lambda p: torch.optim.Adam(p, 0.1, (0.5, 0.99), weight_decay=0.01),
        ),
    ],
)
def test_an_optimiser_follows_pytorchs(ours, theirs):
    torch.manual_seed(0)
    model = torch.nn.Linear(4, 3)
    twin, inputs = copy.deepcopy(model), torch.randn(8, 4)
    mine, reference = ours(list(model.parameters())), theirs(twin.parameters())
    for _ in range(5):
        gradient_step(model(inputs).square().sum(), mine, torch.tensor(0.5), clip=2)
        reference.zero_grad()
        twin(inputs).square().sum().backward()
        torch.nn.utils.clip_grad_norm_(twin.parameters(), 2)
        reference.step()
    torch.testing.assert_close(model.state_dict(), twin.state_dict())


def test_muon_follows_pytorchs_on_filters():
    torch.manual_seed(0)
    filters = [torch.zeros(6, 2, 3, 3), torch.zeros(12, 4, 1, 1), torch.zeros(6, 2, 3, 3)]
    twins = [torch.zeros_like(weight).flatten(1) for weight in filters]
    mine = Muon([*filters, torch.zeros(3)], 0.1, 0.2)
    reference = torch.optim.Muon(twins, 0.1, weight_decay=0.2, momentum=0.9)
    for _ in range(3):
        gradients = {id(weight): torch.randn_like(weight) for weight in mine.parameters}
        for weight, twin in zip(filters, twins, strict=True):
            twin.grad = gradients[id(weight)].flatten(1).clone()
        mine.step(list(gradients.values()), torch.tensor(1.0))
        reference.step()
    # PyTorch orthogonalises in bf16.
    torch.testing.assert_close([w.flatten(1) for w in filters], twins, atol=0.006, rtol=0)


def test_orthogonalising_brings_singular_values_near_one():
    torch.manual_seed(0)
    values = torch.linalg.svdvals(orthogonalise(100 * torch.randn(3, 20, 8)))
    assert 0.6 < values.min() <= values.max() < 1.3


def test_the_schedules():
    linear = TrainSettings(steps=10, warmup=0.2)
    assert [rate_factor_at(step, 10, linear) for step in (0, 1, 2, 6, 9)] == [0.5, 1, 1, 0.5, 0.125]
    cosine = TrainSettings(steps=6, warmup=0, schedule="cosine")
    assert [rate_factor_at(step, 6, cosine) for step in (0, 2, 3)] == pytest.approx([1, 0.75, 0.5])
