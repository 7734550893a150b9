"""The macro-architectures that a search of pretrained networks proposes."""

import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from pipeline.budget import Budget, Cost
from pipeline.targets.fitting import fit
from profiling.images import ImageSize
from tests.pipeline.search.backbones import LITE, setup_for


@pytest.mark.parametrize(
    "limits", [{"max_macs": "10M"}, {"runtime": "litert-micro", "max_ram": "88KiB"}]
)
def test_outlines_trade_depth_for_pixels_and_each_can_be_made_to_fit(limits):
    others = {"other_sources": "mobilenetv3_small_100.lamb_in1k", "max_params": None}
    setup = setup_for("mobilenetv2_100.ra_in1k", **limits, **others)
    _, *macros = setup.space.macros(setup.design(LITE), ImageSize(300, 400))
    kinds = {(each.source, each.drops_a_stride) for each in macros}
    assert len(kinds) == 2 + ("max_ram" in limits)
    for kind in kinds:
        own = [each for each in macros if (each.source, each.drops_a_stride) == kind]
        depths, pixels = [each.last_block for each in own], [each.size.pixels for each in own]
        assert (len(own) > 1, depths[::-1], pixels) == (True, sorted(depths), sorted(pixels))
    plain = {each.last_block: each.size for each in macros if "v3" in each.source}
    for macro in (each for each in macros if each.drops_a_stride):
        assert macro.size.pixels <= plain[macro.last_block].pixels
    for macro in macros:
        space, spec = setup.space.within(macro), setup.design(LITE.at(macro.size))
        network = fit(space.decoded(np.zeros(space.choices(spec).size), spec), spec)
        assert (len(network.widths), spec.fits(network)) == (macro.last_block + 1, True)


def outlines_for_the_grove(**limits):
    """Map each outline to the share of the budget that it uses."""
    given = {"other_sources": "mobilenetv3_small_100.lamb_in1k", "max_params": None, **limits}
    setup = setup_for("mobilenetv2_100.ra_in1k", board="grove-vision-ai-v2", **given)
    _, *macros = setup.space.macros(setup.design(LITE), ImageSize(300, 400))
    assert len(set(macros)) == len(macros) > 0
    specs = {macro: setup.design(LITE.at(macro.size)) for macro in macros}
    return {m: spec.usage(setup.space.within(m).expected(spec)) for m, spec in specs.items()}


@pytest.mark.parametrize("latency", ["7ms", "9ms", "11.5ms"])
def test_if_a_board_takes_few_sizes_more_blocks_fill_what_the_input_leaves(latency, monkeypatch):
    filled = outlines_for_the_grove(max_latency=latency)
    monkeypatch.setattr("pipeline.search.subnets.macros.LARGE_PIXEL_RATIO", math.inf)
    plain = outlines_for_the_grove(max_latency=latency)
    assert filled != plain
    for macro, share in plain.items():
        alike = [x for m, x in filled.items() if (m.source, m.size) == (macro.source, macro.size)]
        assert share <= max(alike, default=0) <= 1


def test_blocks_that_use_no_more_of_the_budget_are_not_added(monkeypatch):
    filled = outlines_for_the_grove(max_ram="150KiB")
    monkeypatch.setattr("pipeline.search.subnets.macros.LARGE_PIXEL_RATIO", math.inf)
    assert filled == outlines_for_the_grove(max_ram="150KiB")


def timed_outlines(limit, slowdown=None):
    setup = setup_for("mobilenetv2_100.ra_in1k")

    def predict(blocks):
        cost = setup.target.predict(blocks)
        return replace(cost, latency_ms=cost.macs / 1e7)

    def meter(network, shape):
        return Cost(latency_ms=slowdown * predict(network.blocks(shape)).latency_ms)

    prices = SimpleNamespace(predict=predict, input_near=lambda size: size)
    spec = replace(setup.design(LITE), budget=Budget(latency_ms=limit), cost_model=prices)
    return list(setup.space.macros(spec, ImageSize(300, 400), slowdown and meter))[1:]


def test_an_outline_that_is_slower_than_predicted_gives_up_pixels():
    assert timed_outlines(2, slowdown=2) == timed_outlines(1) != timed_outlines(2)


def test_a_few_percent_in_a_timing_do_not_take_a_depth_from_the_trials():
    """A map's sides are rounded up, so two pixels less can save over a tenth of the time."""
    depths = [[o.last_block for o in timed_outlines(3, 1 + step / 25)] for step in range(8)]
    assert all(each == depths[0] for each in depths)
