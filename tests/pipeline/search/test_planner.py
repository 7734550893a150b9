import math
import re
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch

from pipeline.config.options import checked
from pipeline.data.dataset import Shape
from pipeline.networks.cells.genotype import CELL_SPACES, typical
from pipeline.networks.cells.skeleton import Plan
from pipeline.networks.cells.stack import Stack
from pipeline.networks.model import count_params
from pipeline.planning.setup import Setup
from pipeline.runs.resolving import first_spec
from pipeline.search.cells.decoder import strongest
from pipeline.targets.fitting import fit
from profiling.errors import InputError

CIFAR = Shape(10, 32, 32, 3)


class Planner:
    """A space and its spec, as a run with these settings has them."""

    def __init__(self, shape=CIFAR, **given):
        self.setup = Setup.of(first_spec(checked({"preset": "standard"} | given)))
        self.space, self.spec = (CELL_SPACES[self.setup.spec.space], self.setup.design(shape))

    def floor(self):
        return self.spec.cost(self.setup.smallest(self.spec))

    def first_plan(self):
        self.setup.require_to_fit(self.spec)
        return self.setup.expected(self.spec).plan

    def fit(self, scores, spec=None):
        self.setup.require_to_fit(self.spec)
        return fit(self.setup.space.decoded(scores, self.spec), spec or self.spec)


def random_scores(space, generator):
    return generator.normal(size=(2, len(space.edges), len(space.operations)))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(60))
def test_the_built_network_uses_nine_tenths_to_all_of_any_budget(seed):
    generator = np.random.default_rng(seed)
    limit = round(math.exp(generator.uniform(math.log(20e3), math.log(10e6))))
    shape = Shape(round(math.exp(generator.uniform(math.log(2), math.log(1000)))), 32, 32, 3)
    choices = {"space": ("darts", "edge")[seed % 2], "preset": ("quick", "standard")[seed // 2 % 2]}
    fitter = Planner(shape, max_params=limit, **choices)
    scores = random_scores(fitter.space, generator)
    if fitter.floor().params > limit:
        with pytest.raises(InputError, match=f"{fitter.floor().params:,} parameters"):
            fitter.fit(scores)
        return
    stack = fitter.fit(scores)
    with torch.device("meta"):
        assert 0.9 * limit <= count_params(stack.build(shape)) <= limit
    assert stack.plan.channels % 8 == 0


@pytest.mark.parametrize("space", ["darts", "edge"])
@pytest.mark.parametrize("macs", [2e6, 2e7, 2e8])
def test_budgets_combine(space, macs):
    fitter = Planner(max_params="300k", max_macs=macs, max_size="280KB", space=space)
    cost = fitter.spec.cost(fitter.fit(random_scores(fitter.space, np.random.default_rng(0))))
    assert 0.9 <= max(cost.params / 300e3, cost.macs / macs, cost.file_bytes / 280e3) <= 1


@pytest.mark.parametrize("space", ["darts", "edge"])
def test_the_smallest_budget_that_a_refusal_names_can_be_met(space):
    with pytest.raises(InputError) as refusal:
        Planner(max_params=500, space=space).first_plan()
    smallest = int(re.search(r"needs ([\d,]+)", str(refusal.value))[1].replace(",", ""))
    fitter = Planner(max_params=smallest, space=space)
    scores = random_scores(fitter.space, np.random.default_rng(0))
    assert fitter.spec.cost(fitter.fit(scores)).params == smallest
    with pytest.raises(InputError):
        Planner(max_params=smallest - 1, space=space).first_plan()


@pytest.mark.parametrize(
    ("limits", "advice"),
    [
        ({"max_params": 500, "max_macs": "1G"}, "Raise --max-params to that."),
        ({"max_macs": "100k"}, "Raise --max-macs to that, or give a smaller --image-size."),
        ({"max_macs": 500}, "Raise --max-macs to that."),
        ({"max_macs": "100k", "max_size": 500}, "Raise --max-macs to that."),
    ],
)
def test_a_refusal_advises_only_what_would_meet_the_budget(limits, advice):
    with pytest.raises(InputError) as refusal:
        Planner(**limits).setup.require_counts_to_fit(CIFAR)
    assert str(refusal.value).endswith(advice)


def test_a_refusal_names_every_limit_that_the_smallest_network_exceeds():
    with pytest.raises(InputError) as refusal:
        Planner(max_size=500, max_macs=500).first_plan()
    assert str(refusal.value).endswith("Raise --max-macs and --max-size to that.")


def test_the_paper_preset_keeps_its_skeleton_and_its_floor():
    fitter = Planner(preset="paper", max_params="1.5M")
    stack = fitter.fit(random_scores(fitter.space, np.random.default_rng(0)))
    assert stack.plan == Plan(20, 36)
    assert fitter.floor().params == 1_370_134
    assert fitter.spec.cost(stack).params <= 1_500_000


@pytest.mark.slow
@pytest.mark.parametrize("limit", ["30k", "100k", "2M"])
@pytest.mark.parametrize("wanted", [("skip_connect",) * 2, ("dil_conv_3x3", "max_pool_3x3")])
def test_a_search_that_wants_no_weights_in_a_cell_still_gets_convolutions(limit, wanted):
    fitter = Planner(max_params=limit)
    scores = random_scores(fitter.space, np.random.default_rng(0))
    for cell, name in zip(scores, wanted, strict=True):
        cell[:, list(fitter.space.operations).index(name)] += 10
    stack = fitter.fit(scores)
    for cell in (stack.genotype.normal, stack.genotype.reduce):
        assert sum(name in fitter.space.convolutions for name, _ in cell) >= 4


@pytest.mark.slow
def test_what_is_left_goes_to_depth_and_width_before_other_operations():
    fitter = Planner(max_params="2M", **{"search.convolution_share": 0})
    scores = random_scores(fitter.space, np.random.default_rng(0))
    scores[..., list(fitter.space.operations).index("dil_conv_3x3")] += np.arange(14) % 2 * 20 - 10
    scores[..., list(fitter.space.operations).index("skip_connect")] += 9.9
    wanted = strongest(fitter.space, scores)
    assert fitter.spec.usage(Stack(wanted, fitter.first_plan())) < 0.9
    stack = fitter.fit(scores)
    assert stack.genotype == wanted
    assert fitter.spec.usage(stack) >= 0.9


@pytest.mark.parametrize(("size", "stride"), [(28, 1), (32, 1), (64, 2), (96, 4), (224, 8)])
def test_the_stem_reduces_large_images(size, stride):
    assert Planner(Shape(10, size, size, 3), max_params="1M").first_plan().stem_stride == stride


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20))
def test_a_budget_is_not_filled_by_going_under_sixteen_channels(seed):
    fitter = Planner(preset="quick", space="darts", max_params="100k")
    stack = fitter.fit(random_scores(fitter.space, np.random.default_rng(seed)))
    assert stack.plan.channels >= 16


