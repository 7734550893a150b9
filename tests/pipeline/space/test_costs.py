import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

from pipeline.data.dataset import Shape
from pipeline.search.decoder import strongest
from pipeline.settings import STOCK
from pipeline.space.cost import Budget, Prices, network_blocks
from pipeline.space.genotype import Genotype, from_json, published
from pipeline.space.layout import Plan
from pipeline.space.network import Network
from pipeline.space.spaces import EDGE, SPACES
from pipeline.training import baselines
from pipeline.training.baselines import count_macs, count_params
from pipeline.training.rivals import Rival, scale_to

CIFAR = Shape(10, 32, 3)
shapes = st.builds(Shape, st.integers(2, 200), st.integers(8, 35), st.sampled_from([1, 3]))


def counted_by_pytorch(model, shape):
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        model.eval()(torch.zeros(1, shape.channels, shape.image_size, shape.image_size))
    return count_params(model), counter.get_total_flops() // 2


@pytest.mark.parametrize("name", published())
def test_published_counts_are_met_exactly(name):
    genotype = from_json(published()[name])
    for counts in published()[name]["counts"]:
        plan = Plan(counts["cells"], counts["channels"])
        cost, built = (
            Prices().of(network_blocks(genotype, plan, CIFAR)),
            Network(genotype, plan, CIFAR),
        )
        assert cost.params == count_params(built) == counts["params"]
        assert cost.macs == count_macs(built, CIFAR) == counts["macs"]


@settings(max_examples=40)
@given(
    st.sampled_from(list(SPACES.values())),
    st.integers(0, 10**6),
    st.builds(
        Plan,
        st.integers(3, 7),
        st.integers(4, 19),
        st.sampled_from([1, 2, 4, 8]),
        st.sampled_from([0, 24]),
        st.booleans(),
    ),
    shapes,
)
def test_closed_form_equals_the_built_network(space, seed, plan, shape):
    scores = np.random.default_rng(seed).normal(size=(2, len(space.edges), len(space.operations)))
    genotype = strongest(space, scores)
    cost = Prices().of(network_blocks(genotype, plan, shape))
    assert (cost.params, cost.macs) == counted_by_pytorch(Network(genotype, plan, shape), shape)


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("resnet18", 11_181_642),
        ("resnet50", 23_528_522),
        ("resnet101", 42_520_650),
        ("shufflenet_v2_x0_5", 352_042),
        ("shufflenet_v2_x2_0", 5_365_486),
    ],
)
def test_stock_baselines_have_the_papers_sizes(name, params):
    with torch.device("meta"):
        assert count_params(baselines.stock(name, CIFAR)) == params == STOCK[name]


@pytest.mark.parametrize("family", ["resnet", "shufflenet"])
@pytest.mark.parametrize("limit", [30_000, 100_000, 500_000, 2_000_000])
def test_a_matched_rival_fills_the_budget_and_is_priced_exactly(family, limit):
    shape = Shape(7, 15, 1)
    rival = scale_to(family, Budget(limit), Prices(), shape, [2], 0.9)
    cost = Prices().of(rival.blocks(shape))
    assert (cost.params, cost.macs) == counted_by_pytorch(baselines.matched(rival, shape), shape)
    assert 0.9 * limit <= cost.params <= limit


@pytest.mark.parametrize(("family", "width"), [("resnet", 16), ("shufflenet", 32)])
def test_a_rival_is_not_made_narrow_to_fill_the_budget(family, width):
    least = Rival(family, (1, 1, 1), (width, 2 * width, 3 * width), 2)
    macs = Prices().of(least.blocks(CIFAR)).macs
    for share in (1.0, 1.15, 1.3, 1.6):
        budget = Budget(macs=round(share * macs))
        assert scale_to(family, budget, Prices(), CIFAR, [2, 4], 0.99).widths[0] >= width


def test_a_plain_resnet_is_in_the_edge_space():
    block = ("conv_3x3", 0), ("skip_connect", 0), ("conv_3x3", 1)
    ours = Network(Genotype(EDGE, block, block), Plan(3, 16), CIFAR).eval()
    resnet = baselines.matched(Rival("resnet", (1, 1, 1), (16, 32, 64), 1), CIFAR).eval()
    assert count_params(ours) == count_params(resnet) == 78_042
    for model in (ours, resnet):
        for weight in model.parameters():
            torch.manual_seed(weight.numel())
            torch.nn.init.normal_(weight, std=0.3)
    images = torch.randn(2, 3, 32, 32)
    torch.testing.assert_close(ours(images), resnet(images))
