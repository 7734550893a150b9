"""Algorithm 1, branch by branch, against the plain pass and PyTorch's own optimisers."""

import copy

import numpy as np
import pytest
import torch
from torch.nn import functional

from pipeline.config.options import checked
from pipeline.data.batches import rows_at, to_unit_range
from pipeline.networks.cells.darts import DARTS
from pipeline.networks.cells.skeleton import Plan
from pipeline.networks.cells.stack import Stack
from pipeline.runs.resolving import first_spec
from pipeline.search.algorithm import UPDATES
from pipeline.search.cells.supernet import change_priority
from pipeline.search.supernet import Size
from pipeline.training.optimisers import rate_factor_at

SMALL = {
    "preset": "paper",
    "max_params": "2M",
    "search.cells": 3,
    "search.channels": 8,
    "search.batch_size": 8,
    "search.steps": 20,
    "search.alpha_warmup": 0,
    "augment.flip": False,
    "augment.crop": 0,
}
PAPER_PLAN = Plan(20, 36)
BETA = [DARTS.columns.index(name) for name in DARTS.convolutions]
OTHERS = [column for column in range(8) if column not in BETA]


@pytest.fixture
def make_search(noise, cpu, spec_for, cell_search):
    def make(limit, plan=PAPER_PLAN, **changes):
        spec = spec_for()

        def size_of(genotype):
            params = spec.cost(Stack(genotype, plan)).params
            return Size(params, params / limit)

        return cell_search(first_spec(checked(SMALL | changes)), noise, plan, size_of, cpu)

    return make


class Textbook:
    def __init__(self, search):
        self.search = search
        self.supernet = copy.deepcopy(search.supernet.network)
        self.architecture = copy.deepcopy(search.supernet.architecture)
        recipe = search.recipe
        self.sgd = torch.optim.SGD(self.supernet.parameters(), 0, momentum=0.9, weight_decay=3e-4)
        self.adam = torch.optim.Adam(
            self.architecture.parameters,
            recipe.alpha_learning_rate,
            (0.5, 0.999),
            weight_decay=1e-3,
        )

    def loss(self, index, rows, only_beta=False):
        images, labels = self.search.train.fetch(rows_at(index, rows, 8, self.search.seed))
        images = self.search.supernet.normalise(to_unit_range(images)).contiguous()
        return functional.cross_entropy(
            self.supernet(images, self.architecture.mixes(only_beta)), labels
        )

    def darts_step(self, index):
        self.adam.zero_grad()
        (held_out := self.loss(index, self.search.alpha_rows)).backward()
        self.adam.step()
        self.sgd.zero_grad()
        (training := self.loss(index, self.search.weight_rows)).backward()
        torch.nn.utils.clip_grad_norm_(self.supernet.parameters(), 5)
        recipe = self.search.recipe
        self.sgd.param_groups[0]["lr"] = recipe.learning_rate * rate_factor_at(index, 20, recipe)
        self.sgd.step()
        return torch.stack([training, held_out]).detach()


@pytest.mark.parametrize("method", ["mc-darts", "mc-pc-darts"])
def test_within_budget_a_step_is_that_of_darts(make_search, method):
    search = make_search(10**9, method=method)
    textbook, before = Textbook(search), search.supernet.architecture.alpha.detach().clone()
    search.step(0)
    textbook.darts_step(0)
    assert UPDATES[int(search.history[0, 2])] == "alpha"
    assert (search.supernet.architecture.alpha - before).abs().min() > 1e-4
    torch.testing.assert_close(
        search.supernet.architecture.parameters, textbook.architecture.parameters
    )
    ours, theirs = search.supernet.network.state_dict(), textbook.supernet.state_dict()
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-3)


