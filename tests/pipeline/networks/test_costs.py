import json
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

from pipeline.data.dataset import Shape
from pipeline.layers import Conv, Pool, live_values, macs
from pipeline.networks.baselines.resnet import ResNet
from pipeline.networks.baselines.rival import Matched
from pipeline.networks.baselines.shufflenet import ShuffleNet
from pipeline.networks.baselines.stock import stock_resnet
from pipeline.networks.cells.edge import EDGE
from pipeline.networks.cells.genotype import CELL_SPACES, Genotype, from_json, published, typical
from pipeline.networks.cells.skeleton import Plan
from pipeline.networks.cells.stack import Stack
from pipeline.networks.model import count_macs, count_params
from pipeline.networks.work import work_of
from pipeline.planning.catalogue import BASELINES
from pipeline.search.cells.decoder import strongest
from pipeline.targets.fitting import fit
from pipeline.targets.litert_costs import block_cost
from pipeline.targets.onnx_cpu import _file_bytes

CIFAR = Shape(10, 32, 32, 3)
shapes = st.builds(
    Shape, st.integers(2, 200), st.integers(8, 35), st.integers(8, 35), st.sampled_from([1, 3])
)


def counted_by_pytorch(model, shape):
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        model.eval()(torch.zeros(1, shape.channels, *shape.size))
    return count_params(model), counter.get_total_flops() // 2


@pytest.mark.parametrize("name", published())
def test_published_counts_are_met_exactly(spec_for, name):
    genotype = from_json(published()[name])
    for counts in published()[name]["counts"]:
        plan = Plan(counts["cells"], counts["channels"])
        cost, built = (spec_for().cost(Stack(genotype, plan)), Stack(genotype, plan).build(CIFAR))
        assert cost.params == count_params(built) == counts["params"]
        assert cost.macs == count_macs(built, CIFAR) == counts["macs"]


@settings(max_examples=40)
@given(
    st.sampled_from(list(CELL_SPACES.values())),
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
def test_closed_form_equals_the_built_network(spec_for, space, seed, plan, shape):
    scores = np.random.default_rng(seed).normal(size=(2, len(space.edges), len(space.operations)))
    genotype = strongest(space, scores)
    cost = spec_for(shape).cost(Stack(genotype, plan))
    assert (cost.params, cost.macs) == counted_by_pytorch(Stack(genotype, plan).build(shape), shape)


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
def test_stock_baselines_have_the_papers_sizes_and_are_priced_exactly(spec_for, name, params):
    stock, odd = BASELINES[name], Shape(3, 45, 70, 1)
    built = stock.build(odd)
    assert spec_for().cost(stock).params == params
    cost = spec_for(odd).cost(stock)
    assert (cost.params, cost.macs) == counted_by_pytorch(built, odd)


def test_a_stock_resnet34_is_priced_exactly(spec_for):
    stock = stock_resnet("resnet34", 3, 4, 6, 3)
    cost = spec_for().cost(stock)
    assert (cost.params, cost.macs) == counted_by_pytorch(stock.build(CIFAR), CIFAR)


@dataclass(frozen=True)
class Swish:
    channels = 8
    stride = 1
    params = 0


@pytest.mark.parametrize(
    "price",
    [
        macs,
        live_values,
        lambda layer, size: block_cost((layer,), size),
        lambda layer, size: _file_bytes(layer, "fp32"),
        lambda layer, size: work_of((layer,), size),
    ],
)
def test_a_layer_of_an_unknown_kind_is_not_priced_as_something_else(price):
    with pytest.raises(AssertionError, match="Swish"):
        price(Swish(), CIFAR.size)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [ResNet, ShuffleNet])
@pytest.mark.parametrize("limit", [30_000, 100_000, 500_000, 2_000_000])
def test_a_matched_rival_fills_the_budget_and_is_priced_exactly(spec_for, kind, limit):
    spec = spec_for(Shape(7, 15, 21, 1), max_params=limit, **{"plan.stem_stride": 2})
    rival = fit(Matched(kind), spec)
    cost = spec.cost(rival)
    assert (cost.params, cost.macs) == counted_by_pytorch(rival.build(spec.shape), spec.shape)
    assert 0.9 * limit <= cost.params <= limit
    assert Matched(kind).read(json.loads(json.dumps(rival.to_json()))) == rival


@pytest.mark.parametrize(("kind", "width"), [(ResNet, 16), (ShuffleNet, 32)])
def test_a_rival_is_not_made_narrow_to_fill_the_budget(spec_for, kind, width):
    macs = spec_for().cost(kind((1, 1, 1), (width, 2 * width, 3 * width), 2)).macs
    for share in (1.0, 1.15, 1.3, 1.6):
        spec = spec_for(preset="quick", max_macs=round(share * macs))
        assert fit(Matched(kind), spec).widths[0] >= width


def test_a_plain_resnet_is_in_the_edge_space():
    block = ("conv_3x3", 0), ("skip_connect", 0), ("conv_3x3", 1)
    ours = Stack(Genotype(EDGE, block, block), Plan(3, 16)).build(CIFAR).eval()
    resnet = ResNet((1, 1, 1), (16, 32, 64), 1).build(CIFAR).eval()
    assert count_params(ours) == count_params(resnet) == 78_042
    for model in (ours, resnet):
        for weight in model.parameters():
            torch.manual_seed(weight.numel())
            torch.nn.init.normal_(weight, std=0.3)
    images = torch.randn(2, 3, 32, 32)
    torch.testing.assert_close(ours(images), resnet(images))


def test_the_resnet_rival_pools_wherever_the_search_starts_with_a_pool(spec_for):
    spec = spec_for(preset="quick", max_params="100k")
    rival = replace(fit(Matched(ResNet), spec), depths=(1, 1, 1), widths=(16, 32, 64))
    start = Stack(typical(EDGE), Plan(3, 16, 2, pooled_stem=True))

    def layers(network):
        every = ((layer, size) for block, size in network.blocks(CIFAR) for layer in block)
        return Counter(layer for layer, _ in every if isinstance(layer, Conv | Pool))

    assert layers(rival) == layers(start)
    assert spec.cost(rival).macs == spec.cost(start).macs