def short_of_time(share, **given):
    """A planner with this share of the MACs of a typical `edge` network of 3 x 16."""
    roomy = Planner(preset="quick", max_params="100k")
    macs = roomy.spec.cost(Stack(typical(roomy.space), Plan(3, 16, 2, pooled_stem=True))).macs
    return Planner(preset="quick", max_macs=round(share * macs), **given)


@pytest.mark.parametrize(("share", "cells", "stride"), [(1.05, 3, 2), (0.7, 2, 2), (0.3, 2, 4)])
def test_edge_gives_up_its_normal_cell_before_its_resolution(share, cells, stride):
    plan = short_of_time(share).first_plan()
    assert (plan.cells, plan.stem_stride) == (cells, stride)


def test_cells_that_were_asked_for_are_not_given_up():
    assert short_of_time(0.7, cells=3).first_plan().cells == 3


@pytest.mark.parametrize("seed", range(10))
def test_a_normal_cell_that_was_not_searched_is_not_used(seed):
    fitter, looser = short_of_time(0.95), short_of_time(1.3).spec
    stack = fitter.fit(random_scores(fitter.space, np.random.default_rng(seed)), looser)
    assert stack.plan.cells == 2
    assert 0.9 <= looser.usage(stack) <= 1


@pytest.mark.parametrize("space", ["darts", "edge"])
def test_a_loose_limit_on_macs_does_not_raise_the_least_parameters(space):
    least = Planner(preset="quick", space=space, max_params="1M").floor().params
    fitter = Planner(preset="quick", space=space, max_params=least, max_macs="100M")
    network = fitter.fit(random_scores(fitter.space, np.random.default_rng(0)))
    assert fitter.spec.cost(network).params <= least


@pytest.mark.slow
@pytest.mark.parametrize("classes", [10, 100])
@pytest.mark.parametrize("space", ["darts", "edge"])
def test_depth_grows_steadily_with_the_budget(space, classes):
    depths = []
    for limit in ("300k", "500k", "750k", "1M", "1.5M", "2M", "2.4M", "2.9M"):
        fitter = Planner(replace(CIFAR, classes=classes), max_params=limit, space=space)
        expected = fitter.setup.expected(fitter.spec)
        assert 0.9 <= fitter.spec.usage(expected) <= 1
        depths.append(expected.plan.cells)
    assert all(2 / 3 <= after / before <= 2 for before, after in pairwise(depths))