@pytest.mark.slow
def test_tuned_and_plain_paths_give_the_same_losses_over_twenty_steps(make_search):
    search = make_search(10**9)
    textbook = Textbook(search)
    for index in range(20):
        search.step(index)
    expected = torch.stack([textbook.darts_step(index) for index in range(20)])
    assert expected[-1, 0] < expected[0, 0] - 0.1
    torch.testing.assert_close(search.losses, expected, atol=5e-3, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["mc-darts", "mc-pc-darts"])
def test_over_budget_only_beta_moves_and_by_equation_two(make_search, method):
    search = make_search(1_400_000, method=method)
    textbook = Textbook(search)
    before, *edge_weights = textbook.architecture.parameters
    search.step(0)
    params = search.size_at(0).params
    assert params > 1_400_000
    loss = 0.001 * (params - 1_400_000) * textbook.loss(0, search.alpha_rows, only_beta=True)
    expected = before - 0.06 * torch.autograd.grad(loss, before)[0]
    after, *edge_weights_after = search.supernet.architecture.parameters
    assert torch.equal(after[..., OTHERS], before[..., OTHERS])
    assert all(map(torch.equal, edge_weights, edge_weights_after))
    assert (after != before)[..., BETA].all()
    torch.testing.assert_close(after, expected, atol=2e-3, rtol=1e-2)


def test_the_priority_change_lowers_the_top_convolution_to_just_under_the_fifth():
    alpha = torch.zeros(2, 14, 8)
    alpha[..., DARTS.columns.index("skip_connect")] = 1
    chosen = int(np.random.default_rng(3).integers(14))
    alpha[0, chosen] = alpha[1] = torch.tensor([0.1, 0.5, 0.2, 0.7, 0.9, 0.6, 0.3, 0.4])
    before = alpha.clone()
    change_priority(DARTS, alpha, np.random.default_rng(3))
    (first, second) = (alpha != before).nonzero().tolist()
    assert first == [0, chosen, 4]
    assert (second[0], second[2]) == (1, 4)
    for value in alpha[alpha != before]:
        assert value < torch.tensor(0.4)
        assert value == pytest.approx(0.4, abs=1e-6)


def test_the_priority_change_leaves_a_cell_without_convolutions_alone():
    alpha = torch.zeros(2, 14, 8)
    alpha[..., DARTS.columns.index("skip_connect")] = 1
    before = alpha.clone()
    change_priority(DARTS, alpha, np.random.default_rng(0))
    assert torch.equal(alpha, before)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("space", "plan", "limit", "penalty"),
    # λ = 0.1 is the authors' code's. At the paper's, `darts` takes over twice as many steps.
    [("darts", PAPER_PLAN, 2_000_000, 0.1), ("edge", Plan(3, 16), 50_000, 0.001)],
)
def test_a_search_that_starts_over_budget_gets_under_it_by_the_algorithm_alone(
    make_search, space, plan, limit, penalty
):
    changes = {"space": space, "search.steps": 500, "search.penalty": penalty}
    search = make_search(limit, plan, **changes)
    for index in range(search.total_steps):
        search.step(index)
        if not search.size_at(index).over_budget:
            break
    params, _, updates, lowered = search.history[: index + 1].T.tolist()
    assert params[0] > limit >= params[-1]
    assert [UPDATES[int(update)] for update in updates] == ["beta"] * index + ["alpha"]
    assert any(lowered)
    assert not lowered[0]


def test_priority_changes_only_when_the_size_has_not(make_search):
    search = make_search(1, space="edge")
    sizes = iter([900, 800, 800, 700, 600])
    search.supernet.size_of = lambda _: Size(params := next(sizes), params / 100)
    for index in range(4):
        search.step(index)
    assert search.history[:4, 3].tolist() == [0, 0, 1, 0]
    assert search.history[:4, 0].tolist() == [900, 800, 700, 600]


def test_alpha_waits_for_the_warm_up(make_search):
    search = make_search(1, space="edge", **{"search.alpha_warmup": 0.1})
    for index, moved in enumerate([False, False, True]):
        search.step(index)
        assert torch.equal(search.supernet.architecture.alpha, search.initial.alpha) != moved
